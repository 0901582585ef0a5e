//! What is too large or malformed gets a refusal that names the limit, and what just fits works.

use std::time::Duration;

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    a_payload_of_fifteen_mebibytes_works_everywhere,
    names_of_256_bytes_work_everywhere,
    a_name_that_is_too_long_empty_or_has_a_control_character_is_refused,
    an_instance_has_at_most_64_attributes,
    a_full_inbox_refuses_signals_until_one_is_consumed_but_takes_a_childs_result,
    a_setting_that_cannot_work_is_refused_by_name,
    the_largest_numbers_are_taken_as_no_limit,
];

async fn a_payload_of_fifteen_mebibytes_works_everywhere(kit: &Kit) -> Verdict {
    let large = payload(&noise(1 << 20).repeat(15));
    let host = kit.host().await?;
    let uid = kit.create(Create { input: large.clone(), ..kit.order("a") }).await?;
    kit.instances().signal(SendSignal::new(kit.request(), NewSignal::new("a", "go", large.clone()))).await?;
    assert_eq!(
        kit.inbox(uid).await?[0].body,
        MessageBody::Signal { name: "go".into(), data: large.clone(), source: None }
    );
    let loaded = host.load("a").await?;
    assert_eq!(loaded.contents?.input, large);
    host.save(loaded.lock, end(Outcome::Succeeded(large.clone()))).await?;
    assert_eq!(kit.describe("a").await?.output, Some(large));
    Ok(())
}

async fn names_of_256_bytes_work_everywhere(kit: &Kit) -> Verdict {
    let name = noise(256);
    let long = Offer { workflow: WorkflowKey::new(&name, 1), address: Address::new(&name, &name, &name) };
    let host = kit.open_with(|options| options.machine = name.clone()).await?.host_of([long]).await?;
    let attributes = Attributes::from([(name.as_str().into(), name.as_str().into())]);
    kit.create(Create { workflow: name.as_str().into(), attributes, ..kit.order(&name) }).await?;
    let keyed = NewSignal { key: Some(name.as_str().into()), ..signal(&name, &name) };
    kit.instances().signal(SendSignal::new(kit.request(), keyed)).await?;
    host.save(host.load(&name).await?.lock, Update { needs_patch: Some(name.as_str().into()), ..unlock() }).await?;
    host.instances().report_activation(name.as_str().into(), name.as_str().into(), Some(noise(9000))).await?;

    let filter = Filter::default().attribute(AttributeFilter::new(&name, Comparison::Equal, &name));
    assert_eq!(kit.ids(filter.workflow(&name).machine(&name)).await?, [name.as_str()]);
    assert_eq!(host.claim().await?, [name]);
    Ok(())
}

async fn a_name_that_is_too_long_empty_or_has_a_control_character_is_refused(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    let before = kit.describe("a").await?;
    for bad in [&"é".repeat(129), "", "a\0b", "a\nb", "\u{1b}[31m", "a\u{1f}b"] {
        let save = async |update| host.save(lock, update).await.map(drop);
        let child = |id: &str, workflow| vec![NewChild::new(0, id, WorkflowKey::new(workflow, 1), payload(""))];
        let keyed = NewSignal { key: Some(bad.into()), ..signal("a", "go") };
        let failure = Failure { step: Some(bad.into()), ..Failure::new("no") };
        let waits = Waits { listed: vec![Wait::Step { name: bad.into(), attempt: 1 }], ..Waits::default() };
        let attributes = Attributes::from([(bad.into(), 1.into())]);
        let addressed = Offer { address: Address::new("main", bad, ORDER), ..offer(ORDER) };
        for (what, reply) in [
            ("an id", kit.start(bad).await.map(drop)),
            ("a workflow", kit.create(Create { workflow: bad.into(), ..kit.order("b") }).await.map(drop)),
            ("a first attribute", kit.create(Create { attributes, ..kit.order("b") }).await.map(drop)),
            ("a signal's target", kit.signal(bad, "go").await.map(drop)),
            ("a signal", kit.signal("a", bad).await.map(drop)),
            ("a signal's key", kit.instances().signal(SendSignal::new(kit.request(), keyed)).await.map(drop)),
            ("an id to load", host.load(bad).await.map(drop)),
            ("an id to describe", kit.describe(bad).await.map(drop)),
            ("an id to steer", kit.send(bad, CommandKind::Cancel).await.map(drop)),
            ("an id to delete", kit.control().delete(bad.into()).await),
            ("an offer", kit.host_of([offer(bad)]).await.map(drop)),
            ("an address", kit.instances().offer(vec![addressed]).await),
            ("a problem's site", kit.instances().report_activation(bad.into(), "shop".into(), Some("no".into())).await),
            ("a problem's application", kit.instances().report_activation("main".into(), bad.into(), None).await),
            ("an attribute", save(Update { attributes: vec![(bad.into(), Some(1.into()))], ..unlock() }).await),
            ("a child", save(Update { children: child(bad, ORDER), ..unlock() }).await),
            ("a child's workflow", save(Update { children: child("b", bad), ..unlock() }).await),
            ("a child to cancel", save(Update { cancelled_children: vec![(bad.into(), 0)], ..unlock() }).await),
            ("a patch", save(Update { needs_patch: Some(bad.into()), ..unlock() }).await),
            ("a wait", save(Update { waits, ..unlock() }).await),
            ("a failed step", save(end(Outcome::Failed(failure))).await),
        ] {
            let is_right = match &reply {
                Err(StoreError::OverLimit { setting, .. }) => *setting == "name_bytes",
                Err(StoreError::Invalid(_)) => bad.len() <= 256,
                _ => false,
            };
            assert!(is_right, "{bad:?} as {what} gave {reply:?}");
        }
    }
    assert_eq!((kit.describe("a").await?, kit.all_ids().await?), (before, vec!["a".into()]));
    Ok(())
}

