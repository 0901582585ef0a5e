//! Reading a store's tables a page at a time, whatever they hold.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;

use super::Side;
use crate::backend::{
    Access, AttributeRow, Changes, Column, Condition, Entry, IntakeRow, Row, Scan, Selection, StoredIntake, column_text,
};
use crate::rules::keys;
use crate::{Result, format};

const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;

/// Some consecutive rows of one table.
pub(super) enum Page {
    Instances(Vec<Row>),
    Attributes(Vec<AttributeRow>),
    Entries(Vec<Entry>),
    Intake(Vec<StoredIntake>),
}

/// Where a reading of all four tables has got to.
#[derive(Clone)]
pub(super) enum Place {
    Instances { below: i64 },
    Attributes { after: Option<AttributeRow> },
    Entries { from: Bytes },
    Intake { after: Option<i64> },
}

impl Place {
    pub(super) const START: Self = Self::Instances { below: i64::MAX };

    /// Reads the next page, and moves past it. `None` at the end of the last table.
    pub(super) async fn read(&mut self, store: &Side<'_>) -> Result<Option<Page>> {
        loop {
            *self = match self {
                Self::Instances { below } => {
                    let conditions = vec![Condition::Below(Column::Key, *below)];
                    let access = Access::Column(Column::Key);
                    let next = Selection { conditions, attributes: Vec::new(), access, limit: Some(PAGE_ROWS) };
                    let rows = store.backend.select(&next).await?;
                    if let Some(last) = rows.last() {
                        *below = last.key.0;
                        return Ok(Some(Page::Instances(rows)));
                    }
                    Self::Attributes { after: None }
                }
                Self::Attributes { after } => {
                    let rows = store.transfer.attributes(after.as_ref(), PAGE_ROWS).await?;
                    if let Some(last) = rows.last() {
                        *after = Some(last.clone());
                        return Ok(Some(Page::Attributes(rows)));
                    }
                    Self::Entries { from: keys::everything().start }
                }
                Self::Entries { from } => {
                    let range = from.clone()..keys::everything().end;
                    let rows = store.backend.scan(&Scan { range, entries: PAGE_ROWS, bytes: PAGE_BYTES }).await?;
                    if let Some(last) = rows.last() {
                        *from = keys::after(&last.key);
                        return Ok(Some(Page::Entries(rows)));
                    }
                    Self::Intake { after: None }
                }
                Self::Intake { after } => {
                    let rows = store.transfer.intake(*after, PAGE_ROWS, PAGE_BYTES).await?;
                    let Some((last, _)) = rows.last() else { return Ok(None) };
                    *after = Some(last.number);
                    return Ok(Some(Page::Intake(rows.into_iter().map(portable).collect())));
                }
            }
        }
    }
}

/// SQLite lets an application put anything in any column. A row that other databases could not hold would have been
/// refused, so it is copied as refused, with what can be shown of it.
fn portable((mut row, mut error): StoredIntake) -> StoredIntake {
    for (field, column) in row.fields.iter_mut().zip(IntakeRow::COLUMNS) {
        let Some(bytes) = field else { continue };
        let text = column_text(&String::from_utf8_lossy(bytes));
        let (text, kind) = match column {
            "version" => (text.parse().ok().map(|version: i64| version.to_string()), "a whole number"),
            _ => (Some(text), "UTF-8 text without NUL"),
        };
        if text.as_ref().is_none_or(|text| text.as_bytes() != bytes) {
            error.get_or_insert_with(|| format!("column `{column}`: it is not {kind}"));
            *field = text.map(Bytes::from);
        }
    }
    (row, error.map(|error| column_text(&error)))
}

impl Page {
    pub(super) fn into_inserts(self) -> (Changes, Vec<StoredIntake>) {
        let mut changes = Changes::default();
        match self {
            Self::Instances(mut rows) => {
                rows.sort_unstable_by(|a, b| a.id.cmp(&b.id));
                changes.insert_rows = rows;
            }
            Self::Attributes(rows) => changes.insert_attributes = rows,
            Self::Entries(rows) => changes.insert_entries = rows,
            Self::Intake(rows) => return (changes, rows),
        }
        (changes, Vec::new())
    }

    pub(super) fn into_deletes(self) -> Changes {
        let mut changes = Changes::default();
        match self {
            Self::Instances(rows) => changes.delete_rows.extend(rows.iter().map(|row| row.key)),
            Self::Attributes(rows) => changes.delete_attributes = rows,
            Self::Entries(rows) => {
                changes.delete_entries.extend(rows.into_iter().map(|row| row.key.clone()..keys::after(&row.key)));
            }
            Self::Intake(rows) => changes.take_intake.extend(rows.iter().map(|(row, _)| row.number)),
        }
        changes
    }
}

/// How many rows of each table a copy has got through.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// Instances.
    pub instances: u64,
    /// Their attributes.
    pub attributes: u64,
    /// All else: history, inboxes, open handlers, queues and so on.
    pub entries: u64,
    /// Rows of the intake table, whether they wait or were refused.
    pub intake: u64,
}

impl Copied {
    /// The rows of all four tables.
    pub fn rows(&self) -> u64 {
        self.instances + self.attributes + self.entries + self.intake
    }
}

/// Stands for everything that has been read, however it was cut into pages.
#[derive(Default)]
pub(super) struct Digest {
    pub(super) counts: Copied,
    hasher: DefaultHasher,
}

impl Digest {
    pub(super) fn add(&mut self, page: &Page) {
        fn each<'a, T, H: Hash>(hasher: &mut DefaultHasher, rows: &'a [T], contents: impl Fn(&'a T) -> H) -> u64 {
            rows.iter().for_each(|row| contents(row).hash(hasher));
            rows.len() as u64
        }
        let Self { counts, hasher } = self;
        match page {
            Page::Instances(rows) => counts.instances += each(hasher, rows, format::encode),
            Page::Attributes(rows) => counts.attributes += each(hasher, rows, |row| (&row.name, row.key, &row.value)),
            Page::Entries(rows) => counts.entries += each(hasher, rows, |row| (&row.key, &row.value)),
            // Each database numbers its own rows.
            Page::Intake(rows) => counts.intake += each(hasher, rows, |(row, error)| (&row.fields, error)),
        }
    }

    pub(super) fn matches(&self, other: &Self) -> bool {
        (self.counts, self.hasher.finish()) == (other.counts, other.hasher.finish())
    }
}
