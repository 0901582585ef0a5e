//! Checks that each query uses the index that was made for it. A wrong plan gives right answers, slowly.

use std::sync::Arc;

use dormouse_store::backend::{Backend, Column, Entry, Row, Scan, Selection, Transaction, Value, sql};
use dormouse_store::{
    Clock, Departure, Field, Filter, MemoryBackend, OwnerId, Result, Status, Store, StoreOptions, Timestamp,
    async_trait,
};
use parking_lot::Mutex;
use rusqlite::{Connection, params_from_iter};

use crate::location::Location;
use crate::queries::{Queries, bind};
use crate::schema;

/// An empty store. With no statistics, SQLite plans for it as it does for a full one.
struct Planner {
    connection: Connection,
    queries: Arc<Queries>,
    _folder: tempfile::TempDir,
}

impl Planner {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let location = Location::parse(folder.path().join("store.db").to_str().unwrap()).unwrap();
        let mut connection = crate::connection::connect(&location, true).unwrap();
        schema::prepare(&mut connection, &location, &StoreOptions::default()).unwrap();
        Self { connection, queries: Queries::new(&location).into(), _folder: folder }
    }

    /// The steps of the plan that read a table or sort, in short.
    fn plan(&self, sql: &str, values: Vec<Value>) -> String {
        let mut explain = self.connection.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
        let padded = values.into_iter().chain(std::iter::repeat(Value::Null)).take(explain.parameter_count());
        let steps = explain.query_map(params_from_iter(padded.map(bind)), |step| step.get::<_, String>(3)).unwrap();
        let short = |step: String| match Vec::from_iter(step.split(' '))[..] {
            ["USE", "TEMP", ..] => Some("sort".to_owned()),
            ["SCAN" | "SEARCH", "i" | "a" | "p", ..] => Some(Self::how(&step)),
            ["SCAN" | "SEARCH", table, ..] if table.starts_with("dormouse_") => Some(Self::how(&step)),
            _ => None,
        };
        Vec::from_iter(steps.map(Result::unwrap).filter_map(short)).join(", ")
    }

    fn how(step: &str) -> String {
        let index = step.split(' ').find_map(|word| word.split_once("_by_")).map_or("key", |(_, index)| index);
        match step.split_once(" (") {
            Some((_, terms)) if step.starts_with("SEARCH") => format!("{index}({terms}").replace('?', ""),
            _ => format!("all of {index}"),
        }
    }

    /// The plan of the last statement that `ask` leads to. With `crowded`, every attribute seems to match many rows.
    async fn plan_of<T>(&self, crowded: bool, ask: impl AsyncFnOnce(&Store) -> Result<T>) -> String {
        let statements = Arc::default();
        let recorder = Recorder {
            rest: MemoryBackend::new(),
            queries: self.queries.clone(),
            crowded,
            statements: Arc::clone(&statements),
        };
        ask(&Store::on_backend(recorder, StoreOptions::default()).unwrap()).await.unwrap();
        let last = statements.lock().pop().unwrap();
        self.plan(&last.sql, last.values)
    }
}

/// Notes the SQL for what the store asks.
struct Recorder {
    rest: MemoryBackend,
    queries: Arc<Queries>,
    crowded: bool,
    statements: Arc<Mutex<Vec<sql::Statement>>>,
}

#[async_trait]
impl Backend for Recorder {
    fn clock(&self) -> Clock {
        self.rest.clock()
    }

    async fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        self.rest.begin().await
    }

    async fn select(&self, selection: &Selection) -> Result<Vec<Row>> {
        self.statements.lock().push(sql::select(&*self.queries, selection));
        Ok(Vec::new())
    }

    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>> {
        self.statements.lock().push(sql::count(&*self.queries, selection, group_by));
        Ok(Vec::from_iter(selection.limit.filter(|_| self.crowded).map(|limit| (Vec::new(), limit as u64))))
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.rest.scan(scan).await
    }

    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>> {
        self.rest.lanes().await
    }

    async fn holders(&self) -> Result<Vec<OwnerId>> {
        self.rest.holders().await
    }
}

fn all() -> Filter {
    Filter::default()
}

fn having(condition: &str) -> Filter {
    all().attribute(condition.parse().unwrap())
}

