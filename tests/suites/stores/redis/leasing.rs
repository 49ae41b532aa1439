//! Several nodes that take their units in blocks.

use std::time::Duration;

use futures_util::future::join_all;
use weirgate::{Enforcer, Lockout, ManualClock, Quota, Strategy};
use weirgate_tests::redis::Redis;

use super::script_runs;

const BLOCK: u64 = 100;
const SECOND: Duration = Duration::from_secs(1);

fn node(server: &Redis, clock: &ManualClock, quota: Quota) -> weirgate::EnforcerBuilder {
    let builder =
        Enforcer::builder("api").quota(quota).clock(clock.clone()).deadline(SECOND * 100_000);
    builder.store(server.store().on_enforcer_clock()).lease(BLOCK, SECOND)
}

async fn passing(node: &Enforcer, calls: u64) -> u64 {
    let mut passed = 0;
    for _ in 0..calls {
        let verdict = node.enforce("key", 1).await;
        assert!(verdict.error().is_none());
        passed += u64::from(verdict.allowed());
    }
    passed
}

#[tokio::test]
async fn busy_nodes_admit_exactly_the_limit_with_few_trips_and_remember_denials() {
    for strategy in
        [Strategy::Gcra, Strategy::FixedWindow, Strategy::SlidingWindow, Strategy::SlidingLog]
    {
        let (server, clock) = (Redis::start().await, ManualClock::new());
        let nodes = [(); 4].map(|()| {
            node(&server, &clock, Quota::per_hour(10_000).strategy(strategy)).build().unwrap()
        });
        let passed = join_all(nodes.iter().map(|node| passing(node, 20_000))).await;
        assert_eq!(passed.iter().sum::<u64>(), 10_000, "{strategy:?}");
        assert!(script_runs(&server).await < 300);

        let wait = nodes[0].enforce("key", 1).await.retry_after().unwrap();
        clock.advance(wait / 2);
        assert_eq!(nodes[0].enforce("key", 1).await.retry_after(), Some(wait / 2));
        clock.advance(wait / 2);
        assert_eq!(passing(&nodes[0], 1).await, 1);
    }
}

#[tokio::test]
async fn an_idle_node_strands_less_than_a_block_and_hands_it_back() {
    let (server, clock) = (Redis::start().await, ManualClock::new());
    let quota = Quota::per_day(1_000).strategy(Strategy::FixedWindow);
    let [idle, other_idle, busy] = [(); 3].map(|()| node(&server, &clock, quota).build().unwrap());
    let early =
        passing(&idle, 130).await + passing(&other_idle, 130).await + passing(&busy, 5_000).await;
    assert!((1_000 - 2 * BLOCK..1_000).contains(&early), "{early}");

    clock.advance(SECOND);
    assert_eq!(early + passing(&idle, 500).await + passing(&other_idle, 500).await, 1_000);
}

#[tokio::test]
async fn a_lease_ends_with_its_window_and_concurrent_callers_take_one_at_a_time() {
    let (server, clock) = (Redis::start().await, ManualClock::new());
    let node = node(&server, &clock, Quota::per_minute(1_000).strategy(Strategy::AlignedWindow))
        .build()
        .unwrap();
    clock.advance(SECOND * 60 - SECOND / 2);
    assert_eq!(passing(&node, 130).await, 130);
    clock.advance(SECOND / 2);
    assert_eq!(join_all((0..50).map(|_| passing(&node, 100))).await.iter().sum::<u64>(), 1_000);
}

#[tokio::test]
async fn a_block_that_does_not_fit_earns_no_lockout_and_a_reset_is_seen_at_once() {
    let (server, clock) = (Redis::start().await, ManualClock::new());
    let build = || {
        node(&server, &clock, Quota::per_minute(100))
            .lockout(Lockout::new(SECOND * 60))
            .build()
            .unwrap()
    };
    let (node, other) = (build(), build());
    assert_eq!(passing(&node, 15).await, 15);
    assert!(other.enforce("key", 82).await.allowed());
    assert_eq!(passing(&node, 9).await, 3);
    assert!(node.enforce("key", 1).await.is_blocked());
    node.reset("key").await.unwrap();
    assert_eq!(passing(&node, 1).await, 1);
}
