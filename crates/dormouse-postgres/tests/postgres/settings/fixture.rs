//! Runs a connection attempt in a child process with its own environment, and runs the same attempt with `psql`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use dormouse_postgres::PostgresBackend;
use dormouse_store::backend::{Backend, Changes, Conclusion, Transaction};
use dormouse_store::{Payload, Result, Work, async_trait};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, Row};

use crate::server::Server;

pub(super) const PASSWORD: &str = "s3cret+pw";
const URL_VARIABLE: &str = "DORMOUSE_TEST_SETTINGS_URL";
/// Makes the child process open the store on a sqlx pool.
pub(super) const POOL_VARIABLE: &str = "DORMOUSE_TEST_SETTINGS_POOL";
const DESCRIBE_SESSION: &str = "SELECT format('user=%s port=%s tls=%s client=%s name=%s zone=%s.', user, \
    coalesce(inet_server_port()::text, 'socket'), coalesce(version, 'off'), coalesce(client_dn, 'none'), \
    current_setting('application_name'), current_setting('TimeZone')) FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
/// Each role is named after the way in which it must connect.
const HBA: &str = "
    local     all         all                scram-sha-256
    host      replication postgres           127.0.0.1/32 trust
    host      all         postgres,trusted   127.0.0.1/32 trust
    host      all         dormouse,cleartext 127.0.0.1/32 password
    host      all         md5                127.0.0.1/32 md5
    host      all         scram              127.0.0.1/32 scram-sha-256
    hostssl   all         tls_only           127.0.0.1/32 trust
    hostnossl all         plaintext_only     127.0.0.1/32 trust
    hostssl   all         certified          127.0.0.1/32 cert
";

static LIBPQ_VERSION: LazyLock<u32> = LazyLock::new(|| {
    let output = run_command(Command::new("psql").arg("--version")).expect("psql is installed");
    output.split(|character: char| !character.is_ascii_digit()).find_map(|digits| digits.parse().ok()).unwrap()
});

/// A private server, whose directory is also the home directory of the child processes.
pub(super) struct Fixture {
    pub(super) server: Server,
    pub(super) port: u16,
}

impl Fixture {
    pub(super) async fn start() -> Self {
        let server = Server::start();
        let fixture = Self { port: server.place.server.port().unwrap(), server };
        fixture.write_file("data/pg_hba.conf", HBA);
        fixture.configure("unix_socket_directories = '{home}'\nssl_ca_file = '../root.crt'");
        let roles = ["trusted", "cleartext", "scram", "tls_only", "plaintext_only", "certified"];
        let create_role = |role| format!("CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{PASSWORD}';");
        let sql = roles.map(create_role).concat() + "SET password_encryption = md5;" + &create_role("md5");
        fixture.server.connect_as_superuser().run(&sql).await;
        fixture
    }

    /// Appends lines to the server's configuration and restarts it.
    pub(super) fn configure(&self, lines: &str) {
        let current = fs::read_to_string(self.server.file("data/postgresql.conf")).unwrap();
        self.write_file("data/postgresql.conf", &format!("{current}\n{lines}\n"));
        self.server.restart();
    }

    /// Replaces `{home}`, `{port}` and `{password}`.
    pub(super) fn expand(&self, text: &str) -> String {
        let home = self.server.file("");
        let text = text.replace("{home}", home.to_str().unwrap().trim_end_matches('/'));
        text.replace("{port}", &self.port.to_string()).replace("{password}", PASSWORD)
    }

    pub(super) fn write_file(&self, name: &str, text: &str) {
        let path = self.server.file(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, self.expand(text)).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
    }

    pub(super) fn copy_file(&self, source: &str, destination: &str) {
        self.write_file(destination, &fs::read_to_string(self.server.file(source)).unwrap());
    }

    pub(super) fn run_openssl(&self, arguments: &str) {
        run_command(Command::new("openssl").args(arguments.split(' ')).current_dir(self.server.file(""))).unwrap();
    }

    /// Creates `NAME.crt` and `NAME.key`. `arguments` are further options of `openssl req`.
    pub(super) fn create_certificate(&self, name: &str, common_name: &str, arguments: &str) {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout {name}.key");
        self.run_openssl(format!("req -x509 {key} -subj /CN={common_name} -out {name}.crt {arguments}").trim_end());
    }

    /// Like `create_certificate`, signed by `root.crt` as in PostgreSQL's manual. Before OpenSSL 3.2, the result is a
    /// version 1 certificate unless there are `extensions`.
    pub(super) fn issue_certificate(&self, name: &str, common_name: &str, extensions: &str) {
        self.run_openssl(&format!("req -new -nodes -subj /CN={common_name} -keyout {name}.key -out {name}.csr"));
        self.write_file("extensions.cnf", extensions);
        let option = if extensions.is_empty() { "" } else { " -extfile extensions.cnf" };
        let issuer = "-CA root.crt -CAkey root.key -CAcreateserial";
        self.run_openssl(&format!("x509 -req -in {name}.csr {issuer} -out {name}.crt{option}"));
    }

