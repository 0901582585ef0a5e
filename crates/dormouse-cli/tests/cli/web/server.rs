//! A running `dormouse serve`, and requests to it.

use std::path::Path;
use std::process::Stdio;

use dormouse::millis;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Child;

use crate::run::{DEADLINE, Run, assert_has};
use crate::shop::Shop;

pub(super) const TOKEN: &str = "a-token-that-allows-everything";
pub(super) const READ_TOKEN: &str = "a-token-that-only-reads";

/// Asks until there is an answer.
pub(super) async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let mut turns = tokio::time::interval(millis(20));
    let answer = async {
        loop {
            turns.tick().await;
            if let Some(answer) = ask().await {
                return answer;
            }
        }
    };
    tokio::time::timeout(DEADLINE, answer).await.unwrap_or_else(|_| panic!("it never came about that {what}"))
}

pub(super) struct Server {
    pub(super) process: Child,
    pub(super) http: Http,
    folder: TempDir,
}

impl std::ops::Deref for Server {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.http
    }
}

/// The command, in `folder`, with no token from the test's environment.
pub(super) fn serve(shop: &Shop, folder: &Path, words: &str) -> Run {
    let mut run = shop.run(&format!("serve {words}"));
    run.command.current_dir(folder).env_remove("DORMOUSE_TOKEN").env_remove("DORMOUSE_READ_TOKEN");
    run
}

impl Server {
    pub(super) async fn start(shop: &Shop) -> Self {
        let mut run = serve(shop, &std::env::temp_dir(), "--listen 127.0.0.1:0 --allow-host ops.test");
        run.command.env("DORMOUSE_TOKEN", TOKEN).env("DORMOUSE_READ_TOKEN", READ_TOKEN);
        Self::run(run).await
    }

    pub(super) async fn run(mut run: Run) -> Self {
        let folder = tempfile::tempdir().unwrap();
        run.command.stderr(Stdio::from(std::fs::File::create(folder.path().join("log")).unwrap()));
        let mut server = Self { process: run.spawn(), http: Http::at(""), folder };
        let log = eventually("it serves", async || {
            assert_eq!(server.process.try_wait().unwrap(), None, "{}", server.log());
            Some(server.log()).filter(|log| log.contains("serving"))
        });
        let url = log.await.split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_owned();
        server.http.url = url;
        server
    }

    pub(super) fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

pub(super) struct Http {
    pub(super) url: String,
    client: reqwest::Client,
}

impl Http {
    pub(super) fn at(url: &str) -> Self {
        // Another test may have done it.
        #[expect(deprecated, reason = "the client insists on a provider, though it speaks no TLS here")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(DEADLINE);
        Self { url: url.into(), client: client.build().unwrap() }
    }

    /// A request such as `GET /health`, with no token.
    pub(super) fn bare(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        self.client.request(method.parse::<Method>().unwrap(), format!("{}{path}", self.url))
    }

    /// A request such as `GET /instances`, under the API's path and with the token.
    pub(super) fn api(&self, line: &str) -> RequestBuilder {
        self.bare(&line.replacen(' ', " /api/v1", 1)).bearer_auth(TOKEN)
    }

    pub(super) async fn get(&self, path: &str) -> Value {
        self.api(&format!("GET {path}")).gives(200).await.json()
    }

    pub(super) async fn page(&self, path: &str) -> String {
        self.bare(&format!("GET {path}")).bearer_auth(TOKEN).gives(200).await.text
    }

    /// The `Cookie` header of a browser that has logged in.
    pub(super) async fn cookie(&self, token: &str) -> String {
        let answer = self.bare("POST /login").body(format!("token={token}")).gives(303).await;
        answer.header("set-cookie").split(';').next().unwrap().into()
    }
}

pub(super) struct Answer {
    pub(super) headers: HeaderMap,
    pub(super) text: String,
}

impl Answer {
    pub(super) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub(super) fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {:?}", self.headers)).to_str().unwrap()
    }
}

pub(super) trait Ask: Sized {
    fn with(self, body: Value) -> Self;

    async fn gives(self, status: u16) -> Answer;

    /// Checks that the answer is a problem with these words in it, and returns the problem.
    async fn refuses(self, status: u16, words: &str) -> Value {
        let answer = self.gives(status).await;
        assert_eq!(answer.header("content-type"), "application/problem+json");
        let problem = answer.json();
        assert_eq!(problem["status"], status);
        assert_has(problem["detail"].as_str().unwrap(), words);
        problem
    }
}

impl Ask for RequestBuilder {
    fn with(self, body: Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    async fn gives(self, status: u16) -> Answer {
        let (client, request) = self.build_split();
        let request = request.unwrap();
        let line = format!("{} {}", request.method(), request.url());
        let response = client.execute(request).await.unwrap();
        let (got, headers, text) = (response.status(), response.headers().clone(), response.text().await.unwrap());
        assert_eq!(got, status, "{line}: {}", dormouse::store::excerpt(&text, 1000));
        Answer { headers, text }
    }
}
