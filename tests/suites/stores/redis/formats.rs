//! Values that another version wrote.

use weirgate::{Enforcer, ManualClock, Quota};
use weirgate_redis::redis::{Client, Commands};
use weirgate_rules::Rules;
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
    let lone = Enforcer::builder("lone").quota(Quota::per_hour(10)).store(server.store());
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

#[tokio::test]
async fn what_was_used_of_a_daily_quota_is_carried_into_the_days_allowance_once() {
    let value = include_bytes!("../../../fixtures/redis-v1.bin");
    let server = holding("weirgate:1:d65986305447dbf0c67fced0473a3062", value).await;
    alice::keeps_her_daily_use(server.store().on_enforcer_clock()).await;
}

#[tokio::test]
async fn services_that_have_names_count_apart_and_default_is_the_first_formats() {
    let server = Redis::start().await;
    let first = Enforcer::builder("default").limit("1h", Quota::per_hour(9)).store(server.store());
    assert!(first.build().unwrap().enforce("alice", 4).await.allowed());
    for (name, left) in [("shop", 8), ("blog", 8), ("shop", 7), ("default", 4)] {
        let (text, store) = (format!("name = '{name}'\nlimits = '9/hour'"), server.store());
        let rules = Rules::loader().each_enforcer(move |builder| builder.store(store.clone()));
        let enforcer = rules.text(text).await.unwrap().enforcer("default").unwrap();
        assert_eq!(spend(&enforcer, "alice").await, left, "{name}");
    }
}
