use dormouse::{Client, Signal};

const APPROVAL: Signal<bool> = Signal::new("approval");

fn approve(client: Client) {
    let _ = client.signal("order-17", APPROVAL, 1);
}

fn main() {}
