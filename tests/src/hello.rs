//! What every hello-world example must do.

use crate::{Process, get};

/// Runs the example, and checks that it serves 5 requests a minute to each address.
#[tokio::main(flavor = "current_thread")]
pub async fn check_hello(program: &str) {
    let (_server, address) = Process::example(program).await;
    for left in ["4", "3", "2", "1", "0"] {
        let reply = get("/").send(address).await;
        assert_eq!((reply.status, &*reply.body), (200, "Hello, world!\n"));
        assert_eq!(
            [reply.field("ratelimit-limit"), reply.field("ratelimit-remaining")],
            ["5", left]
        );
    }
    let refused = get("/").with("x-forwarded-for", "203.0.113.7").send(address).await;
    let wait = refused.field("retry-after");
    assert!((1..=12).contains(&wait.parse().unwrap()));
    assert_eq!(refused.summary(), format!("429 5 0 {wait} {wait}"));
    assert_eq!(refused.field("content-type"), "application/problem+json");
    assert!(refused.body.contains("#quota-exceeded"));
    assert_eq!(get("/").from(2).send(address).await.status, 200);
}
