use dormouse::{Ctx, Host, Result, Store, Workflow};

const ORDER: Workflow<u32, ()> = Workflow::new("order");

async fn order(_ctx: Ctx<()>, _total: String) -> Result<()> {
    Ok(())
}

fn host(store: &Store) {
    let _ = Host::builder(store, ()).register(ORDER, order);
}

fn main() {}
