//! Bad input, and values at and past the limits.

use futures::future::try_join_all;

use crate::rig::*;

cases![
    an_input_of_15_mib_works_and_one_of_17_is_refused,
    a_step_that_returns_18_mib_suspends_its_instance_and_is_not_retried,
    whatever_a_workflow_makes_past_a_limit_suspends_it_and_keeps_its_steps,
    nul_and_large_integers_come_back_exact,
    input_of_the_wrong_type_is_refused_by_its_host_or_else_suspends,
    output_of_the_wrong_type_is_an_error_for_the_reader,
    a_start_with_a_bad_id_or_an_unknown_workflow_makes_nothing,
    fifty_racing_starts_make_one_instance,
];

const ECHO: Workflow<String, String> = Workflow::new("echo");

async fn echo(ctx: Ctx, text: String) -> Result<String> {
    ctx.step("echo", move |_| std::future::ready(Ok(text.clone()))).await
}

async fn an_input_of_15_mib_works_and_one_of_17_is_refused(bed: &Bed) -> Verdict {
    let host = bed.builder().register(ECHO, async |_, text| Ok(text.len().to_string())).start().await?;
    let fits = bed.client.start(ECHO, "fits", "x".repeat(15 << 20)).await?;
    assert_eq!(fits.result().await?, (15 << 20).to_string());
    assert_says(refusal(host.client().start(ECHO, IT, "x".repeat(17 << 20)).await), &["16 MiB"]);
    assert!(refusal(bed.client.describe(IT).await).is_not_found());
    Ok(())
}

async fn a_step_that_returns_18_mib_suspends_its_instance_and_is_not_retried(bed: &Bed) -> Verdict {
    let body = async |step: dormouse::Step<Probe>| {
        step.app().note("fetch");
        Ok("x".repeat(18 << 20))
    };
    let (_host, it) = bed.run(move |ctx: Ctx| ctx.step("fetch", body).retry(Retry::forever().delay(secs(0)))).await?;
    assert_says(suspension(&it).await?, &["step `fetch`", "16 MiB"]);
    assert_eq!(bed.probe.count("fetch"), 1);
    Ok(())
}

async fn whatever_a_workflow_makes_past_a_limit_suspends_it_and_keeps_its_steps(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx, what: String| {
        noted(&ctx, "before").await?;
        let (large, long) = ("x".repeat(2000), "x".repeat(300));
        match what.as_str() {
            "output" => return Ok(large),
            "scope" => drop(ctx.scope("part", move |_| std::future::ready(Ok(large.clone()))).await?),
            "signal" => ctx.send(IT, Signal::new("go"), large).await?,
            "child" => drop(ctx.child(ECHO, large).await?),
            "child's id" => drop(ctx.child(ECHO, String::new()).id(long).await?),
            "name" => drop(noted(&ctx, &long).await?),
            "patch" => drop(ctx.patch(long)),
            "attribute" => ctx.set_attribute("note", long),
            _ => (0..65).for_each(|number| ctx.set_attribute(format!("a{number}"), true)),
        }
        Ok(String::new())
    };
    let (store, _) = bed.open(|options| options.limits.payload_bytes = 1000).await?;
    let host = bed.builder_on(&store).register(ECHO, code).start().await?;
    let cases = [
        (&["output", "scope", "signal", "child"][..], "limits.payload_bytes"),
        (&["child's id", "name", "patch", "attribute"], "limits.name_bytes"),
        (&["attributes"], "limits.attributes"),
    ];
    for (what, setting) in cases.into_iter().flat_map(|(all, setting)| all.iter().map(move |what| (*what, setting))) {
        assert_says(suspension(&host.client().start(ECHO, what, what.into()).await?).await?, &[setting]);
        assert!(bed.history(what).await?.contains(&"step before succeeded".into()), "{what}");
    }
    Ok(())
}

async fn nul_and_large_integers_come_back_exact(bed: &Bed) -> Verdict {
    const FAIL: Workflow<(String, u64), ()> = Workflow::new("fail");
    let fail = async |ctx: Ctx, (text, number): (String, u64)| {
        Err(Error::permanent(format!("{} {number}", echo(ctx, text).await?)))
    };
    let _host = bed.builder().register(FAIL, fail).register(ECHO, echo).start().await?;
    let (it, other) = tokio::try_join!(
        bed.client.start(FAIL, IT, ("a\0b".into(), u64::MAX)).into_future(),
        bed.client.start(ECHO, "other", "plain".into()).into_future(),
    )?;
    assert_says(refusal(it.result().await), &["failed: a\0b 18446744073709551615"]);
    assert_eq!(other.result().await?, "plain");
    assert_eq!(bed.client.count(&Filter::default().error("a\0b")).await?, 1);
    Ok(())
}

async fn input_of_the_wrong_type_is_refused_by_its_host_or_else_suspends(bed: &Bed) -> Verdict {
    const MISTYPED: Workflow<u32, String> = Workflow::new("echo");
    let host = bed.builder().register(ECHO, echo).start().await?;
    let says = ["the input is not the `alloc::string::String` that workflow `echo", "integer `7`"];
    assert_says(refusal(host.client().start(MISTYPED, IT, 7).await), &says);
    assert_says(suspension(&bed.client.start(MISTYPED, IT, 7).await?).await?, &says);
    Ok(())
}

async fn output_of_the_wrong_type_is_an_error_for_the_reader(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(async |_: Ctx| Ok(7)).await?;
    assert_says(refusal(bed.client.handle(flow::<bool>(), IT).result().await), &["is not a `bool`"]);
    assert_eq!(it.result().await?, 7);
    Ok(())
}

async fn a_start_with_a_bad_id_or_an_unknown_workflow_makes_nothing(bed: &Bed) -> Verdict {
    let host = bed.host(|ctx: Ctx| noted(&ctx, "work")).await?;
    for client in [host.client(), bed.client.clone()] {
        for (id, says) in [("", "empty"), ("a\nb", "control character"), (&"x".repeat(257), "256 bytes")] {
            assert_says(refusal(client.start(flow::<u64>(), id, ()).await), &[says]);
        }
        assert_says(refusal(client.start(Workflow::<(), ()>::new("flwo"), IT, ()).await), &["`flwo", "flow"]);
    }
    assert_eq!((bed.client.count(&Filter::default()).await?, bed.probe.count("work")), (0, 0));
    Ok(())
}

async fn fifty_racing_starts_make_one_instance(bed: &Bed) -> Verdict {
    let host = bed.host(|ctx: Ctx| noted(&ctx, "work")).await?;
    let clients = [host.client(), Client::new(&bed.open(|_| {}).await?.0)];
    let start = |number: usize| clients[number % 2].start(flow::<u64>(), IT, ());
    let starts = futures::future::join_all((0..50).map(|number| start(number).into_future())).await;
    assert_eq!(starts.iter().filter(|start| start.as_ref().is_err_and(ClientError::is_already_exists)).count(), 49);
    bed.clock.advance(millis(500));
    let attached = (0..2).map(async |number| start(number).or_attach().await?.result().await);
    assert_eq!((try_join_all(attached).await?, bed.probe.count("work")), (vec![1, 1], 1));
    Ok(())
}
