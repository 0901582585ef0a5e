//! A server that only one test uses, so that it can be crashed or configured.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::place::{PGBOUNCER, POSTGRES, Place};

pub(crate) struct Server {
    folder: TempDir,
    pub(crate) place: Place,
}

impl Server {
    pub(crate) fn start() -> Self {
        let folder = TempDir::new().unwrap();
        Self { place: parse_url(&script("start", &folder), POSTGRES), folder }
    }

    /// Starts a streaming standby of this server. Its `place` has the same schema.
    pub(crate) fn start_standby(&self) -> Self {
        let directory = TempDir::new().unwrap();
        let variables = run_script("standby", &[directory.path(), self.folder.path()]);
        Self {
            place: Place { schema: self.place.schema.clone(), ..parse_url(&variables, POSTGRES) },
            folder: directory,
        }
    }

    pub(crate) fn promote(&self) {
        script("promote", &self.folder);
    }

    /// Restarts this server's PgBouncer in front of `target`, and returns the way through it.
    pub(crate) fn redirect_pgbouncer(&self, target: &Place) -> Place {
        // The script points PgBouncer at the port in this file, and starts no PostgreSQL while one runs.
        let port_file = self.file("postgres.port");
        script("stop", &self.folder);
        script("restart", &self.folder);
        let own_port = std::fs::read(&port_file).unwrap();
        std::fs::write(&port_file, target.server.port().unwrap().to_string()).unwrap();
        let variables = script("start", &self.folder);
        std::fs::write(&port_file, own_port).unwrap();
        Place { schema: self.place.schema.clone(), ..parse_url(&variables, PGBOUNCER) }
    }

    pub(crate) fn connect_as_superuser(&self) -> Place {
        self.place.with("user", "postgres")
    }

    /// Starts one with more lines in its configuration.
    pub(crate) fn with(settings: &str) -> Self {
        let server = Self::start();
        let mut file = std::fs::File::options().append(true).open(server.file("data/postgresql.conf")).unwrap();
        writeln!(file, "{settings}").unwrap();
        server.restart();
        server
    }

    pub(crate) fn crash(&self) {
        script("crash", &self.folder);
    }

    pub(crate) fn restart(&self) {
        script("restart", &self.folder);
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.file("postgres.log")).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        script("stop", &self.folder);
    }
}

fn parse_url(variables: &str, name: &str) -> Place {
    Place::at(variables.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap())
}

fn script(action: &str, folder: &TempDir) -> String {
    run_script(action, &[folder.path()])
}

fn run_script(action: &str, directories: &[&Path]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres");
    let output = Command::new(script).arg(action).args(directories).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