async fn an_instance_has_at_most_64_attributes(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let with = |count: i32| Create {
        attributes: (0..count).map(|n| (n.to_string().into(), n.into())).collect(),
        ..kit.order("a")
    };
    assert_refused!(kit.create(with(65)).await, StoreError::OverLimit { setting: "attributes", .. });
    kit.create(with(64)).await?;

    let lock = host.load("a").await?.lock;
    let mut update = Update { attributes: vec![("new".into(), Some(true.into()))], ..Update::default() };
    assert_refused!(host.save(lock, update.clone()).await, StoreError::OverLimit { setting: "attributes", .. });
    update.attributes.push(("0".into(), None));
    host.save(lock, update).await?;
    assert_eq!(kit.describe("a").await?.summary.attributes.len(), 64);
    Ok(())
}

async fn a_full_inbox_refuses_signals_until_one_is_consumed_but_takes_a_childs_result(kit: &Kit) -> Verdict {
    assert_eq!(kit.limits().unread_signals, 100_000);
    let host = kit.open_with(|options| options.limits.unread_signals = 2).await?.host_of([offer(ORDER)]).await?;
    let children = vec![NewChild::new(0, "child", offer(ORDER).workflow, payload(""))];
    let lock = host.begin_with("a", Update { children, ..Update::default() }).await?;
    host.signal("a", "one").await?;
    host.signal("a", "two").await?;
    assert_refused!(host.signal("a", "three").await, StoreError::OverLimit { setting: "unread_signals", .. });

    host.save(host.load("child").await?.lock, Update { signals: vec![signal("a", "lost")], ..succeed() }).await?;
    assert!(matches!(kit.notes("child").await?[..], [Note::Undelivered { .. }]));
    let inbox = kit.inbox(lock.uid).await?;
    assert!(matches!(inbox[2].body, MessageBody::ChildEnded { .. }));

    host.save(lock, Update { consumed: vec![inbox[0].id()], ..Update::default() }).await?;
    host.signal("a", "four").await?;
    assert_eq!(kit.signals(lock.uid).await?, ["two", "four"]);
    Ok(())
}

async fn a_setting_that_cannot_work_is_refused_by_name(kit: &Kit) -> Verdict {
    let no_period = kit.open_with(|options| options.detection_period = Duration::ZERO).await;
    assert_refused!(no_period, StoreError::Invalid(message) if message.contains("detection_period"));
    let no_signals = kit.open_with(|options| options.limits.unread_signals = 0).await;
    assert_refused!(no_signals, StoreError::Invalid(message) if message.contains("unread_signals"));
    let no_lease = kit.register(|registration| registration.lease = Duration::ZERO).await;
    assert_refused!(no_lease, StoreError::Invalid(message) if message.contains("lease"));
    Ok(())
}

async fn the_largest_numbers_are_taken_as_no_limit(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let uid = kit.start("a").await?;
    kit.send("a", CommandKind::Resume).await?;
    assert_eq!(kit.query().list(&Filter::default(), None, usize::MAX).await?.instances.len(), 1);
    assert_eq!(kit.control().queue(None, usize::MAX).await?.len(), 1);
    assert_eq!(kit.control().queue(Some(u64::MAX), usize::MAX).await?, []);
    assert_eq!(kit.control().errors(None, usize::MAX).await?, []);
    assert_eq!(kit.instances().read_inbox(uid, u64::MAX).await?, []);
    let claims = (0..8).map(|_| host.claim_with(|claim| claim.limit = usize::MAX));
    assert_eq!(futures::future::try_join_all(claims).await?.concat(), ["a"]);
    Ok(())
}
