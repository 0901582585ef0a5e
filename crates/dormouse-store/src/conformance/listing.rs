//! Filters, pages and counts.

use futures::future::try_join_all;

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    each_filter_selects_its_instances_alone_and_with_others,
    a_range_of_times_includes_its_start_and_not_its_end,
    wildcards_quotes_and_backslashes_in_a_filter_are_plain_text,
    a_filter_may_list_thousands_of_ids,
    each_lasting_instance_is_on_one_page_while_others_come_and_go,
    only_a_page_that_has_more_after_it_has_a_cursor,
    a_count_can_be_grouped_by_each_field,
    grouping_by_step_and_error_gives_the_causes_largest_first,
];

fn all() -> Filter {
    Filter::default()
}

fn stuck(step: &str, error: &str) -> Update {
    let failure = Failure { step: Some(step.into()), ..Failure::new(error) };
    Update { suspend: Some(Suspension { reason: "out of retries".into(), failure: Some(failure) }), ..unlock() }
}

/// Six instances, of which no two are alike.
async fn populate(kit: &Kit) -> Result<()> {
    let refund = Offer { workflow: WorkflowKey::new("refund", 2), address: Address::new("east", "billing", "refund") };
    let alpha = kit.host().await?;
    let beta = kit.open_with(|options| options.machine = "beta".into()).await?.host_of([refund.clone()]).await?;
    kit.start("new").await?;
    alpha.begin_with("stuck", stuck("charge", "Card declined")).await?;
    let listed = vec![Wait::Signal { name: "approval".into(), until: None, passed_over: None }];
    let children = vec![NewChild::new(0, "child", refund.workflow, payload(""))];
    let waiting = Update { children, waits: Waits { listed, ..Waits::default() }, idle: true, ..unlock() };
    alpha.begin_with("parent", waiting).await?;
    beta.save(beta.load("child").await?.lock, stuck("charge", "timed out")).await?;
    let failure = Failure { step: Some("ship".into()), ..Failure::new("address declined") };
    alpha.begin_with("failed", end(Outcome::Failed(failure))).await?;
    alpha.begin_with("done", succeed()).await?;
    Ok(())
}

async fn each_filter_selects_its_instances_alone_and_with_others(kit: &Kit) -> Verdict {
    use Status::*;
    populate(kit).await?;
    for (filter, expected) in [
        (all(), &["new", "stuck", "parent", "child", "failed", "done"][..]),
        (all().ids(["done", "unknown", "new", "done"]), &["new", "done"]),
        (all().ids(NONE), &[]),
        (all().status([Suspended]), &["stuck", "child"]),
        (all().status([Failed, Executing, Suspended, Failed]), &["new", "stuck", "child", "failed"]),
        (all().status(Status::COMPLETED), &["failed", "done"]),
        (all().status([]), &[]),
        (all().workflow("refund"), &["child"]),
        (all().workflow("Refund"), &[]),
        (all().version(2), &["child"]),
        (all().site("east"), &["child"]),
        (all().application("shop"), &["new", "stuck", "parent", "failed", "done"]),
        (all().machine("beta"), &["child"]),
        (all().machine(MACHINE), &["stuck", "parent", "failed", "done"]),
        (all().parent("parent"), &["child"]),
        (all().step("charge"), &["stuck", "child"]),
        (all().step("approval"), &["parent"]),
        (all().error("DECLINED"), &["stuck", "failed"]),
        (all().error("card"), &["stuck"]),
        (all().workflow(ORDER).status([Suspended, Idle]), &["stuck", "parent"]),
        (all().workflow(ORDER).status([Succeeded, Idle]), &["parent", "done"]),
        (all().ids(["stuck", "child", "failed"]).step("charge").error("declined"), &["stuck"]),
        (all().parent("parent").status([Idle]), &[]),
    ] {
        assert_eq!(kit.ids(filter.clone()).await?, expected, "{filter:?}");
    }
    Ok(())
}

async fn a_range_of_times_includes_its_start_and_not_its_end(kit: &Kit) -> Verdict {
    let mut times = Vec::new();
    for id in ["a", "b", "c"] {
        kit.start(id).await?;
        times.push(kit.now());
    }
    kit.signal("a", "go").await?;
    for (filter, expected) in [
        (all().created_after(times[1]), &["b", "c"][..]),
        (all().created_before(times[1]), &["a"]),
        (all().created_after(times[1]).created_before(times[2]), &["b"]),
        (all().created_after(times[2]).created_before(times[0]), &[]),
        (all().created_after(Timestamp::MIN).created_before(Timestamp::MAX), &["a", "b", "c"]),
        (all().created_after(Timestamp::MAX), &[]),
        (all().updated_after(times[2]), &["a", "c"]),
        (all().updated_before(kit.now()), &["b", "c"]),
    ] {
        assert_eq!(kit.ids(filter.clone()).await?, expected, "{filter:?}");
    }
    Ok(())
}

