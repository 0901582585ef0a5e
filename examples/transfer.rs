//! Transfers between accounts, as sagas. Some fail and some are cancelled, and the books still balance.
//!
//! `cargo run --example transfer [URL]` runs 1,000 of them, in a temporary file or in the SQLite file or PostgreSQL
//! database that you name. There you can kill it at any moment, and run it again.

use std::collections::HashMap;

use anyhow::ensure;
use dormouse::postgres::sqlx::{self, AssertSqlSafe, Executor, Row};
use dormouse::{Client, ClientError, Ctx, Error, Handler, Host, Result, Signal, Sql, Status, Store, Workflow};
use dormouse::{millis, secs};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

const TRANSFER: Workflow<Transfer, ()> = Workflow::new("transfer").needs_durable_store();
const OPEN_BOOKS: Workflow<(), ()> = Workflow::new("open-books");
const READ_BOOKS: Workflow<(), Books> = Workflow::new("read-books");
const REVERSE: Handler<Posting> = Handler::new("reverse");
const CLEAR: Handler<Posting> = Handler::new("clear");
const APPROVAL: Signal<()> = Signal::new("approval");

const TRANSFERS: u64 = 1000;
const ACCOUNTS: i64 = 20;
const OPENING_CENTS: i64 = 1_000_000;
/// It gets the fees.
const BANK: i64 = 0;
const FEE: i64 = 3;
const LEGS: [&str; 3] = ["debit", "credit", "fee"];
/// A larger transfer waits for an approval.
const LARGE: i64 = 4250;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Transfer {
    number: u64,
    from: i64,
    to: i64,
    cents: i64,
    is_suspicious: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Posting {
    transfer: u64,
    leg: String,
    account: i64,
    cents: i64,
}

#[derive(Serialize, Deserialize)]
struct Books {
    balances: Vec<String>,
    /// Each line is a transfer's number and an entry.
    journal: Vec<String>,
}

/// The saga. It has no code to undo anything: each leg names its handlers, and the engine runs them.
async fn transfer(ctx: Ctx<()>, transfer: Transfer) -> Result<()> {
    for posting in transfer.postings() {
        ctx.transaction(posting.leg.clone(), post("post", &posting, posting.cents, posting.clone()))
            .compensate(REVERSE)
            .confirm(CLEAR)
            .await?;
    }
    let screen =
        move |_| async move { if transfer.is_suspicious { Err(Error::permanent("declined")) } else { Ok(()) } };
    ctx.step("screen", screen).await?;
    if transfer.cents > LARGE {
        ctx.signal(APPROVAL).await?;
    }
    Ok(())
}

impl Transfer {
    /// The same in every run.
    fn numbered(number: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(number);
        let (from, to) = (random.i64(1..ACCOUNTS), random.i64(1..ACCOUNTS));
        Self { number, from, to, cents: random.i64(1..5000), is_suspicious: random.u8(..4) == 0 }
    }

    fn postings(self) -> impl Iterator<Item = Posting> {
        let changes = [(self.from, -self.cents - FEE), (self.to, self.cents), (BANK, FEE)];
        let posting = move |(leg, (account, cents)): (&str, _)| Posting {
            transfer: self.number,
            leg: leg.into(),
            account,
            cents,
        };
        LEGS.into_iter().zip(changes).map(posting)
    }
}

/// Changes a balance, says so in the journal, and gives `result`.
fn post<T: dormouse::Data + Clone + Sync>(verb: &str, posting: &Posting, cents: i64, result: T) -> Sql<T> {
    let Posting { transfer, leg, account, .. } = posting;
    let sql = format!(
        "UPDATE accounts SET cents = cents + {cents} WHERE id = {account};
         INSERT INTO journal (transfer, entry) VALUES ({transfer}, '{verb} {leg}')"
    );
    execute(sql.clone(), sql, result)
}

/// Statements for either database. All their values are this program's own; bind any that come from outside.
fn execute<T: dormouse::Data + Clone + Sync>(on_sqlite: String, on_postgres: String, result: T) -> Sql<T> {
    let copy = result.clone();
    Sql::sqlite(move |tx| Ok(tx.execute_batch(&on_sqlite).map(|()| copy.clone())?)).or(Sql::postgres(move |tx| {
        let (sql, result) = (sqlx::raw_sql(AssertSqlSafe(on_postgres.clone())), result.clone());
        Box::pin(async move { Ok(tx.execute(sql).await.map(|_| result)?) })
    }))
}

fn column(query: &'static str) -> Sql<Vec<String>> {
    Sql::sqlite(move |tx| Ok(tx.prepare(query)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)).or(
        Sql::postgres(move |tx| {
            Box::pin(async move { Ok(tx.fetch_all(query).await?.iter().map(|row| row.get(0)).collect()) })
        }),
    )
}

async fn open_books(ctx: Ctx<()>, (): ()) -> Result<()> {
    let accounts = Vec::from_iter((0..ACCOUNTS).map(|id| format!("({id}, {OPENING_CENTS})"))).join(", ");
    let schema = |serial| {
        format!(
            "CREATE TABLE accounts (id bigint PRIMARY KEY, cents bigint NOT NULL);
             CREATE TABLE journal (line {serial} PRIMARY KEY, transfer bigint NOT NULL, entry text NOT NULL);
             INSERT INTO accounts (id, cents) VALUES {accounts}"
        )
    };
    ctx.transaction("create", execute(schema("INTEGER"), schema("bigserial"), ())).await
}

async fn read_books(ctx: Ctx<()>, (): ()) -> Result<Books> {
    let balances = ctx.transaction("balances", column("SELECT CAST(cents AS text) FROM accounts ORDER BY id"));
    let journal = ctx.transaction("journal", column("SELECT transfer || ' ' || entry FROM journal ORDER BY line"));
    Ok(Books { balances: balances.await?, journal: journal.await? })
}

/// Starts a transfer, or finds it where an earlier run left it, and sees it to its end.
async fn see_through(client: &Client, transfer: Transfer) -> anyhow::Result<(Transfer, Status)> {
    let handle = client.start(TRANSFER, format!("transfer-{}", transfer.number), transfer).or_attach().await?;
    // Nobody approves here: an operator cancels the large ones, however far they have got.
    while transfer.cents > LARGE && client.cancel(&handle).await.is_err() {
        if handle.describe().await?.summary.status.is_completed() {
            break;
        }
        tokio::time::sleep(millis(100)).await;
    }
    let status = match handle.result().await {
        Ok(()) => Status::Succeeded,
        Err(ClientError::Failed { .. }) => Status::Failed,
        Err(ClientError::Cancelled { .. }) => Status::Cancelled,
        Err(error) => return Err(error.into()),
    };
    println!("{} {status}", handle.id());
    Ok((transfer, status))
}

/// Checks each transfer's entries and each account's balance, and gives the total.
fn audit(books: &Books, ended: &[(Transfer, Status)]) -> anyhow::Result<i64> {
    let mut journal: HashMap<u64, Vec<&str>> = HashMap::new();
    for (transfer, entry) in books.journal.iter().filter_map(|line| line.split_once(' ')) {
        journal.entry(transfer.parse()?).or_default().push(entry);
    }
    let mut expected = vec![OPENING_CENTS; ACCOUNTS as usize];
    for &(transfer, status) in ended {
        let entries = journal.remove(&transfer.number).unwrap_or_default();
        let legs = if status == Status::Cancelled { &LEGS[..LEGS.len().min(entries.len() / 2)] } else { &LEGS };
        let verb = if status == Status::Succeeded { "clear" } else { "reverse" };
        let settled = legs.iter().rev().map(|leg| format!("{verb} {leg}"));
        let right = Vec::from_iter(legs.iter().map(|leg| format!("post {leg}")).chain(settled));
        ensure!(entries == right, "transfer {} {status}, but its entries are {entries:?}", transfer.number);
        if status == Status::Succeeded {
            transfer.postings().for_each(|posting| expected[posting.account as usize] += posting.cents);
        }
    }
    let balances = books.balances.iter().map(|cents| cents.parse()).collect::<Result<Vec<i64>, _>>()?;
    ensure!(balances == expected, "the balances are {balances:?}, and should be {expected:?}");
    let total = balances.iter().sum();
    ensure!(total == ACCOUNTS * OPENING_CENTS, "the total has changed to {total} cents");
    Ok(total)
}

pub(crate) async fn run(store: &Store) -> anyhow::Result<()> {
    let host = Host::builder(store, ())
        .register(TRANSFER, transfer)
        .register(OPEN_BOOKS, open_books)
        .register(READ_BOOKS, read_books)
        .transaction_handler(REVERSE, |posting| post("reverse", &posting, -posting.cents, ()))
        .transaction_handler(CLEAR, |posting| post("clear", &posting, 0, ()))
        .lease(secs(2))
        .start()
        .await?;
    let client = host.client();
    client.start(OPEN_BOOKS, "open-books", ()).or_attach().await?.result().await?;
    let transfers = stream::iter(0..TRANSFERS).map(|number| see_through(&client, Transfer::numbered(number)));
    let ended: Vec<_> = transfers.buffer_unordered(32).try_collect().await?;
    let books = client.start(READ_BOOKS, format!("read-books-{}", store.clock().now()), ()).await?.result().await?;
    host.shutdown(secs(5)).await;

    let total = audit(&books, &ended)?;
    let count = |wanted| ended.iter().filter(|(_, status)| *status == wanted).count();
    let [succeeded, failed, cancelled] = [Status::Succeeded, Status::Failed, Status::Cancelled].map(count);
    println!("the books balance at {total} cents: {succeeded} succeeded, {failed} failed, {cancelled} cancelled");
    Ok(())
}

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let url = std::env::args().nth(1).unwrap_or_else(|| folder.path().join("bank.db").display().to_string());
    run(&dormouse::open(&url).await?).await
}
