//! Runs the example, and its dashboard.

#[cfg(feature = "servers")]
mod browser;

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};
use weirgate_tests::{Process, eventually, free_address, get, post};

const TOKEN: &str = "a-token-for-tests";

struct Example {
    app: SocketAddr,
    admin: SocketAddr,
    _process: Process,
    _folder: tempfile::TempDir,
}

impl Example {
    async fn start(redis_url: &str) -> Self {
        let (app, admin, folder) = (free_address(), free_address(), tempfile::tempdir().unwrap());
        let mut command = Command::new(env!("CARGO_BIN_EXE_example-full"));
        command.env("PORT", app.port().to_string()).env("ADMIN_PORT", admin.port().to_string());
        command
            .env("ADMIN_TOKEN", TOKEN)
            .env("REDIS_URL", redis_url)
            .env("RULES_DB", folder.path().join("rules.db"));
        Self { app, admin, _process: Process::serve(&mut command, app).await, _folder: folder }
    }

    async fn api(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let call =
            post(path, body.to_string()).method(method).with("content-type", "application/json");
        let reply = call.with("authorization", format!("Bearer {TOKEN}")).send(self.admin).await;
        (reply.status, serde_json::from_str(&reply.body).unwrap())
    }
}

#[tokio::test]
async fn it_runs_with_no_servers_and_the_api_tells_and_changes_what_happens() {
    let example = Example::start("").await;
    let pro = || get("/").with("x-api-key", "demo-pro").from(2).send(example.app);
    assert_eq!(pro().await.field("ratelimit-limit"), "600");
    for status in [200, 200, 200, 429] {
        assert_eq!(get("/export/all").send(example.app).await.status, status);
    }
    for status in [200, 200, 200, 200, 200, 429] {
        assert_eq!(post("/login", "").from(3).send(example.app).await.status, status);
    }
    assert_eq!(post("/%6cogin", "").from(3).send(example.app).await.status, 429);
    let overview = async || example.api("GET", "/api/overview", Value::Null).await.1;
    eventually("the refusal shows", async || {
        overview().await["limited"][0]["key"] == "ip:127.0.0.3"
    })
    .await;

    for (action, status) in [("block", 429), ("unblock", 200), ("block", 429), ("reset", 200)] {
        let (_, answer) =
            example.api("POST", "/api/key", json!({ "key": "demo-pro", "action": action })).await;
        assert_eq!((&answer["budgets"][0]["tier"], pro().await.status), (&json!("pro"), status));
    }
    let text =
        example.api("GET", "/api/rules", Value::Null).await.1["text"].as_str().unwrap().to_owned();
    for (new, status, limit) in
        [("lots", 422, "600"), ("700/min", 200, "700"), ("800/min", 422, "700")]
    {
        let edit = json!({ "text": text.replace("600/min", new), "based_on": text });
        assert_eq!(example.api("PUT", "/api/rules", edit).await.0, status);
        assert_eq!(pro().await.field("ratelimit-limit"), limit);
    }
}

#[tokio::test]
async fn the_api_bounds_its_input_and_refuses_a_key_that_cannot_be_typed() {
    let example = Example::start("").await;
    for (minutes, step) in [(0, 60), (u32::MAX, 366 * 1_440)] {
        let path = format!("/api/overview?minutes={minutes}");
        assert_eq!(example.api("GET", &path, Value::Null).await.1["step"], step);
    }
    assert_eq!(example.api("POST", "/api/key", json!({ "key": "digest:00" })).await.0, 422);
    let large =
        post("/api/key", " ".repeat((10 << 20) + 1)).with("content-type", "application/json");
    assert_eq!(
        large.with("authorization", format!("Bearer {TOKEN}")).send(example.admin).await.status,
        413
    );
}

