//! Drives Chromium.

use std::process::Stdio;

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::server::{Server, TOKEN, eventually};

pub(super) struct Browser {
    pub(super) client: Client,
    url: String,
    driver: Child,
    _profile: TempDir,
}

impl Browser {
    pub(super) async fn open(server: &Server) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("TMPDIR", profile.path())
            .process_group(0)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut driver = command.spawn().expect("chromedriver is missing; run scripts/test");
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port = loop {
            if let Some((_, port)) = lines.next_line().await.unwrap().unwrap().split_once("successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        // Its sandbox does not start as root. No name resolves, so a page that needed the network would fail.
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--window-size=1280,900",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let capabilities = serde_json::from_value(json!({"goog:chromeOptions": {"args": arguments}})).unwrap();
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities(capabilities)
            .connect(&format!("http://127.0.0.1:{port}"))
            .await;
        Self { client: client.unwrap(), url: server.url.clone(), driver, _profile: profile }
    }

    pub(super) async fn logged_in(server: &Server) -> Self {
        let browser = Self::open(server).await;
        browser.go(&format!("/login?token={TOKEN}")).await;
        browser
    }

    pub(super) async fn go(&self, path: &str) {
        self.client.goto(&format!("{}{path}", self.url)).await.unwrap();
    }

    pub(super) async fn arrives_at(&self, path: &str) {
        let url = format!("{}{path}", self.url);
        eventually(&format!("it is at {path}"), async || {
            let is_there = self.client.current_url().await.ok()?.as_str() == url;
            (is_there && self.ask("document.readyState").await == "complete").then_some(())
        })
        .await;
    }

    /// A live page may replace the element at any moment, so this tries until the click lands.
    pub(super) async fn click(&self, selector: &str) {
        let click = async || self.client.find(Locator::Css(selector)).await.ok()?.click().await.ok();
        eventually(&format!("{selector} is clicked"), click).await;
    }

    pub(super) async fn write(&self, selector: &str, keys: &str) {
        self.client.find(Locator::Css(selector)).await.unwrap().send_keys(keys).await.unwrap();
    }

    /// Waits until these words can be seen in the element.
    pub(super) async fn shows(&self, selector: &str, words: &str) {
        let look = async || {
            self.client.find(Locator::Css(selector)).await.ok()?.text().await.ok()?.contains(words).then_some(())
        };
        eventually(&format!("{selector} shows {words:?}"), look).await;
    }

    pub(super) async fn ask(&self, expression: &str) -> Value {
        self.client.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }
}

impl Drop for Browser {
    /// The browser is in the driver's process group.
    fn drop(&mut self) {
        if let Some(group) = self.driver.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
