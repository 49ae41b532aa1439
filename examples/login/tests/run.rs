//! Runs the example.

use weirgate_tests::{Process, post};

#[tokio::test]
async fn guessing_is_limited_and_strangers_cannot_lock_the_user_out() {
    let (_server, address) = Process::example(env!("CARGO_BIN_EXE_example-login")).await;
    let attempt = async |host, user: &str, password: &str| {
        let form = post("/login", format!("user={user}&password={password}"));
        form.with("content-type", "application/x-www-form-urlencoded")
            .from(host)
            .send(address)
            .await
            .status
    };
    for (host, tries) in [(2, 5), (3, 5), (4, 5), (5, 5), (6, 1), (7, 1)] {
        for _ in 0..tries {
            assert_eq!(attempt(host, "demo", "guess").await, 401);
        }
        assert_eq!(attempt(host, "DEMO", "demo").await, 429);
    }
    for _ in 0..40 {
        assert_eq!(attempt(1, "demo", "demo").await, 200);
    }
    for user in 0..30 {
        assert_eq!(attempt(8, &user.to_string(), "guess").await, 401);
    }
    assert_eq!(attempt(8, "demo", "demo").await, 429);
}
