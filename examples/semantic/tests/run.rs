//! Runs the example.

use weirgate_tests::{Process, get};

#[tokio::test]
async fn a_caller_pays_once_for_a_question() {
    let (_server, address) = Process::example(env!("CARGO_BIN_EXE_example-semantic")).await;
    for (token, query, hit, remaining) in [
        ("alice", "hotels+in+mumbai", "", "4"),
        ("alice", "mumbai+hotels", "true", "4"),
        ("alice", "hotels+in+delhi", "", "3"),
        ("bob", "mumbai+hotels", "", "2"),
    ] {
        let call =
            get(&format!("/api/search?q={query}")).with("authorization", format!("Bearer {token}"));
        let reply = call.send(address).await;
        assert_eq!(
            [reply.field("x-cache-hit"), reply.field("ratelimit-remaining")],
            [hit, remaining]
        );
    }
}
