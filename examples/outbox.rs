//! An outbox: emails that are written if, and only if, the workflow's progress is.
//!
//! `cargo run --example outbox` signs two users up. Each sign-up starts inside the transaction that adds its user.

use dormouse::sqlite::rusqlite::Connection;
use dormouse::{Batch, Ctx, Error, Host, InstanceId, Participant, Result, Sql, Workflow, millis, secs};
use tokio::sync::mpsc;

const SIGN_UP: Workflow<String, ()> = Workflow::new("sign-up");
const EMAILS: Batch<String> = Batch::new("emails");
const USERS: [&str; 2] = ["ada", "grace"];

async fn sign_up(ctx: Ctx<()>, user: String) -> Result<()> {
    ctx.enqueue(EMAILS, format!("welcome, {user}"));
    ctx.sleep(millis(100)).await?;
    ctx.enqueue(EMAILS, format!("how is it going, {user}?"));
    Ok(())
}

struct Outbox {
    relay: mpsc::Sender<()>,
}

impl Participant for Outbox {
    type Item = String;

    fn write(&self, _: &InstanceId, emails: Vec<String>) -> Sql<()> {
        Sql::sqlite(move |tx| {
            for email in &emails {
                tx.execute("INSERT INTO outbox (email) VALUES (?1)", [email])?;
            }
            Ok(())
        })
    }

    fn completed(&self, _: &InstanceId, _: Vec<String>, result: Result<(), &Error>) {
        if result.is_ok() {
            // If the channel is full, the relay is about to look anyway.
            let _ = self.relay.try_send(());
        }
    }
}

/// Sends what is in the outbox, and says how much that was. A crash here sends an email again, and never loses one.
fn relay(db: &Connection) -> anyhow::Result<usize> {
    let mut select = db.prepare("SELECT id, email FROM outbox ORDER BY id")?;
    let emails: Vec<(i64, String)> = select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (id, email) in &emails {
        println!("sent: {email}");
        db.execute("DELETE FROM outbox WHERE id = ?1", [id])?;
    }
    Ok(emails.len())
}

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("app.db").display().to_string();
    let (store, mut db) = (dormouse::open(&path).await?, Connection::open(&path)?);
    db.execute_batch("CREATE TABLE users (name TEXT); CREATE TABLE outbox (id INTEGER PRIMARY KEY, email TEXT)")?;
    let (wake, mut woken) = mpsc::channel(1);
    let host = Host::builder(&store, ())
        .register(SIGN_UP, sign_up)
        .participant(EMAILS, Outbox { relay: wake })
        .start()
        .await?;

    for user in USERS {
        let mut tx = db.transaction()?;
        tx.execute("INSERT INTO users (name) VALUES (?1)", [user])?;
        host.client().start(SIGN_UP, user, user.into()).start_in(&mut tx)?;
        tx.commit()?;
    }
    let mut sent = 0;
    while sent < 2 * USERS.len() {
        woken.recv().await;
        sent += relay(&db)?;
    }
    host.shutdown(secs(5)).await;
    Ok(())
}
