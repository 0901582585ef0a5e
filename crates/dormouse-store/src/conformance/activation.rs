//! Generic hosts, and the instances that need one to start their application.

use super::Verdict;
use super::host::Host;
use super::kit::*;
use crate::*;

cases![
    an_unknown_activation_type_is_refused_at_registration,
    a_start_a_timer_a_signal_a_resume_a_cancel_and_a_lapsed_lock_each_need_a_host,
    has_activatable_is_not_raised_again_until_the_generic_host_has_asked,
    each_address_is_given_once,
    only_a_live_host_of_its_version_on_this_machine_keeps_it_from_being_activatable,
    an_instance_keeps_the_address_of_the_host_that_saved_it_last,
    a_child_of_a_workflow_that_is_offered_only_later_is_activatable_from_then,
    a_failure_to_start_is_kept_for_each_machine_until_it_is_cleared,
];

async fn generic_host(kit: &Kit) -> Result<Host> {
    kit.open().await?.register(|registration| registration.activation = Some("process".into())).await
}

async fn activatable(host: &Host) -> Result<Vec<Address>> {
    host.instances().query_activatable(host.id()).await
}

async fn an_unknown_activation_type_is_refused_at_registration(kit: &Kit) -> Verdict {
    let container = |registration: &mut Registration| {
        registration.activation = Some("container".into());
        registration.offers.push(offer("refund"));
    };
    let refusal = kit.register(container).await;
    assert_refused!(refusal, StoreError::Unsupported(why) if why.contains("container") && why.contains("process"));
    assert_eq!((kit.query().hosts().await?, kit.query().catalogue().await?), (vec![], vec![offer(ORDER)]));
    Ok(())
}

async fn a_start_a_timer_a_signal_a_resume_a_cancel_and_a_lapsed_lock_each_need_a_host(kit: &Kit) -> Verdict {
    let generic = generic_host(kit).await?;
    for cause in ["start", "timer", "signal", "resume", "cancel", "lapse"] {
        let host = kit.open().await?.register(|registration| registration.lease = HOUR).await?;
        let wake = Wake { at: Some(kit.now() + 2 * HOUR), ..on_signal("go") };
        let before = match cause {
            "start" => None,
            "resume" => Some(Update { suspend: Some(Suspension::default()), ..unlock() }),
            "lapse" => Some(Update::default()),
            _ => Some(sleep(wake)),
        };
        if let Some(update) = before {
            host.begin_with(cause, update).await?;
        }
        generic.settle().await?;
        assert_eq!(activatable(&generic).await?, [], "before the {cause}");
        let heard = generic.heard(&Event::HasActivatable);
        host.crash().await;
        match cause {
            "start" => drop(kit.start(cause).await?),
            "signal" => drop(kit.signal(cause, "go").await?),
            "resume" => kit.steer(cause, CommandKind::Resume).await?,
            "cancel" => kit.steer(cause, CommandKind::Cancel).await?,
            _ => kit.advance(2 * HOUR),
        }
        generic.hears_again(&Event::HasActivatable, heard).await;
        assert_eq!(activatable(&generic).await?, [offer(ORDER).address], "after the {cause}");
        kit.control().delete(cause.into()).await?;
    }
    Ok(())
}

async fn has_activatable_is_not_raised_again_until_the_generic_host_has_asked(kit: &Kit) -> Verdict {
    let generic = generic_host(kit).await?;
    let ordinary = generic.host_of([offer("refund")]).await?;
    kit.start("a").await?;
    generic.hears(&Event::HasActivatable).await;
    kit.start("b").await?;
    generic.settle().await?;
    assert_eq!(generic.heard(&Event::HasActivatable), 1);

    activatable(&generic).await?;
    generic.settle().await?;
    assert_eq!(generic.heard(&Event::HasActivatable), 2);
    assert_eq!((generic.heard(&Event::HasRunnable), ordinary.heard(&Event::HasActivatable)), (0, 0));
    Ok(())
}

