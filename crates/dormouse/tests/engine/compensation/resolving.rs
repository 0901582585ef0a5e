//! An operator's answer to a suspended step.

use futures::TryStreamExt;

use super::*;

cases![
    a_result_counts_as_the_steps_own_and_the_history_says_who_gave_it,
    an_error_aborts_the_step_and_reaches_the_workflow,
    a_result_of_the_wrong_type_can_be_replaced_and_is_owed_for_once,
    a_result_of_the_wrong_type_can_be_replaced_by_an_error,
    a_result_needs_no_host_and_is_compensated_by_a_cancel_that_follows,
    a_handler_can_be_marked_as_done_but_not_as_failed,
    of_several_unfinished_steps_one_must_be_named,
    an_instance_with_no_step_to_answer_is_refused,
    an_answer_whose_reply_is_lost_is_applied_once,
];

fn broken(ctx: &Ctx, name: &str) -> StepCall<String> {
    handled!(ctx.step(name, async |_| Err(Error::new("503"))), name).retry(Retry::attempts(1))
}

async fn stuck(bed: &Bed) -> Verdict<Host> {
    let code = async |ctx: Ctx| {
        act(&ctx, "a").await?;
        let charge = ctx.scope("pay", |ctx| broken(&ctx, "charge")).await?;
        act(&ctx, &charge).await.map(drop)
    };
    let host = run(bed, code).await?;
    bed.reaches(IT, Status::Suspended).await?;
    Ok(host)
}

fn value(text: &str) -> Result<String> {
    Ok(text.to_owned())
}

async fn a_result_counts_as_the_steps_own_and_the_history_says_who_gave_it(bed: &Bed) -> Verdict {
    let _host = stuck(bed).await?;
    assert_eq!(bed.client.resolve(IT, value("ch")).sender("ops").reason("by phone").await?, "charge");
    ends(bed, Status::Succeeded, &["keep ch", "keep ch", "keep a"]).await?;
    let history: Vec<_> = bed.client.history(IT).try_collect().await?;
    let command = history.iter().position(|entry| entry.kind == "command").expect("the command is there");
    assert_eq!(history[command].detail.as_deref(), Some("of `charge` by ops: by phone"));
    assert_eq!(bed.history(IT).await?[command..][..2], ["command resolve applied", "step charge succeeded"]);
    Ok(())
}

async fn an_error_aborts_the_step_and_reaches_the_workflow(bed: &Bed) -> Verdict {
    let _host = stuck(bed).await?;
    bed.client.resolve::<()>(IT, Err(Error::new("stolen"))).await?;
    ends(bed, Status::Failed, &["abort charge", "undo a"]).await?;
    let failure = bed.client.describe(IT).await?.failure.expect("it failed");
    assert_eq!((failure.message.as_str(), failure.step.as_deref()), ("stolen", Some("charge")));
    Ok(())
}

async fn answer_with_a_number(bed: &Bed) -> Verdict {
    bed.client.resolve(IT, Ok(17)).await?;
    assert_says(bed.reaches(IT, Status::Suspended).await?.why, &["step `charge`", "String"]);
    Ok(())
}

async fn a_result_of_the_wrong_type_can_be_replaced_and_is_owed_for_once(bed: &Bed) -> Verdict {
    let _host = stuck(bed).await?;
    answer_with_a_number(bed).await?;
    answer_with_a_number(bed).await?;
    bed.client.resolve(IT, value("ch")).await?;
    ends(bed, Status::Succeeded, &["keep ch", "keep ch", "keep a"]).await
}

async fn a_result_of_the_wrong_type_can_be_replaced_by_an_error(bed: &Bed) -> Verdict {
    let _host = stuck(bed).await?;
    answer_with_a_number(bed).await?;
    bed.client.resolve::<()>(IT, failure()).await?;
    ends(bed, Status::Failed, &["abort charge", "undo a"]).await
}

async fn a_result_needs_no_host_and_is_compensated_by_a_cancel_that_follows(bed: &Bed) -> Verdict {
    stuck(bed).await?.shutdown(days(1)).await;
    bed.client.resolve(IT, value("ch")).await?;
    bed.client.cancel(IT).await?;
    let _host = builder(bed, async |_| panic!("the code is gone")).start().await?;
    ends(bed, Status::Cancelled, &["undo ch", "undo a"]).await
}

async fn a_handler_can_be_marked_as_done_but_not_as_failed(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        for name in ["a", "bad", "c"] {
            act(&ctx, name).await?;
        }
        failure()
    };
    let _host = run(bed, code).await?;
    bed.reaches(IT, Status::Suspended).await?;
    assert_says(refusal(bed.client.resolve::<()>(IT, failure()).await), &["`undo` is a handler"]);
    assert_eq!(bed.client.resolve(IT, Ok(())).await?, "undo");
    ends(bed, Status::Failed, &["undo c", "undo a"]).await
}

async fn of_several_unfinished_steps_one_must_be_named(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let slow = |name| broken(&ctx, name).retry(Retry::attempts(9).delay(days(1)));
        tokio::try_join!(slow("x"), slow("y")).map(drop)
    };
    let _host = run(bed, code).await?;
    bed.reaches(IT, Status::Idle).await?;
    assert_says(refusal(bed.client.resolve(IT, value("1")).await), &["it is idle", "suspend it first"]);
    bed.client.suspend(IT).await?;
    assert_says(refusal(bed.client.resolve(IT, value("1")).await), &["several", "`x`, `y`"]);
    assert_says(refusal(bed.client.resolve(IT, value("1")).step("z").await), &["no unfinished step `z`", "`x`, `y`"]);
    bed.client.resolve(IT, value("1")).step("y").await?;
    bed.rests_at(IT, "x").await?;
    bed.client.suspend(IT).await?;
    assert_eq!(bed.client.resolve(IT, value("2")).await?, "x");
    ends(bed, Status::Succeeded, &["keep 2", "keep 1"]).await
}

async fn an_instance_with_no_step_to_answer_is_refused(bed: &Bed) -> Verdict {
    let _host = run(bed, async |ctx| ctx.signal(GO).await.map(drop)).await?;
    bed.client.suspend(IT).await?;
    assert_says(refusal(bed.client.resolve(IT, Ok(())).await), &["none of its steps is unfinished"]);
    bed.client.terminate(IT).await?;
    assert_says(refusal(bed.client.resolve(IT, Ok(())).await), &["it is terminated"]);
    assert!(refusal(bed.client.resolve("nobody", Ok(())).await).is_not_found());
    Ok(())
}

async fn an_answer_whose_reply_is_lost_is_applied_once(bed: &Bed) -> Verdict {
    let _host = stuck(bed).await?;
    let (store, line) = bed.open(|_| {}).await?;
    line.lose_next_reply();
    Client::new(&store).resolve(IT, value("ch")).await?;
    assert!(line.has_struck());
    ends(bed, Status::Succeeded, &["keep ch", "keep ch", "keep a"]).await
}
