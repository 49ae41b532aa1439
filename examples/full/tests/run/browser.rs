//! The dashboard in headless Chromium, through WebDriver.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};
use weirgate_tests::{Process, eventually, free_address, get, post};

use crate::{Example, TOKEN};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --window-size=1280,1400";

struct Browser {
    driver: SocketAddr,
    session: String,
    _process: Process,
}

impl Browser {
    async fn start(folder: &tempfile::TempDir) -> Self {
        let driver = free_address();
        let process = Process::serve(
            Command::new("chromedriver").arg(format!("--port={}", driver.port())),
            driver,
        )
        .await;
        // Chromium does not start as root with its sandbox on.
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let flags: Vec<_> =
            FLAGS.split_whitespace().chain(is_root.then_some("--no-sandbox")).collect();
        let mut browser = Self { driver, session: "/session".into(), _process: process };
        let session = browser.send("", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } } })).await;
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn send(&self, path: &str, body: Value) -> Value {
        let reply =
            post(&format!("{}{path}", self.session), body.to_string()).send(self.driver).await;
        assert_eq!(reply.status, 200, "{}", reply.body);
        serde_json::from_str::<Value>(&reply.body).unwrap()["value"].take()
    }

    async fn run(&self, script: &str) -> Value {
        self.send("/execute/sync", json!({ "script": script, "args": [] })).await
    }

    /// Types `text` into the field, and presses Enter.
    async fn submit(&self, field: &str, text: &str) {
        let found = self.send("/element", json!({ "using": "css selector", "value": field })).await;
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.send(&format!("/element/{id}/clear"), json!({})).await;
        self.send(&format!("/element/{id}/value"), json!({ "text": format!("{text}\u{e007}") }))
            .await;
    }

    async fn shows(&self, id: &str, text: &str) {
        let script = format!(
            "const e = document.getElementById('{id}'); return e.checkVisibility() ? e.innerText : ''"
        );
        eventually(text, async || self.run(&script).await.as_str().unwrap().contains(text)).await;
    }
}

#[tokio::test]
async fn an_operator_signs_in_sees_keys_as_text_blocks_one_and_edits_the_rules() {
    let (example, folder) = (Example::start("").await, tempfile::tempdir().unwrap());
    let markup = "<img src=x onerror=document.title=1>";
    for _ in 0..4 {
        get("/export/all").with("x-api-key", markup).send(example.app).await;
    }
    let browser = Browser::start(&folder).await;
    browser.send("/url", json!({ "url": format!("http://{}/", example.admin) })).await;

    browser.submit("#token", "wrong").await;
    browser.shows("alert", "the token is missing or wrong").await;
    browser.submit("#token", TOKEN).await;
    browser.shows("limited", markup).await;
    browser.shows("rules", "600/1m").await;
    let page = "return [document.images.length, document.title, document.querySelectorAll('#refusals rect').length]";
    assert_eq!(browser.run(page).await, json!([0, "weirgate", 1]));

    browser.submit("#key", "127.0.0.2").await;
    browser.shows("standing", "0 of 60 per 1m").await;
    browser.run("document.querySelector('[value=block]').click()").await;
    browser.shows("standing", "Blocked for").await;
    assert_eq!(get("/").from(2).send(example.app).await.status, 429);

    for (new, status) in [("limts", "Not saved: line"), ("limits", "Saved, and in force")] {
        let edit = format!(
            "const text = document.getElementById('text'); text.value = '{new} = \"7/min\"'"
        );
        browser.run(&format!("{edit}; document.getElementById('save').click()")).await;
        browser.shows("saved", status).await;
    }
    assert_eq!(get("/").from(3).send(example.app).await.field("ratelimit-limit"), "7");
    get(&browser.session).method("DELETE").send(browser.driver).await;
}
