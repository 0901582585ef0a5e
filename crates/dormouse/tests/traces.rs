//! Traces across restarts. The subscriber is the process's own, so these tests have a binary of their own.
#![expect(clippy::unwrap_used, reason = "a fixture that fails should fail its test")]

use std::sync::LazyLock;

use dormouse::sqlite::rusqlite::Connection;
use dormouse::{Client, Ctx, Host, Result, Signal, Store, Workflow, millis, secs};
use opentelemetry::trace::{TraceId, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tracing_subscriber::layer::SubscriberExt;

const ORDER: Workflow<(), ()> = Workflow::new("order");
const PARCEL: Workflow<(), ()> = Workflow::new("parcel");
const GO: Signal<()> = Signal::new("go");

static EXPORTER: LazyLock<InMemorySpanExporter> = LazyLock::new(|| {
    let exporter = InMemorySpanExporter::default();
    let tracer = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build().tracer("test");
    let subscriber = tracing_subscriber::registry().with(tracing_opentelemetry::layer().with_tracer(tracer));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    exporter
});

async fn order(ctx: Ctx<()>, (): ()) -> Result<()> {
    ctx.step("charge", async |_| Ok(())).await?;
    ctx.signal(GO).await?;
    ctx.child(PARCEL, ()).await
}

async fn host(path: &str) -> (Store, Host) {
    LazyLock::force(&EXPORTER);
    let (store, parcel) = (dormouse::open(path).await.unwrap(), |ctx: Ctx<()>, ()| ctx.step("ship", async |_| Ok(())));
    let host = Host::builder(&store, ()).register(ORDER, order).register(PARCEL, parcel).start().await.unwrap();
    (store, host)
}

/// The `name` field of a span of the engine's.
fn name(span: &SpanData) -> String {
    let field = span.attributes.iter().find(|field| field.key.as_str() == "name");
    field.map_or(span.name.to_string(), |field| field.value.to_string())
}

/// Waits until a span that passes `is_it` has ended.
async fn ended(is_it: impl Fn(&SpanData) -> bool) -> SpanData {
    let found = async {
        let mut turns = tokio::time::interval(millis(2));
        loop {
            turns.tick().await;
            if let Some(span) = EXPORTER.get_finished_spans().unwrap().into_iter().find(&is_it) {
                return span;
            }
        }
    };
    tokio::time::timeout(secs(60), found).await.unwrap()
}

/// Each span of a trace as `PARENT > NAME`, once there are `count`.
async fn tree(trace: TraceId, count: usize) -> Vec<String> {
    let spans = || {
        let all = EXPORTER.get_finished_spans().unwrap().into_iter();
        Vec::from_iter(all.filter(|span| span.span_context.trace_id() == trace))
    };
    ended(|_| spans().len() >= count).await;
    let spans = spans();
    let line = |span: &SpanData| {
        let parent = spans.iter().find(|parent| parent.span_context.span_id() == span.parent_span_id);
        format!("{} > {}", parent.map_or(span.parent_span_id.to_string(), name), name(span))
    };
    let mut lines = Vec::from_iter(spans.iter().map(line));
    lines.sort();
    lines
}

#[tokio::test(flavor = "multi_thread")]
async fn the_callers_trace_goes_on_after_a_restart_and_in_children() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db").display().to_string();
    let (store, first) = host(&path).await;
    tracing::info_span!("checkout").in_scope(|| first.client().start(ORDER, "a", ())).await.unwrap();
    let trace = ended(|span| span.name == "checkout").await.span_context.trace_id();
    tree(trace, 2).await;
    first.shutdown(secs(10)).await;
    store.close().await;

    let (_store, second) = host(&path).await;
    second.client().signal("a", GO, ()).await.unwrap();
    second.client().handle(ORDER, "a").result().await.unwrap();
    let root = "0000000000000000 > checkout";
    let expected =
        [root, "checkout > order", "checkout > order", "checkout > parcel", "order > charge", "parcel > ship"];
    assert_eq!(tree(trace, 6).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_header_names_the_trace_and_only_a_trace_takes_room() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db").display().to_string();
    let (store, first) = host(&path).await;
    first.shutdown(secs(10)).await;
    let (client, trace) = (Client::new(&store), "4bf92f3577b34da6a3ce929d0e0e4736");
    client.start(PARCEL, "traced", ()).traceparent(&format!("00-{trace}-00f067aa0ba902b7-01")).await.unwrap();
    client.start(PARCEL, "plain", ()).traceparent("00-nonsense").await.unwrap();

    // An instance's row begins with two numbers of varying length, ends with a checksum, and is otherwise the same.
    let rest = |id: &str| {
        let query = "SELECT substr(detail, 1, length(detail) - 4) FROM dormouse_instances WHERE id = ?1";
        let detail: Vec<u8> = Connection::open(&path).unwrap().query_row(query, [id], |row| row.get(0)).unwrap();
        detail[1..].splitn(3, |byte| *byte < 0x80).last().unwrap().to_vec()
    };
    assert_eq!(rest("traced").strip_prefix(&rest("plain")[..]).map(<[u8]>::len), Some(26));

    let _second = host(&path).await;
    assert_eq!(tree(TraceId::from_hex(trace).unwrap(), 2).await, ["00f067aa0ba902b7 > parcel", "parcel > ship"]);
}
