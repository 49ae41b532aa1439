//! Waiting in line, and work in flight.

use futures_util::poll;
use weirgate::{Clock, InFlight, ManualClock, Quota, Strategy, SystemClock};

use crate::support::{api, seconds};

#[tokio::test]
async fn a_cancelled_wait_gives_its_turn_back() {
    let clock = ManualClock::new();
    let enforcer = api(Quota::per_hour(60)).clock(clock.clone()).build().unwrap();
    assert!(enforcer.enforce("key", 60).await.allowed());
    let mut waiting = Box::pin(enforcer.acquire("key", 60, seconds(7_200)));
    assert!(poll!(&mut waiting).is_pending());
    assert_eq!(enforcer.peek("key").await.retry_after(), Some(seconds(3_660)));
    drop(waiting);
    clock.advance(seconds(1_800));
    assert_eq!(enforcer.enforce("key", 30).await.remaining(), Some(0));
    assert_eq!(enforcer.peek("key").await.retry_after(), Some(seconds(60)));
}

#[tokio::test]
async fn waiters_go_in_order_and_no_span_holds_more_than_the_limit() {
    let clock = ManualClock::new();
    let quota = Quota::new(5, seconds(10)).strategy(Strategy::SlidingLog);
    let enforcer = api(quota).clock(clock.clone()).build().unwrap();
    let costs = [4, 5, 1, 1, 3, 2, 5, 1];
    let mut line = costs.map(|cost| Some(Box::pin(enforcer.acquire("key", cost, seconds(600)))));

    let mut went = Vec::new();
    for second in 0..60 {
        for (cost, place) in costs.iter().zip(&mut line) {
            if let Some(waiting) = place
                && poll!(waiting).is_ready()
            {
                went.push((*cost, second));
                *place = None;
            }
        }
        clock.advance(seconds(1));
    }
    assert_eq!(went, [(4, 0), (5, 10), (1, 20), (1, 20), (3, 20), (2, 30), (5, 40), (1, 50)]);
}

#[tokio::test]
async fn a_permit_is_released_when_its_work_ends_or_is_cancelled() {
    let cap = InFlight::new(1);
    let mut work = Box::pin(async {
        let _permit = cap.enter("key").unwrap();
        std::future::pending::<()>().await;
    });
    assert!(poll!(&mut work).is_pending());
    assert!(cap.enter("key").is_none() && cap.enter("other").is_some());
    drop(work);
    assert!(cap.enter("key").is_some());
}

#[test]
fn the_system_clock_keeps_to_the_wall_clock() {
    let wall = || std::time::UNIX_EPOCH.elapsed().unwrap();
    let slack = std::time::Duration::from_millis(10);
    for _ in 0..200_000 {
        let (before, ours, after) = (wall(), SystemClock.now(), wall());
        assert!(before <= ours + slack && ours <= after + slack, "{before:?} {ours:?} {after:?}");
    }
}
