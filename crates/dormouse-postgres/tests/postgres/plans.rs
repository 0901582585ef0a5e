//! The plans of the backend's real statements, those inside functions too, as `auto_explain` logs them.

use std::collections::BTreeSet;

use dormouse_postgres::PostgresBackend;
use dormouse_store::backend::{AttributeRow, Backend, Due, Entry, Key, Row};
use dormouse_store::{
    AttributeFilter, Bytes, Comparison, Departure, Filter, Registration, Status, Store, StoreError, Timestamp,
};
use serde_json::Value;

use crate::samples::{changes, commit, inserting, keys, read, row, updating, wanted};
use crate::server::Server;

const EXPLAIN_EVERYTHING: &str = "
    session_preload_libraries = 'auto_explain'
    auto_explain.log_min_duration = 0
    auto_explain.log_nested_statements = on
    auto_explain.log_analyze = on
    auto_explain.log_timing = off
    auto_explain.log_format = json
    autovacuum = off";

/// Nearly all have succeeded. A tenth wait in two lanes, and a tenth are held by two owners.
const FILL: &str = r"
    INSERT INTO {schema}.instances (
        key, revision, id, workflow, version, parent, status, holder, lane, wake_at, site, application, updated_at,
        detail
    )
    SELECT n, 1, 'order-' || n, CASE WHEN n % 1000 = 7 THEN 'refund' ELSE 'order' END, 1, 'order-' || n / 5,
        CASE WHEN n % 1000 = 9 THEN 2 WHEN n % 10 < 2 THEN n % 10 ELSE 3 END,
        CASE WHEN n % 10 = 0 THEN n % 20 END,
        CASE WHEN n % 10 = 1 THEN 'lane-' || n % 20 END, CASE WHEN n % 10 = 1 THEN n END,
        'main', 'shop', 0, ''
    FROM generate_series(1001, 51000) AS n;

    INSERT INTO {schema}.attributes (name, key, value)
    SELECT name, n, '\x01'::bytea || value::bytea
    FROM generate_series(1001, 51000) AS n,
        LATERAL (VALUES ('customer', 'c' || n / 5), ('region', 'r' || n % 3)) AS attribute (name, value);

    INSERT INTO {schema}.entries (key, value)
    SELECT '\x80'::bytea || int8send(n), ''
    FROM generate_series(1001, 51000) AS n;

    INSERT INTO {schema}.intake (instance, error)
    SELECT 'order-' || n, CASE WHEN n <= 5000 THEN 'refused' END
    FROM generate_series(1, 10000) AS n";

const ANALYZE: &str = "VACUUM ANALYZE {schema}.instances, {schema}.attributes, {schema}.entries, {schema}.intake";

/// The planner counts up to this many matches of an attribute before it chooses an index.
const PROBE: u64 = 5000;
const FEW: u64 = 100;

struct Bench {
    server: Server,
    backend: PostgresBackend,
    store: Store,
    is_checking: bool,
}

#[derive(Debug, Default)]
struct Reading {
    indexes: BTreeSet<String>,
    rows: u64,
}

impl Reading {
    fn add(&mut self, node: &Value) {
        // Every write reads the seal, from a table that has one row.
        let table = node["Relation Name"].as_str().filter(|table| *table != "dormouse_schema");
        if let Some(table) = table.filter(|_| node["Node Type"] != "ModifyTable") {
            if node["Node Type"] != "Tid Scan" {
                self.indexes.insert(node["Index Name"].as_str().map_or(format!("all of {table}"), Into::into));
            }
            let number = |name| node[name].as_f64().unwrap_or(0.0);
            self.rows += ((number("Actual Rows") + number("Rows Removed by Filter")) * number("Actual Loops")) as u64;
        }
        node["Plans"].as_array().into_iter().flatten().for_each(|child| self.add(child));
    }
}

/// The statements that a part of the log explains. The server may be in the middle of writing the last.
fn plans(log: &str) -> impl Iterator<Item = Value> {
    log.split("plan:\n").skip(1).filter_map(|text| serde_json::Deserializer::from_str(text).into_iter().next()?.ok())
}

impl Bench {
    async fn new() -> Self {
        let server = Server::with(EXPLAIN_EVERYTHING);
        Self { backend: server.place.backend().await, store: server.place.store().await, server, is_checking: false }
    }

    /// Checks that some work reads only through these indexes, and at most this many rows.
    async fn check<T>(&self, indexes: &[&str], most_rows: u64, work: impl Future<Output = T>) -> T {
        let before = self.server.log().len();
        let result = work.await;
        let (log, mut reading) = (self.server.log().split_off(before), Reading::default());
        plans(&log).for_each(|explained| reading.add(&explained["Plan"]));
        let is_right = reading.indexes.iter().eq(BTreeSet::from_iter(indexes)) && reading.rows <= most_rows;
        assert!(is_right || !self.is_checking, "expected {indexes:?} and {most_rows} rows, but {reading:?}:\n{log}");
        result
    }

