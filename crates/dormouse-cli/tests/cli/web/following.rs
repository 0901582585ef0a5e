//! Server-sent events.

use dormouse::{Signal, Status};
use futures::{StreamExt, stream};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use super::server::{Ask, Server, eventually};
use crate::shop::{REVIEW, Shop};

struct Events {
    response: Response,
    unread: String,
}

struct Event {
    name: String,
    id: String,
    data: Value,
}

impl Events {
    async fn open(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: String::new() }
    }

    async fn next(&mut self) -> Option<Event> {
        loop {
            let Some((block, rest)) = self.unread.split_once("\n\n") else {
                self.unread += str::from_utf8(&self.response.chunk().await.unwrap()?).unwrap();
                continue;
            };
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned();
            let (name, id, data) = (field("event: "), field("id: "), field("data: "));
            self.unread = rest.into();
            if !name.is_empty() {
                return Some(Event { name, id, data: serde_json::from_str(&data).unwrap() });
            }
        }
    }

    async fn rest(mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events
    }
}

fn history(events: &[Event]) -> Vec<Value> {
    events.iter().filter(|event| event.name == "history").map(|event| event.data.clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_tells_each_change_once_and_goes_on_from_where_it_was_cut() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    shop.client.start(REVIEW, "r", ()).await.unwrap();
    shop.until(1, Status::Idle).await;
    let (mut stream, mut events) = (Events::open(server.api("GET /instances/r/events")).await, Vec::new());
    while events.last().is_none_or(|event: &Event| event.name != "instance") {
        events.push(stream.next().await.unwrap());
    }
    assert_eq!(events.last().unwrap().data["status"], "idle");

    shop.client.signal("r", Signal::named("approval"), json!("two\nlines")).await.unwrap();
    events.extend(stream.rest().await);
    let whole = shop.run("history r").json_lines().await;
    assert_eq!(history(&events), whole);
    let [.., last_state, end] = &events[..] else { unreachable!() };
    assert_eq!((&last_state.data["status"], end.name.as_str()), (&json!("succeeded"), "end"));

    let again = server.api("GET /instances/r/events").header("last-event-id", &events[1].id);
    assert_eq!(history(&Events::open(again).await.rest().await), whole[2..]);
    let past_the_end = server.api("GET /instances/r/events").header("last-event-id", u64::MAX);
    assert_eq!(history(&Events::open(past_the_end).await.rest().await).len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_are_bounded_and_end_when_their_instance_is_deleted() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    shop.take_orders(1).await;
    let follow = || server.api("GET /instances/order-1/events?history=false");
    let mut streams: Vec<_> = stream::iter(0..256).map(|_| Events::open(follow())).buffered(32).collect().await;
    follow().refuses(503, "256 event streams").await;
    streams.truncate(1);
    eventually("there is room again", async || follow().send().await.unwrap().status().is_success().then_some(()))
        .await;

    shop.client.delete("order-1").await.unwrap();
    let events = streams.remove(0).rest().await;
    assert_eq!((events.last().unwrap().name.as_str(), history(&events).len()), ("deleted", 0));
}
