//! Runs the example.

use serde_json::Value;
use weirgate_tests::{Process, get, post};

#[tokio::test]
async fn each_plan_pays_for_what_it_used() {
    let (_server, address) = Process::example(env!("CARGO_BIN_EXE_example-llm")).await;
    for (api_key, statuses, month) in [
        ("demo-free", [200, 429], Some(2_000)),
        ("demo-pro", [200, 200], Some(4_000)),
        ("guess", [200, 429], None),
    ] {
        let bearer = format!("Bearer {api_key}");
        for status in statuses {
            let chat = post("/chat", "word ".repeat(1_000)).with("authorization", &bearer);
            assert_eq!(chat.send(address).await.status, status, "{api_key}");
        }
        let usage = get("/usage").with("authorization", &bearer).send(address).await.body;
        assert_eq!(
            serde_json::from_str::<Value>(&usage).unwrap_or_default()[1]["used"].as_u64(),
            month
        );
    }
}
