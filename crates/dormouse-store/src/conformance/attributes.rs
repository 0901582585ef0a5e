//! Typed attributes, and the six comparisons.

use std::cmp::Ordering;

use super::Verdict;
use super::kit::*;
use crate::Comparison::*;
use crate::*;

cases![
    each_comparison_orders_the_values_of_its_own_type_and_passes_no_others,
    a_filter_follows_an_attribute_as_it_is_set_changed_and_removed,
    attribute_filters_combine_alike_whether_few_or_thousands_match,
];

fn having(name: &str, comparison: Comparison, value: impl Into<AttributeValue>) -> Filter {
    Filter::default().attribute(AttributeFilter::new(name, comparison, value))
}

/// The values of each type, in rising order.
fn ladders() -> [Vec<AttributeValue>; 4] {
    let big = 1i64 << 53;
    let numbers = [f64::MIN.into(), i64::MIN.into(), (-1).into(), (-0.5).into(), 0.into(), 2.into(), 2.5.into()];
    let large = [10.into(), big.into(), (big + 1).into(), i64::MAX.into(), 1e19.into()];
    [
        ["", "\0", "10", "2", "B", "a", "a\0", "a ", "ab", "é", "\u{ffff}", "🐭"].map(Into::into).into(),
        numbers.into_iter().chain(large).collect(),
        vec![false.into(), true.into()],
        [i64::MIN, -1, 0, 2, i64::MAX].map(|micros| Timestamp::from_micros(micros).into()).into(),
    ]
}

async fn each_comparison_orders_the_values_of_its_own_type_and_passes_no_others(kit: &Kit) -> Verdict {
    let id = |kind: usize, rung: usize| format!("{kind}.{rung}");
    kit.create(Create { attributes: [("w".into(), 2.into())].into(), ..kit.order("without") }).await?;
    for (kind, ladder) in ladders().into_iter().enumerate() {
        for (rung, value) in ladder.into_iter().enumerate() {
            let attributes = Attributes::from([("v".into(), value)]);
            kit.create(Create { attributes: attributes.clone(), ..kit.order(&id(kind, rung)) }).await?;
            assert_eq!(kit.describe(&id(kind, rung)).await?.summary.attributes, attributes);
        }
    }
    let comparisons = [
        (Equal, Ordering::is_eq as fn(Ordering) -> bool),
        (NotEqual, Ordering::is_ne),
        (Less, Ordering::is_lt),
        (LessOrEqual, Ordering::is_le),
        (Greater, Ordering::is_gt),
        (GreaterOrEqual, Ordering::is_ge),
    ];
    for (kind, ladder) in ladders().iter().enumerate() {
        for (rung, value) in ladder.iter().enumerate() {
            for (comparison, passes) in comparisons {
                let expected = (0..ladder.len()).filter(|other| passes(other.cmp(&rung))).map(|other| id(kind, other));
                let found = kit.ids(having("v", comparison, value.clone())).await?;
                assert_eq!(found, Vec::from_iter(expected), "{comparison:?} {value:?}");
            }
        }
    }
    assert_eq!(kit.ids(having("v", Equal, 2.0)).await?, [id(1, 5)]);
    assert_eq!(kit.ids(having("v", Equal, -0.0)).await?, [id(1, 4)]);
    Ok(())
}

async fn a_filter_follows_an_attribute_as_it_is_set_changed_and_removed(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let first_save = Some((host.id(), Update { attributes: vec![("n".into(), Some(2.into()))], ..Update::default() }));
    let attributes = Attributes::from([("n".into(), 1.into()), ("kept".into(), true.into())]);
    host.create(Create { attributes, first_save, ..kit.order("a") }).await?;
    assert_eq!(kit.ids(having("n", Equal, 2)).await?, ["a"]);
    assert_eq!(kit.ids(having("n", NotEqual, 2)).await?, NONE);

    let lock = host.load("a").await?.lock;
    let set = |value| Update { attributes: vec![("n".into(), value)], ..Update::default() };
    host.save(lock, set(Some("two".into()))).await?;
    assert_eq!(kit.ids(having("n", Equal, "two")).await?, ["a"]);
    assert_eq!(kit.ids(having("n", Equal, 2)).await?, NONE);
    host.save(lock, set(None)).await?;
    assert_eq!(kit.ids(having("n", Equal, "two")).await?, NONE);
    host.save(lock, succeed()).await?;
    assert_eq!(kit.ids(having("kept", Equal, true)).await?, ["a"]);
    kit.control().delete("a".into()).await?;
    assert_eq!(kit.ids(having("kept", Equal, true)).await?, NONE);
    Ok(())
}

/// A store may search one way when few instances match, and another way when thousands do.
async fn attribute_filters_combine_alike_whether_few_or_thousands_match(kit: &Kit) -> Verdict {
    const COUNT: i32 = 5300;
    let host = kit.host().await?;
    let child = |n: i32| NewChild {
        attributes: [("n".into(), (-n).into()), ("big".into(), (n >= 100).into())].into(),
        ..NewChild::new(0, n.to_string(), offer(ORDER).workflow, payload(""))
    };
    host.begin_with("parent", Update { children: (0..COUNT).map(child).collect(), ..succeed() }).await?;
    for id in ["7", "700"] {
        host.save(host.load(id).await?.lock, sleep(on_signal("go"))).await?;
    }
    let and = |filter: Filter, comparison, value: i32| filter.attribute(AttributeFilter::new("n", comparison, value));
    let big = || having("big", Equal, true);
    for (filter, expected) in [
        (big(), 100..COUNT),
        (having("n", Less, -9), 10..COUNT),
        (and(big(), Less, -200), 201..COUNT),
        (and(big(), Greater, -103), 100..103),
        (and(having("n", LessOrEqual, -5), Greater, -8), 5..8),
        (big().status([Status::Idle, Status::Failed]), 700..701),
        (having("big", Equal, false).status([Status::Idle]), 7..8),
        (having("n", NotEqual, 0).workflow(ORDER).created_after(Timestamp::MIN), 1..COUNT),
        (big().ids(["99", "100"]), 100..101),
        (having("n", Greater, -3).parent("parent"), 0..3),
    ] {
        let found = kit.ids(filter.clone()).await?;
        assert!(found.iter().cloned().eq(expected.map(|n| n.to_string())), "{filter:?} found {}", found.len());
    }
    let groups = kit.query().count(&big(), &[Field::Status]).await?;
    assert_eq!(Vec::from_iter(groups.iter().map(|group| group.count)), [5199, 1]);
    Ok(())
}
