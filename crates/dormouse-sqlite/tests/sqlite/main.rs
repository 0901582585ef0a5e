//! The conformance kit on SQLite, and what only SQLite must get right. They share one binary, to link only once, and
//! it also plays the other processes that some tests need.

/// Adds a module's tests to a suite. One that is left out is dead code, which the compiler reports.
macro_rules! tests {
    ($topic:literal: $($(#[$only:meta])* $test:ident,)*) => {
        pub(crate) fn add(mut suite: dormouse_store::conformance::Suite) -> dormouse_store::conformance::Suite {
            $($(#[$only])* {
                suite = suite.test(concat!($topic, "::", stringify!($test)), $test);
            })*
            suite
        }
    };
}

mod damage;
mod file;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod locks;
mod migration;
#[cfg(unix)]
mod moved_files;
mod opening;
mod processes;
mod roles;
#[expect(unsafe_code, reason = "it calls a C library")]
mod system_sqlite;

use std::process::ExitCode;

use dormouse_store::conformance::{Fixture, Suite};
use dormouse_store::{Body, Payload, Result, Store, StoreError, StoreOptions, async_trait};

use crate::file::File;

struct Sqlite;

#[async_trait]
impl Fixture for Sqlite {
    type Place = File;

    async fn create(&self) -> Result<File> {
        File::new().map_err(StoreError::storage)
    }

    async fn open(&self, file: &File, options: StoreOptions) -> Result<Store> {
        dormouse_sqlite::open(&file.url(), options).await
    }

    fn body(&self, statement: String) -> Option<Body> {
        Some(dormouse_sqlite::body(move |transaction| {
            transaction.execute_batch(&statement).map(|()| Payload::null()).map_err(|error| Box::new(error) as _)
        }))
    }

    async fn query(&self, file: &File, statement: String) -> Result<Vec<String>> {
        let query = || file.sql()?.prepare(&statement)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>();
        query().map_err(StoreError::storage)
    }
}

fn main() -> ExitCode {
    roles::play().unwrap_or_else(|| {
        let topics = [
            damage::add,
            #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
            locks::add,
            migration::add,
            #[cfg(unix)]
            moved_files::add,
            opening::add,
            processes::add,
        ];
        topics.iter().fold(Suite::new().conformance("", Sqlite), |suite, add| add(suite)).run()
    })
}
