//! The conformance kit on the memory backend, with its wake-up hints and without.

use std::process::ExitCode;

use dormouse_store::backend::{Backend, Column, Entry, Row, Scan, Selection, Transaction, Value};
use dormouse_store::conformance::{Fixture, Suite};
use dormouse_store::{Clock, MemoryBackend, OwnerId, Result, Store, StoreOptions, Timestamp, async_trait};

struct Memory {
    hints: bool,
}

#[async_trait]
impl Fixture for Memory {
    type Place = MemoryBackend;

    async fn create(&self) -> Result<MemoryBackend> {
        Ok(MemoryBackend::new())
    }

    async fn open(&self, place: &MemoryBackend, options: StoreOptions) -> Result<Store> {
        match self.hints {
            true => Store::on_backend(place.clone(), options),
            false => Store::on_backend(Deaf(place.clone()), options),
        }
    }
}

/// A backend with only the required methods, so that no hint ever arrives and polling alone must be correct.
struct Deaf(MemoryBackend);

#[async_trait]
impl Backend for Deaf {
    fn clock(&self) -> Clock {
        self.0.clock()
    }

    async fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        self.0.begin().await
    }

    async fn select(&self, selection: &Selection) -> Result<Vec<Row>> {
        self.0.select(selection).await
    }

    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>> {
        self.0.count(selection, group_by).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.0.scan(scan).await
    }

    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>> {
        self.0.lanes().await
    }

    async fn holders(&self) -> Result<Vec<OwnerId>> {
        self.0.holders().await
    }
}

fn main() -> ExitCode {
    Suite::new().conformance("", Memory { hints: true }).conformance("without_hints::", Memory { hints: false }).run()
}