async fn each_address_is_given_once(kit: &Kit) -> Verdict {
    let billing = Address::new("east", "billing", "money");
    let in_billing = |workflow| Offer { address: billing.clone(), ..offer(workflow) };
    kit.instances().offer(vec![in_billing("refund"), in_billing("invoice"), offer("unused")]).await?;
    for (id, workflow) in [("a", ORDER), ("b", "refund"), ("c", ORDER), ("d", "invoice")] {
        kit.create(Create { workflow: workflow.into(), ..kit.order(id) }).await?;
    }
    let mut addresses = activatable(&generic_host(kit).await?).await?;
    addresses.sort();
    assert_eq!(addresses, [billing, offer(ORDER).address]);
    Ok(())
}

async fn only_a_live_host_of_its_version_on_this_machine_keeps_it_from_being_activatable(kit: &Kit) -> Verdict {
    let here = kit.host().await?;
    let _elsewhere = kit.open_with(|options| options.machine = "beta".into()).await?.host_of([offer(ORDER)]).await?;
    kit.start("a").await?;
    let _newer = kit.host_of([Offer { workflow: WorkflowKey::new(ORDER, 2), ..offer(ORDER) }]).await?;
    let generic = generic_host(kit).await?;
    generic.settle().await?;
    assert_eq!((generic.heard(&Event::HasActivatable), activatable(&generic).await?), (0, vec![]));

    here.instances().retire(here.id(), Departure::Orderly).await?;
    generic.hears(&Event::HasActivatable).await;
    assert_eq!(activatable(&generic).await?, [offer(ORDER).address]);
    Ok(())
}

async fn an_instance_keeps_the_address_of_the_host_that_saved_it_last(kit: &Kit) -> Verdict {
    let moved = Offer { address: Address::new("east", "checkout", "orders"), ..offer(ORDER) };
    kit.start("saved").await?;
    kit.start("untouched").await?;
    let host = kit.open().await?.host_of([moved.clone()]).await?;
    host.save(host.load("saved").await?.lock, unlock()).await?;
    host.instances().retire(host.id(), Departure::Orderly).await?;

    assert_eq!(kit.describe("saved").await?.summary.address, moved.address);
    assert_eq!(kit.describe("untouched").await?.summary.address, offer(ORDER).address);
    kit.control().delete("untouched".into()).await?;
    assert_eq!(activatable(&generic_host(kit).await?).await?, [moved.address]);
    Ok(())
}

async fn a_child_of_a_workflow_that_is_offered_only_later_is_activatable_from_then(kit: &Kit) -> Verdict {
    let (host, generic) = (kit.host().await?, generic_host(kit).await?);
    let children = vec![NewChild::new(0, "child", offer("refund").workflow, payload(""))];
    host.begin_with("parent", Update { children, ..Update::default() }).await?;
    assert_eq!(activatable(&generic).await?, []);
    kit.instances().offer(vec![offer("refund")]).await?;
    generic.hears(&Event::HasActivatable).await;
    assert_eq!(activatable(&generic).await?, [offer("refund").address]);
    Ok(())
}

async fn a_failure_to_start_is_kept_for_each_machine_until_it_is_cleared(kit: &Kit) -> Verdict {
    let beta = kit.open_with(|options| options.machine = "beta".into()).await?;
    let report = async |handle: &Handle, problem: Option<&str>| {
        handle.instances().report_activation("main".into(), "shop".into(), problem.map(Into::into)).await
    };
    report(kit, Some("no such file")).await?;
    report(&beta, Some("exit code 1")).await?;
    report(&beta, Some("exit code 2")).await?;
    assert_eq!(kit.query().activation_problems().await?.len(), 2);
    report(kit, None).await?;
    let left = ActivationProblem {
        site: "main".into(),
        application: "shop".into(),
        machine: "beta".into(),
        message: "exit code 2".into(),
        at: kit.now(),
    };
    assert_eq!(kit.query().activation_problems().await?, [left]);
    Ok(())
}
