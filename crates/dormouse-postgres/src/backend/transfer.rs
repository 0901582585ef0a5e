//! Sealing a store, and reading and writing its tables for a copy.

use dormouse_store::backend::{AttributeRow, Changes, IntakeRow, Key, Seal, StoredIntake, Transfer};
use dormouse_store::{Result, StoreError, async_trait};

use super::PostgresBackend;
use crate::decode::{self, get};
use crate::migration::{SCHEMA_VERSION, explain_write_error};
use crate::parameters::{Arguments, Statement};
use crate::readers::PATIENCE;
use crate::statements::{DEFAULT_LOCK_TIMEOUT, FailureMode};

impl PostgresBackend {
    fn replacement<'a>(&self, old: Option<&'a Seal>, new: Option<&'a Seal>) -> Statement<'a> {
        let bind = |call: &mut Arguments<'a>| {
            call.bind_text(old.map(|seal| seal.mark.as_str()))
                .bind_text(new.map(|seal| seal.mark.as_str()))
                .bind_text(new.map(|seal| seal.notice.as_str()));
        };
        let prefix = format!("SELECT {}.update_seal(", self.location.schema);
        Statement::with_arguments(prefix, bind, &format!(",{SCHEMA_VERSION})"))
    }

    /// Runs statements that begin with a [replacement](Self::replacement), and says whether its old seal was right.
    async fn under_seal(&self, statements: Vec<Statement<'_>>) -> Result<bool> {
        match self.readers.run_once(statements, self.location.reply_timeout * PATIENCE).await {
            Ok(()) => Ok(true),
            Err(StoreError::Sealed(_)) => Ok(false),
            Err(error) => Err(explain_write_error(error, self.opened_version)),
        }
    }

    fn build_intake_insert<'a>(&self, intake: &'a [StoredIntake]) -> Statement<'a> {
        let columns = IntakeRow::COLUMNS.join(", ") + ", error";
        let values = columns.replace("version", "version::bigint");
        let bind = |arrays: &mut Arguments<'a>| {
            for index in 0..IntakeRow::COLUMNS.len() {
                arrays.bind_texts(intake, |(row, _)| row.texts()[index]);
            }
            arrays.bind_texts(intake, |(_, error)| error.as_deref());
        };
        let prefix = format!("INSERT INTO {}.intake ({columns}) SELECT {values} FROM unnest(", self.location.schema);
        Statement::with_arguments(prefix, bind, &format!(") AS copied ({columns})"))
    }
}

#[async_trait]
impl Transfer for PostgresBackend {
    fn location(&self) -> String {
        self.location.to_string()
    }

    async fn seal(&self) -> Result<Option<Seal>> {
        let query = Statement::new_query(self.location.schema.sql(include_str!("../../sql/seal.sql")));
        Ok(self.read(query, |row| Ok(Seal { mark: get(row, 0)?, notice: get(row, 1)? })).await?.pop())
    }

    async fn replace_seal(&self, old: Option<&Seal>, new: Option<&Seal>) -> Result<bool> {
        self.under_seal(vec![self.replacement(old, new)]).await
    }

    async fn attributes(&self, after: Option<&AttributeRow>, limit: usize) -> Result<Vec<AttributeRow>> {
        let (name, key) = after.map_or(("", i64::MIN), |after| (after.name.as_str(), after.key.0));
        let query = self.statements.call("name, key, value", "scan_attributes", |call| {
            call.bind_text(name).bind_integer(key).bind_limit(limit);
        });
        self.read(query, |row| {
            Ok(AttributeRow {
                name: get::<&str>(row, 0)?.into(),
                key: Key(get(row, 1)?),
                value: decode::bytes(row, 2)?,
            })
        })
        .await
    }

    async fn intake(&self, after: Option<i64>, limit: usize, bytes: usize) -> Result<Vec<StoredIntake>> {
        let fields = IntakeRow::COLUMNS.map(|column| format!("{column}::text")).join(", ");
        let query = self.statements.call(&format!("number, {fields}, error"), "scan_intake", |call| {
            call.bind_integer(after.unwrap_or(i64::MIN)).bind_limit(limit).bind_limit(bytes);
        });
        self.read(query, |row| Ok((decode::intake(row)?, get(row, 1 + IntakeRow::COLUMNS.len())?))).await
    }

    async fn write_sealed(&self, seal: &Seal, changes: Changes, intake: Vec<StoredIntake>) -> Result<bool> {
        // The seal is lifted only inside this transaction. It keeps its mark, so that no table need be locked.
        let lift_seal = format!("UPDATE {}.dormouse_schema SET seal_message = NULL", self.location.schema);
        self.under_seal(vec![
            self.replacement(Some(seal), Some(seal)),
            Statement::new_command(lift_seal),
            self.statements.write(&changes, DEFAULT_LOCK_TIMEOUT, FailureMode::Raise),
            self.build_intake_insert(&intake),
            self.replacement(Some(seal), Some(seal)),
        ])
        .await
    }
}
