//! Values that another version wrote.

use weirgate::{Enforcer, ManualClock, Quota};
use weirgate_redis::redis::{Client, Commands};
use weirgate_tests::redis::Redis;

use crate::stores::{alice, daily, spend};

async fn holding(key: &str, value: &[u8]) -> Redis {
    let server = Redis::start().await;
    Client::open(server.url()).unwrap().set::<_, _, ()>(key, value).unwrap();
    server
}

#[tokio::test]
async fn a_value_of_the_first_format_is_read() {
    let value = include_bytes!("../../../fixtures/redis-v1.bin");
    let server = holding("weirgate:1:d65986305447dbf0c67fced0473a3062", value).await;
    alice::is_remembered(server.store().on_enforcer_clock()).await;
}

#[tokio::test]
async fn a_value_of_the_first_format_is_found_with_no_secret() {
    let value = include_bytes!("../../../fixtures/record-w1.bin");
    let server = holding("weirgate:1:f9de2127d42de15132f0bcdea0096acb", value).await;
    let enforcer =
        daily(10, server.store().on_enforcer_clock()).clock(ManualClock::new()).build().unwrap();
    assert_eq!(spend(&enforcer, "alice").await, 6);
}

#[tokio::test]
async fn a_value_of_a_newer_format_is_refused_and_left_alone() {
    let server = Redis::start().await;
    // A lone GCRA limit takes the script's shortcut, which reads the format for itself.
    let lone = Enforcer::builder("lone").quota(Quota::per_day(10)).store(server.store());
    for enforcer in [lone.build().unwrap(), alice::enforcer(server.store()).0] {
        enforcer.clear().await.unwrap();
        spend(&enforcer, "alice").await;
        let [key]: [String; 1] = server.run("KEYS *").await;
        server.run::<()>(&format!("SETRANGE {key} 0 w2")).await;

        let stored = async || server.run::<Vec<u8>>(&format!("GET {key}")).await;
        let before = stored().await;
        alice::is_too_new(&enforcer).await;
        assert_eq!(stored().await, before);
    }
}