    async fn writes(&self) {
        let backend = &self.backend;
        let attribute = || AttributeRow { name: "region".into(), key: Key(1), value: Bytes::from_static(b"\x01r1") };
        let key = || Bytes::from_static(b"\x80\0");
        let mut batch = inserting([row(1), row(2)]);
        batch.insert_attributes.push(attribute());
        batch.insert_entries.push(Entry { key: key(), value: Bytes::new() });
        batch.put_entries.push(Entry { key: key(), value: Bytes::new() });
        self.check(&[], 0, commit(backend, batch)).await.unwrap();

        self.check(&["instances_pkey"], 2, commit(backend, updating([row(1), row(2)]))).await.unwrap();
        let mut rows = keys([1]);
        rows.ids.push(row(2).id);
        let locked = self.check(&["instances_by_id", "instances_pkey"], 3, read(backend, &rows)).await;
        assert_eq!(locked.rows, [row(1), row(2)].map(|row| Row { revision: 2, ..row }));
        let due = wanted(|wanted| {
            wanted.due.push(Due { lane: "lane-1".into(), since: Timestamp::MIN, until: Timestamp::MAX, limit: 10 })
        });
        self.check(&["instances_by_lane"], 10, read(backend, &due)).await;
        self.check(&["entries_pkey"], 1, read(backend, &wanted(|wanted| wanted.entries.push(key())))).await;

        let rows = changes(|changes| changes.delete_rows = vec![Key(1), Key(2)]);
        self.check(&["instances_pkey"], 2, commit(backend, rows)).await.unwrap();
        let attributes = changes(|changes| changes.delete_attributes.push(attribute()));
        self.check(&["attributes_pkey"], 2, commit(backend, attributes)).await.unwrap();
        let entries = changes(|changes| changes.delete_entries.push(key()..Bytes::from_static(b"\x80\0\0")));
        self.check(&["entries_pkey"], 2, commit(backend, entries)).await.unwrap();
    }

    async fn reads(&self) {
        self.check(&["instances_by_lane"], 3, self.backend.lanes()).await.unwrap();
        self.check(&["instances_by_holder"], 3, self.backend.holders()).await.unwrap();
        self.check(&["entries_pkey"], 1, self.store.query().catalogue()).await.unwrap();
        self.check(&["intake_waiting"], 10, self.backend.list_intake(10, &[0])).await.unwrap();
        let missing = self.check(&["instances_by_id"], 0, self.store.query().describe("nobody".into())).await;
        assert!(matches!(missing, Err(StoreError::NotFound(_))));
    }

    async fn lists(&self) {
        let any = Filter::default;
        let statuses = |statuses: &[Status]| any().status(statuses.to_vec());
        let equal = |name, value| AttributeFilter::new(name, Comparison::Equal, value);
        let above = |name, value| AttributeFilter::new(name, Comparison::Greater, value);
        let by_value = ["attributes_by_value", "instances_pkey"];
        let by_value_and_key = ["attributes_by_value", "attributes_pkey", "instances_pkey"];
        let cases: [(Filter, &[&str], u64); 11] = [
            (any(), &["instances_pkey"], FEW),
            (any().ids(["order-2000", "order-9"]), &["instances_by_id"], FEW),
            (any().parent("order-400"), &["instances_by_parent"], FEW),
            (any().workflow("refund"), &["instances_by_workflow"], FEW),
            (statuses(&[Status::Suspended]), &["instances_by_status"], FEW),
            (statuses(&[Status::Suspended, Status::Failed]), &["instances_by_status"], FEW),
            (statuses(&[Status::Suspended]).workflow("order"), &["instances_by_status"], FEW),
            (any().attribute(equal("customer", "c400")), &by_value, FEW),
            (any().attribute(above("customer", "c9997")), &by_value, FEW),
            (any().attribute(equal("customer", "c400")).attribute(equal("region", "r1")), &by_value_and_key, FEW),
            (any().attribute(above("region", "r0")), &by_value_and_key, PROBE + FEW),
        ];
        for (filter, indexes, most_rows) in cases {
            let page = self.check(indexes, most_rows, self.store.query().list(&filter, None, 10)).await.unwrap();
            assert!(!self.is_checking || !page.instances.is_empty(), "nothing matches {filter:?}");
        }
        let suspended = statuses(&[Status::Suspended]);
        self.check(&["instances_by_status"], FEW, self.store.query().count(&suspended, &[])).await.unwrap();
    }

    /// It comes last, because a handle with an owner also reads in the background.
    async fn freeing_an_owners_locks(&self) {
        let owner = self.store.instances().register(Registration::new(Vec::new(), |_| {})).await.unwrap();
        let before = self.server.log().len();
        self.store.instances().retire(owner.id(), Departure::Orderly).await.unwrap();
        let (log, mut reading) = (self.server.log().split_off(before), Reading::default());
        let by_holder = plans(&log).filter(|explained| explained["Query Text"].to_string().contains("i.holder IN"));
        by_holder.for_each(|explained| reading.add(&explained["Plan"]));
        assert_eq!(Vec::from_iter(reading.indexes), ["instances_by_holder"]);
    }

    async fn run_all(&self) {
        self.writes().await;
        self.reads().await;
        self.lists().await;
    }

    async fn check_all(mut self) {
        self.is_checking = true;
        self.run_all().await;
        self.freeing_an_owners_locks().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn each_query_uses_its_index_with_fresh_statistics() {
    let bench = Bench::new().await;
    bench.server.place.run(FILL).await;
    bench.server.place.run(ANALYZE).await;
    bench.check_all().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn each_query_uses_its_index_with_statistics_and_plans_from_empty_tables() {
    let bench = Bench::new().await;
    bench.server.place.run(ANALYZE).await;
    bench.run_all().await;
    bench.server.place.run(FILL).await;
    bench.check_all().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn each_query_uses_its_index_with_statistics_and_plans_from_a_few_rows() {
    let bench = Bench::new().await;
    bench.server.place.run(&FILL.replace("1001, 51000", "901, 920")).await;
    bench.server.place.run(ANALYZE).await;
    bench.run_all().await;
    bench.server.place.run(FILL).await;
    bench.check_all().await;
}
