//! Rows and entries that cannot be decoded.

use dormouse::{Event, Received, Schedule};

use crate::rig::*;

cases![
    deleting_it_leaves_no_attribute_and_tells_its_parent,
    terminating_it_tells_its_parent,
    a_damaged_schedule_holds_up_no_event
];

const CHILD: Workflow<(), u32> = Workflow::new("child");

/// Gives the host, a parent whose result is its damaged child's error, and the prefix of the store's tables.
async fn family(bed: &Bed) -> Verdict<(Host, Handle<String>, Tables, &'static str)> {
    let parent =
        async |ctx: Ctx, ()| Ok(refusal(ctx.child(CHILD, ()).id("child").attribute("tier", "gold").await).to_string());
    let builder = bed.builder().register(flow(), parent).register(CHILD, |ctx: Ctx, ()| ctx.signal(GO));
    let host = builder.start().await?;
    let parent = host.client().start(flow(), IT, ()).attribute("tier", "tin").await?;
    bed.rests_at("child", "go").await?;
    host.unload("child").await?;
    let tables = Tables::new(bed).await?;
    let (prefix, damage) = if tables.is_file { ("dormouse_", "x'01ff'") } else { ("{app}", r"'\x01ff'") };
    tables.run(&format!("UPDATE {prefix}instances SET detail = {damage} WHERE id = 'child'")).await?;
    Ok((host, parent, tables, prefix))
}

async fn deleting_it_leaves_no_attribute_and_tells_its_parent(bed: &Bed) -> Verdict {
    let (_host, parent, tables, prefix) = family(bed).await?;
    bed.client.delete("child").await?;
    assert_eq!(parent.result().await?, "child `child` was terminated: it was deleted");
    assert_eq!(tables.column(&format!("SELECT name FROM {prefix}attributes")).await?, ["tier"], "the parent's is left");
    Ok(())
}

async fn terminating_it_tells_its_parent(bed: &Bed) -> Verdict {
    let (_host, parent, tables, prefix) = family(bed).await?;
    bed.client.terminate("child").await?;
    assert_eq!(parent.result().await?, "child `child` was terminated");
    bed.client.delete("child").await?;
    assert_eq!(tables.column(&format!("SELECT name FROM {prefix}attributes")).await?, ["tier"], "the parent's is left");
    Ok(())
}

async fn a_damaged_schedule_holds_up_no_event(bed: &Bed) -> Verdict {
    const PAID: Event<u32> = Event::new("paid");
    const BOOK: Workflow<Received<u32>, ()> = Workflow::new("book");
    let builder = bed.builder().register(flow(), |ctx: Ctx, ()| ctx.event(PAID, "a"));
    let host =
        builder.register(BOOK, async |_, _| Ok(())).schedule(Schedule::on_event("s", PAID, BOOK)).start().await?;
    let it = host.client().start(flow::<u32>(), IT, ()).await?;
    let tables = Tables::new(bed).await?;
    // The entries that list schedules under their events.
    let damage = match tables.is_file {
        true => "UPDATE dormouse_entries SET value = x'01ff' WHERE substr(key, 1, 1) = x'0b'",
        false => r"UPDATE {app}entries SET value = '\x01ff' WHERE substr(key, 1, 1) = '\x0b'",
    };
    tables.run(damage).await?;
    bed.client.publish(PAID, "a", 7).await?;
    assert_eq!((it.result().await?, bed.client.count(&Filter::default()).await?), (7, 1));
    Ok(())
}