    /// An attempt with `query` as the parameters of a URL for this server.
    pub(super) fn prepare_query(&self, query: &str) -> Attempt<'_> {
        self.prepare_url(&format!("postgres://trusted:{{password}}@localhost:{{port}}/dormouse?{query}"))
    }

    pub(super) fn prepare_url(&self, url: &str) -> Attempt<'_> {
        let attempt = Attempt { fixture: self, url: self.expand(url), variables: Vec::new(), min_libpq_version: 0 };
        // With these defaults, no attempt can reach another server or read the user's own files.
        let attempt = attempt.set_variable("HOME", "{home}").set_variable("PGSYSCONFDIR", "{home}/etc");
        attempt.set_variable("PGHOST", "127.0.0.1").set_variable("PGPORT", "{port}")
    }
}

#[must_use]
pub(super) struct Attempt<'a> {
    fixture: &'a Fixture,
    url: String,
    variables: Vec<(&'static str, String)>,
    min_libpq_version: u32,
}

impl Attempt<'_> {
    pub(super) fn set_variable(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, self.fixture.expand(value)));
        self
    }

    /// Compares with `psql` only if it has at least this major version.
    pub(super) fn require_libpq(self, min_libpq_version: u32) -> Self {
        Self { min_libpq_version, ..self }
    }

    /// For a documented difference from libpq.
    pub(super) fn skip_libpq(self) -> Self {
        self.require_libpq(u32::MAX)
    }

    /// Asserts that the store opens, and that the description of a transaction's session contains `expected`.
    #[track_caller]
    pub(super) fn assert_connects(self, expected: &str) {
        let expected = self.fixture.expand(expected);
        for result in [Some(self.run_store()), self.run_psql()].into_iter().flatten() {
            assert!(result.as_ref().is_ok_and(|session| session.contains(&expected)), "{self}: {expected}: {result:?}");
        }
    }

    #[track_caller]
    pub(super) fn assert_fails(self, expected: &str) {
        let (result, expected) = (self.run_store(), self.fixture.expand(expected));
        assert!(result.as_ref().is_err_and(|error| error.contains(&expected)), "{self}: {expected}: {result:?}");
        assert!(self.run_psql().is_none_or(|result| result.is_err()), "{self}: psql connects");
    }

    fn run_store(&self) -> Result<String, String> {
        let mut command = self.create_command(std::env::current_exe().unwrap());
        command.args(["--exact", "--ignored", "--nocapture", "settings::fixture::a_transaction_describes_its_session"]);
        let result = run_command(command.env(URL_VARIABLE, &self.url));
        let (Ok(output) | Err(output)) = &result;
        assert!(!output.contains("s3cret") && !output.contains("PRIVATE KEY"), "{self}: {output}");
        result
    }

    fn run_psql(&self) -> Option<Result<String, String>> {
        let arguments = ["--no-psqlrc", "--no-password", "--tuples-only", "--command", DESCRIBE_SESSION, &self.url];
        (*LIBPQ_VERSION >= self.min_libpq_version).then(|| run_command(self.create_command("psql").args(arguments)))
    }

    fn create_command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).envs(self.variables.clone());
        command
    }
}

impl std::fmt::Display for Attempt<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} with {:?}", self.url, self.variables)
    }
}

/// Returns the standard output and the standard error, as an error if the command fails.
fn run_command(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| error.to_string())?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

struct CommitEmptyBatch;

#[async_trait]
impl Conclusion for CommitEmptyBatch {
    async fn conclude<'t>(&self, _: Payload, transaction: Box<dyn Transaction + 't>) -> Result<()> {
        transaction.commit(Changes::default()).await
    }
}

/// Commits a transaction whose body runs `query`, and returns the text that `query` selects.
pub(super) async fn query_in_transaction(backend: &PostgresBackend, query: &'static str) -> Result<String> {
    let selected = Arc::new(Mutex::new(String::new()));
    let shared = selected.clone();
    let body = dormouse_postgres::body(move |transaction| {
        let selected = shared.clone();
        Box::pin(async move {
            let row = transaction.fetch_one(query).await.unwrap();
            *selected.lock().unwrap() = row.get(0);
            Ok(Payload::null())
        })
    });
    backend.transact(&Work::new(vec![body], Duration::from_secs(30)), Arc::new(CommitEmptyBatch)).await?.unwrap();
    Ok(selected.lock().unwrap().clone())
}

pub(super) async fn describe_session(backend: &PostgresBackend) -> Result<String> {
    query_in_transaction(backend, DESCRIBE_SESSION).await
}

/// With `URL_VARIABLE` set, this is the child process of an [`Attempt`].
#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_transaction_describes_its_session() {
    let Ok(url) = std::env::var(URL_VARIABLE) else {
        let database = crate::place::Place::new();
        assert!(describe_session(&database.backend().await).await.unwrap().contains("name=dormouse"));
        return database.destroy().await;
    };
    let opened = if std::env::var_os(POOL_VARIABLE).is_some() {
        PostgresBackend::open_pool(&PgPoolOptions::new().connect_lazy(&url).unwrap(), "dormouse", true).await
    } else {
        PostgresBackend::open(&url, true).await
    };
    let backend = opened.unwrap_or_else(|error| panic!("{error}\n{error:?}"));
    println!("{backend:?} {}", describe_session(&backend).await.unwrap());
}