#[test]
fn each_named_query_goes_straight_to_its_rows() {
    let planner = Planner::new();
    let queries = &planner.queries;
    for (sql, expected) in [
        (&queries.row_by_key, "key(rowid=)"),
        (&queries.row_by_id, "id(id=)"),
        (&queries.due_rows, "lane(lane= AND wake_at<)"),
        (&queries.update_row, "key(rowid=)"),
        (&queries.move_row, "key(rowid=)"),
        (&queries.delete_row, "key(rowid=)"),
        (&queries.delete_attribute, "key(name= AND key=)"),
        (&queries.entry_by_key, "key(key=)"),
        (&queries.scan_entries, "key(key> AND key<)"),
        (&queries.delete_entries, "key(key> AND key<)"),
        (&queries.lanes, "lane(lane>), lane(lane>), lane(lane=)"),
        (&queries.holders, "holder(holder>), holder(holder>)"),
    ] {
        assert_eq!(planner.plan(sql, Vec::new()), expected, "{sql}");
    }
}

#[tokio::test]
async fn a_later_page_starts_at_its_cursor_in_the_right_index() {
    let planner = Planner::new();
    let (time, cursor) = (Timestamp::default(), Some("0f".parse().unwrap()));
    let busy = || all().workflow("order").created_after(time).site("no");
    for (filter, crowded, expected) in [
        (all(), false, "key(rowid<)"),
        (all().created_after(time), false, "key(rowid> AND rowid<)"),
        (all().site("main").updated_after(time), false, "key(rowid<)"),
        (all().error("no"), false, &["status(status= AND rowid<), all of key, sort"; 4].join(", ")),
        (all().step("charge").status([Status::Succeeded, Status::Failed]), false, "status(status= AND rowid<)"),
        (busy(), false, "workflow(workflow= AND rowid> AND rowid<)"),
        (busy().status([Status::Succeeded]), false, "workflow(workflow= AND rowid> AND rowid<)"),
        (busy().status([Status::Suspended]), false, "status(status= AND rowid> AND rowid<)"),
        // Each status gives one page, and only those pages are sorted.
        (
            all().status([Status::Idle, Status::Failed]),
            false,
            &["status(status= AND rowid<), all of key, sort"; 2].join(", "),
        ),
        (busy().parent("a").status([Status::Idle]), false, "parent(parent= AND rowid> AND rowid<)"),
        (busy().ids(["a"]), false, "id(id=)"),
        (busy().ids((0..1000).map(|n| n.to_string())), false, "id(id= AND rowid> AND rowid<), sort"),
        (having("n=1").workflow("order"), true, "value(name= AND value= AND key<), key(rowid=)"),
        (having("n>1").created_after(time), false, "value(name= AND value> AND value<), key(rowid=), sort"),
        (having("n>1").workflow("order"), true, "key(name= AND key<), key(rowid=)"),
        (having("n>1").status([Status::Suspended]), true, "status(status= AND rowid<), key(name= AND key=)"),
        (
            having("n=1").attribute("m=2".parse().unwrap()),
            false,
            "value(name= AND value= AND key<), key(name= AND key=), key(rowid=)",
        ),
    ] {
        let plan = planner.plan_of(crowded, async |store| store.query().list(&filter, cursor, 50).await).await;
        assert_eq!(plan, expected, "{filter:?}");
    }
}

#[tokio::test]
async fn a_count_reads_only_the_rows_of_its_index() {
    let planner = Planner::new();
    let stuck = || all().status([Status::Suspended]);
    for (filter, group_by, expected) in [
        (all(), &[Field::Status][..], "all of status"),
        (all(), &[Field::Workflow], "all of workflow"),
        (stuck(), &[], "status(status=)"),
        (stuck(), &[Field::Step, Field::Error], "status(status=), sort"),
        (all().status([Status::Idle, Status::Failed]), &[Field::Workflow], "status(status=), sort"),
        (all().workflow("order"), &[Field::Status], "workflow(workflow=), sort"),
        (all().created_after(Timestamp::default()), &[Field::Status], "key(rowid>), sort"),
        (all().ids((0..1000).map(|n| n.to_string())), &[Field::Status], "id(id=), sort"),
        (having("n>1"), &[], "value(name= AND value> AND value<)"),
        (having("n=1"), &[Field::Status], "value(name= AND value=), key(rowid=), sort"),
    ] {
        let plan = planner.plan_of(false, async |store| store.query().count(&filter, group_by).await).await;
        assert_eq!(plan, expected, "{filter:?} by {group_by:?}");
    }
}

#[tokio::test]
async fn an_owners_locks_are_found_by_their_holder() {
    let retire = async |store: &Store| store.instances().retire(OwnerId(1), Departure::Died).await;
    assert_eq!(Planner::new().plan_of(false, retire).await, "holder(holder=), sort");
}
