//! Calls that wait for a turn.

use std::time::Duration;

use futures_util::FutureExt;
use weirgate::store::{Ability, BoxFuture};
use weirgate::{Clock, Enforcer, Quota, Verdict};

use crate::rig::{Caller, Rig, answered, millis, seconds};

type Job<'a> = BoxFuture<'a, Verdict>;

/// A job that has taken its place in line.
async fn waiting<'a>(
    rig: &Rig,
    enforcer: &'a Enforcer,
    key: &'a str,
    cost: u64,
    max_wait: Duration,
) -> Job<'a> {
    let mut job = enforcer.acquire(key, cost, max_wait).boxed();
    assert!(rig.until_idle(&mut job).await.is_none(), "it did not wait");
    job
}

/// Lets time pass in steps of 100 ms until every job has ended. Returns, in that order, each one's position
/// and the milliseconds until it went, or `None` if it was refused.
async fn departures(rig: &Rig, caller: &Caller, jobs: Vec<Job<'_>>) -> Vec<(usize, Option<u128>)> {
    let (start, mut jobs, mut ended) =
        (caller.clock.now(), Vec::from_iter(jobs.into_iter().enumerate()), Vec::new());
    while !jobs.is_empty() {
        let elapsed = caller.clock.now() - start;
        assert!(elapsed < seconds(60), "{} jobs never went", jobs.len());
        for (position, mut job) in std::mem::take(&mut jobs) {
            match rig.until_idle(&mut job).await {
                Some(verdict) => ended
                    .push((position, answered(verdict).allowed().then_some(elapsed.as_millis()))),
                None => jobs.push((position, job)),
            }
        }
        caller.clock.advance(millis(100));
    }
    ended
}

crate::cases! {
    async fn waiting_calls_go_in_turn_and_late_ones_are_refused_uncharged(rig) {
        rig.needs(Ability::Blocks)?;
        let caller = rig.caller(Quota::per_second(10).burst(1))?;
        let (enforcer, key) = (&caller.enforcer, &caller.key);
        assert!(answered(enforcer.acquire(key, 1, millis(250)).await).allowed());

        let mut line = Vec::new();
        for next_turn in [200, 300] {
            line.push(waiting(rig, enforcer, key, 1, millis(250)).await);
            assert_eq!(caller.spend(1).await.retry_after(), Some(millis(next_turn)));
        }
        for _ in 0..2 {
            assert_eq!(answered(enforcer.acquire(key, 1, millis(250)).await).retry_after(), Some(millis(300)));
        }
        assert_eq!(departures(rig, &caller, line).await, [(0, Some(100)), (1, Some(200))]);
        assert_eq!(caller.passing(2, Duration::ZERO).await, 1);
    }

    async fn a_cancelled_wait_leaves_no_trace(rig) {
        rig.needs(Ability::Blocks)?;
        for strategy in rig.strategies() {
            let quota = Quota::per_hour(60).strategy(strategy);
            let [caller, undisturbed] = [rig.caller(quota)?, rig.caller(quota)?];
            assert!(caller.passes(60).await && undisturbed.passes(60).await);
            let mut line = Vec::new();
            for _ in 0..3 {
                line.push(waiting(rig, &caller.enforcer, &caller.key, 60, seconds(86_400)).await);
            }
            for position in [1, 0, 0] {
                drop(line.remove(position));
                rig.idle().await;
            }
            for _ in 0..4 {
                caller.clock.advance(seconds(1_800));
                undisturbed.clock.advance(seconds(1_800));
                let verdicts = [caller.spend(30).await, undisturbed.spend(30).await];
                assert_eq!(format!("{:?}", verdicts[0]), format!("{:?}", verdicts[1]), "{strategy:?}");
            }
        }
    }

    async fn the_last_in_line_frees_its_turn_for_the_next(rig) {
        rig.needs(Ability::Blocks)?;
        let caller = rig.caller(Quota::per_second(10))?;
        let join = |cost| waiting(rig, &caller.enforcer, &caller.key, cost, seconds(9));
        assert!(caller.passes(10).await);
        let first = join(1).await;
        drop(join(10).await);
        rig.idle().await;
        assert_eq!(departures(rig, &caller, vec![first, join(1).await]).await, [(0, Some(100)), (1, Some(200))]);
    }

    async fn a_block_pauses_the_line_in_every_process(rig) {
        rig.needs(Ability::Blocks)?;
        let quota = Quota::per_second(10).burst(1);
        let caller = rig.caller(quota)?;
        let other = rig.enforcer(Enforcer::builder("testkit").quota(quota), &caller.clock)?;
        assert!(caller.passes(1).await);
        let (count, mut line) = (30 / rig.brevity.min(5), Vec::new());
        for position in 0..count {
            line.push(waiting(rig, [&caller.enforcer, &other][position % 2], &caller.key, 1, seconds(60)).await);
        }
        caller.enforcer.block(&caller.key, seconds(3)).await.unwrap();
        line.push(waiting(rig, &other, &caller.key, 1, seconds(60)).await);

        let at_the_rate = (0..=count).map(|position| (position, Some(3_100 + 100 * position as u128)));
        assert_eq!(departures(rig, &caller, line).await, Vec::from_iter(at_the_rate));
    }

    async fn a_long_block_refuses_those_who_cannot_wait_and_lifting_it_frees_the_rest(rig) {
        rig.needs(Ability::Blocks)?;
        let caller = rig.caller(Quota::per_second(10).burst(1))?;
        let (enforcer, key) = (&caller.enforcer, &caller.key);
        assert!(caller.passes(1).await);
        let impatient = waiting(rig, enforcer, key, 1, seconds(5)).await;
        let mut patient = Vec::new();
        for _ in 0..3 {
            patient.push(waiting(rig, enforcer, key, 1, seconds(7_200)).await);
        }
        enforcer.block(key, seconds(3_600)).await.unwrap();
        assert_eq!(departures(rig, &caller, vec![impatient]).await, [(0, None)]);

        caller.clock.advance(seconds(60));
        for job in &mut patient {
            assert!(rig.until_idle(job).await.is_none());
        }
        enforcer.unblock(key).await.unwrap();
        assert_eq!(departures(rig, &caller, patient).await, [(0, Some(1_000)), (1, Some(1_100)), (2, Some(1_200))]);
    }

    async fn a_call_whose_line_has_ended_does_not_jump_the_next(rig) {
        rig.needs(Ability::Blocks)?;
        let caller = rig.caller(Quota::per_second(1).burst(4))?;
        let join = |cost| waiting(rig, &caller.enforcer, &caller.key, cost, seconds(99));
        assert!(caller.passes(4).await);
        caller.enforcer.block(&caller.key, seconds(60)).await.unwrap();
        let line = vec![join(4).await, join(1).await];
        caller.enforcer.unblock(&caller.key).await.unwrap();
        assert_eq!(departures(rig, &caller, line).await, [(0, Some(4_000)), (1, Some(5_000))]);
    }
}