#[tokio::test]
async fn a_token_that_could_be_guessed_or_not_sent_is_refused() {
    let rules = weirgate_rules::Rules::loader().text("limits = '1/s'").await.unwrap();
    let analytics = weirgate_analytics::Analytics::builder().open().await.unwrap();
    for (token, is_taken) in
        [(&TOKEN[..16], true), (&TOKEN[..15], false), ("a token with some spaces", false)]
    {
        assert_eq!(
            weirgate_admin::router(rules.clone(), analytics.clone(), token).is_ok(),
            is_taken
        );
    }
}

#[tokio::test]
async fn the_api_needs_the_token_in_its_header_and_lets_no_other_site_in() {
    let example = Example::start("").await;
    for (method, path) in [
        ("GET", "/api/overview"),
        ("GET", "/api/rules"),
        ("PUT", "/api/rules"),
        ("POST", "/api/key"),
        ("OPTIONS", "/api/key"),
    ] {
        let call = get(&format!("{path}?token={TOKEN}"))
            .method(method)
            .with("origin", "https://example.com");
        for call in [
            call.clone().with("cookie", format!("token={TOKEN}")),
            call.with("authorization", "Bearer wrong"),
        ] {
            let reply = call.send(example.admin).await;
            assert_eq!((reply.status, &*reply.field("access-control-allow-origin")), (401, ""));
        }
    }
    assert!(
        get("/")
            .send(example.admin)
            .await
            .field("content-security-policy")
            .contains("default-src 'none'")
    );
}

#[cfg(feature = "servers")]
#[tokio::test]
async fn with_a_redis_url_two_instances_share_their_counts() {
    let redis = weirgate_tests::redis::Redis::start().await;
    for left in ["4", "3"] {
        let example = Example::start(&redis.url()).await;
        assert_eq!(post("/login", "").send(example.app).await.field("ratelimit-remaining"), left);
        assert_eq!(
            example.api("GET", "/api/overview", Value::Null).await.1["store"]["health"]["backend"],
            "redis"
        );
    }
}

#[tokio::test]
async fn an_invented_key_escapes_no_override_on_its_address() {
    let example = Example::start("").await;
    let text =
        example.api("GET", "/api/rules", Value::Null).await.1["text"].as_str().unwrap().to_owned();
    let edit = json!({ "text": format!("{text}[[override]]\nkey = '127.0.0.5'\nlimits = '0/min'"), "based_on": text });
    assert_eq!(example.api("PUT", "/api/rules", edit).await.0, 200);
    assert_eq!(get("/").with("x-api-key", "invented").from(5).send(example.app).await.status, 429);
}

#[cfg(all(feature = "semantic", feature = "servers"))]
#[tokio::test]
async fn searches_are_cached_in_front_of_the_rules() {
    let example = Example::start("").await;
    let search = async |query: &str| {
        let reply = get(&format!("/search?q={query}")).send(example.app).await;
        format!(
            "{} {} {}",
            reply.status,
            reply.field("ratelimit-remaining"),
            reply.field("x-cache-hit")
        )
    };
    assert_eq!(search("hotels+in+mumbai").await, "200 29 ");
    for _ in 0..40 {
        assert!(search("mumbai+hotels").await.ends_with("true"));
    }
    example
        .api("POST", "/api/key", json!({ "key": "127.0.0.1", "action": "block", "seconds": 60 }))
        .await;
    assert_eq!(search("mumbai+hotels").await, "429 0 ");
}

#[tokio::test]
async fn known_keys_share_their_customers_budget_and_leave_their_address_alone() {
    let example = Example::start("").await;
    let call = |path, api_key| get(path).with("x-api-key", api_key).send(example.app);
    assert_eq!(call("/", "demo-acme-1").await.body, "Hello, acme!\n");
    for _ in 0..20 {
        assert_eq!(call("/export/all", "demo-acme-2").await.status, 200);
    }
    let (_, acme) = example.api("POST", "/api/key", json!({ "key": "text:acme" })).await;
    assert_eq!(acme["budgets"][0]["usage"][1]["used"], 401);
    let stranger = call("/", "invented").await;
    assert_eq!((stranger.summary(), &*stranger.body), ("200 60 59 1".into(), "Hello, world!\n"));
}
