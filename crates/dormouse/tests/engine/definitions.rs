//! Workflows that are data, hosts that gain workflows as they run, and hosts of one instance.

use dormouse::store::WorkflowKey;
use futures::future::try_join_all;

use crate::rig::*;

cases![
    rivals_that_define_one_name_get_a_version_for_each_content,
    a_definition_does_not_take_a_version_that_a_program_offers,
    starts_get_the_current_definition_until_it_is_withdrawn,
    a_running_host_takes_up_waiting_instances_of_a_workflow_that_it_is_given,
    a_host_of_one_instance_runs_its_descendants_and_nothing_else,
];

async fn rivals_that_define_one_name_get_a_version_for_each_content(bed: &Bed) -> Verdict {
    let (other, _line) = bed.open(|_| {}).await?;
    let clients = [bed.client.clone(), Client::new(&other)];
    let define = async |n: usize| clients[n % 2].definitions().define("flow", &(n % 5)).await;
    let versions = try_join_all((0..20).map(define)).await?;
    for (n, version) in versions.into_iter().enumerate() {
        assert!((1..=5).contains(&version));
        assert_eq!(bed.client.definitions().get(&WorkflowKey::new("flow", version)).await?, Some(n % 5));
    }
    assert_eq!(bed.client.definitions().get::<usize>(&WorkflowKey::new("flow", 6)).await?, None);
    Ok(())
}

async fn a_definition_does_not_take_a_version_that_a_program_offers(bed: &Bed) -> Verdict {
    let _host = bed.host(async |_: Ctx| Ok(())).await?;
    let definitions = bed.client.definitions();
    assert_eq!(definitions.define("flow", &true).await?, 2);
    let refused = definitions.set_current(&WorkflowKey::new("flow", 1), "default", "files").await;
    assert_says(refusal(refused), &["not a stored definition"]);
    definitions.withdraw("flow").await?;
    bed.client.start(flow::<()>(), IT, ()).await?.result().await?;
    Ok(())
}

async fn starts_get_the_current_definition_until_it_is_withdrawn(bed: &Bed) -> Verdict {
    let (definitions, any) = (bed.client.definitions(), || Workflow::<(), ()>::named("flow", None));
    for (id, content, expected) in [("a", 'a', 1), ("b", 'b', 2), ("a again", 'a', 1)] {
        let version = definitions.define("flow", &content).await?;
        definitions.set_current(&WorkflowKey::new("flow", version), "default", "files").await?;
        let started = bed.client.start(any(), id, ()).await?.describe().await?.summary;
        assert_eq!((started.workflow.version, started.address.application.as_str()), (expected, "files"));
    }
    definitions.withdraw("flow").await?;
    refusal(bed.client.start(any(), "late", ()).await);
    assert_eq!(bed.client.store().query().waiting().await?.len(), 2);
    Ok(())
}

async fn a_running_host_takes_up_waiting_instances_of_a_workflow_that_it_is_given(bed: &Bed) -> Verdict {
    let builder = bed.builder();
    let (registrar, _host) = (builder.registrar(), builder.start().await?);
    let definitions = bed.client.definitions();
    let version = definitions.define("flow", &7).await?;
    definitions.set_current(&WorkflowKey::new("flow", version), "default", "files").await?;
    let it = bed.client.start(flow::<u32>(), IT, ()).await?;
    definitions.withdraw("flow").await?;
    registrar.add(flow(), async |_: Ctx, ()| Ok(7)).await?;
    assert_eq!(it.result().await?, 7);
    assert_eq!(bed.client.hosts().await?[0].offers.len(), 1);
    assert_eq!(bed.client.store().query().catalogue().await?, []);
    Ok(())
}

async fn a_host_of_one_instance_runs_its_descendants_and_nothing_else(bed: &Bed) -> Verdict {
    const NEST: Workflow<u32, u32> = Workflow::new("nest");
    let nest = async |ctx: Ctx, depth: u32| match depth {
        0 => Ok(0),
        _ => Ok(ctx.child(NEST, depth - 1).await? + 1),
    };
    bed.builder().application("shop").register(NEST, nest).start().await?.shutdown(secs(1)).await;
    bed.client.start(NEST, "stranger", 0).await?;
    let it = bed.client.start(NEST, IT, 3).await?;
    let host = bed.builder().application("once").only(IT).register(NEST, nest).start().await?;
    host.client().start(NEST, "another", 0).await?;
    assert_eq!(it.result().await?, 3);
    for id in ["stranger", "another"] {
        let details = bed.client.describe(id).await?;
        assert_eq!((details.summary.status, details.summary.machine), (Status::Executing, None));
        assert_says(details.why, &["no running host offers"]);
    }
    assert_eq!(bed.client.store().query().catalogue().await?[0].address.application, "shop");
    Ok(())
}