async fn wildcards_quotes_and_backslashes_in_a_filter_are_plain_text(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let texts = ["a%c", "a_c", "abc", "a'c", "a\"c", "a\\c", "a*c", "a?c", "a$1c", "a{,}c", "aÉc", "aéc"];
    for text in texts {
        let attributes = vec![(text.into(), Some(text.into()))];
        host.begin_with(text, Update { attributes, ..stuck(text, &format!("<{text}>")) }).await?;
    }
    for text in texts {
        let attribute = AttributeFilter::new(text, Comparison::Equal, text);
        for filter in [all().ids([text]), all().step(text), all().error(text), all().attribute(attribute)] {
            assert_eq!(kit.ids(filter.clone()).await?, [text], "{filter:?}");
        }
    }
    for text in ["%%", "___", "' OR ''='", "a\0c"] {
        let attribute = AttributeFilter::new(text, Comparison::NotEqual, text);
        for filter in [all().ids([text]), all().workflow(text), all().error(text), all().attribute(attribute)] {
            assert_eq!(kit.ids(filter.clone()).await?, NONE, "{filter:?}");
        }
    }
    Ok(())
}

async fn a_filter_may_list_thousands_of_ids(kit: &Kit) -> Verdict {
    let present = ["4999", "0000", "2500", "1000", "0999"];
    for id in present.iter().chain(&["other"]) {
        kit.start(id).await?;
    }
    let filter = all().ids((0..5000).map(|n| format!("{n:04}")));
    assert_eq!(kit.ids(filter.clone()).await?, present);
    assert_eq!(kit.query().count(&filter, &[Field::Workflow]).await?, [group([Some(ORDER)], 5)]);
    Ok(())
}

async fn each_lasting_instance_is_on_one_page_while_others_come_and_go(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lasting: Vec<_> = (0..50).map(|n| format!("lasting {n:02}")).collect();
    let fleeting = |n: usize| format!("fleeting {n}");
    let ids = lasting.iter().enumerate().flat_map(|(n, id)| [id.clone(), fleeting(n)]);
    // They are made in one save, so they share a commit and a time.
    let children = ids.map(|id| NewChild::new(0, id, offer(ORDER).workflow, payload(""))).collect();
    host.begin_with("parent", Update { children, ..succeed() }).await?;

    let live = all().status([Status::Executing, Status::Idle]);
    let (mut seen, mut after) = (Vec::new(), None);
    for round in 0.. {
        let page = kit.query().list(&live, after, 7).await?;
        seen.extend(page.instances.iter().map(|instance| instance.id.to_string()));
        let Some(next) = page.next else { break };
        after = Some(next.to_string().parse()?);
        // The row that the cursor came from goes too, when it is a fleeting one.
        for id in [fleeting(round), page.instances[6].id.to_string()].iter().filter(|id| id.starts_with("fleeting")) {
            let deleted = kit.control().delete(id.into()).await;
            assert!(matches!(deleted, Ok(()) | Err(StoreError::NotFound(_))), "{deleted:?}");
        }
        kit.start(&format!("late {round}")).await?;
        for id in [&lasting[round], &lasting[49 - round]] {
            host.save(host.load(id).await?.lock, sleep(on_signal("go"))).await?;
        }
    }
    seen.retain(|id| id.starts_with("lasting"));
    seen.reverse();
    assert_eq!(seen, lasting);
    Ok(())
}

async fn only_a_page_that_has_more_after_it_has_a_cursor(kit: &Kit) -> Verdict {
    assert_eq!(kit.query().list(&all(), None, 2).await?, Page { instances: vec![], next: None });
    try_join_all(["a", "b"].map(|id| kit.start(id))).await?;
    assert_eq!(kit.query().list(&all(), None, 2).await?.next, None);
    assert!(kit.query().list(&all(), None, 1).await?.next.is_some());
    Ok(())
}

fn group<const N: usize>(values: [Option<&str>; N], count: u64) -> Group {
    Group { values: values.map(|value| value.map(Into::into)).into(), count }
}

async fn a_count_can_be_grouped_by_each_field(kit: &Kit) -> Verdict {
    populate(kit).await?;
    let two = all().ids(["new", "child"]);
    for (field, new, child) in [
        (Field::Status, Some("executing"), "suspended"),
        (Field::Workflow, Some(ORDER), "refund"),
        (Field::Version, Some("1"), "2"),
        (Field::Site, Some("main"), "east"),
        (Field::Application, Some("shop"), "billing"),
        (Field::Machine, None, "beta"),
        (Field::Parent, None, "parent"),
        (Field::Step, None, "charge"),
        (Field::Error, None, "timed out"),
    ] {
        let groups = kit.query().count(&two, &[field]).await?;
        let expected = [group([new], 1), group([Some(child)], 1)];
        assert!(groups.len() == 2 && expected.iter().all(|group| groups.contains(group)), "{field}: {groups:?}");
    }
    assert_eq!(kit.query().count(&all().workflow("none"), &Field::ALL).await?, []);
    Ok(())
}

async fn grouping_by_step_and_error_gives_the_causes_largest_first(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let causes = [("charge", "timed out", 2), ("ship", "timed out", 9), ("charge", "declined", 4)];
    for (step, error, count) in causes {
        for n in 0..count {
            host.begin_with(&format!("{step} {error} {n}"), stuck(step, error)).await?;
        }
    }
    kit.start("sound").await?;
    let groups = kit.query().count(&all().status([Status::Suspended]), &[Field::Step, Field::Error]).await?;
    assert_eq!(groups, [1, 2, 0].map(|n| group([Some(causes[n].0), Some(causes[n].1)], causes[n].2)));
    Ok(())
}
