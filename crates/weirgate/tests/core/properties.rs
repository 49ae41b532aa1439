//! The enforcer against the reference model, and against absurd input.

use std::time::Duration;

use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::strategy::Strategy as _;
use proptest::test_runner::{Config, RngSeed};
use weirgate::{Clock, Enforcer, Lockout, ManualClock, Plan, Quota, Refusal, Strategy};

use crate::reference::{Limit, Model};
use crate::support::{STRATEGIES, api};

/// Amounts are in thousandths of the first limit's capacity or period.
#[derive(Clone, Copy, Debug)]
enum Step {
    Spend(u64),
    SpendThenRetry(u64),
    ReserveWaitSettle(u64, u64, u64),
    Wait(u64),
    Refund(u64),
    Block(u64),
    Resize(u64),
    Reset,
}

fn step() -> impl proptest::strategy::Strategy<Value = Step> {
    prop_oneof![
        6 => (0..1_100u64).prop_map(Step::Spend),
        3 => (0..1_000u64).prop_map(Step::SpendThenRetry),
        2 => (0..800u64, 0..1_500u64, 0..1_500u64).prop_map(|(a, b, c)| Step::ReserveWaitSettle(a, b, c)),
        4 => (0..1_200u64).prop_map(Step::Wait),
        1 => (0..1_000u64).prop_map(Step::Refund),
        1 => prop_oneof![Just(0), 0..2_000u64].prop_map(Step::Block),
        1 => prop_oneof![4 => (500..2_000u64).prop_map(Step::Resize), 1 => Just(Step::Reset)],
    ]
}

fn limit() -> impl proptest::strategy::Strategy<Value = Limit> {
    let sizes = prop_oneof![1..20u64, 1..5_000u64, 1..1_000_000_000_000u64];
    let periods = prop_oneof![1..50u64, 1..5_000_000u64, Just(86_400_000_000)];
    let parts = (
        prop::sample::select(&STRATEGIES[..]),
        sizes,
        periods,
        prop::option::of(1..300u64),
        any::<bool>(),
    );
    parts.prop_map(|(strategy, limit, period, burst, shadow)| {
        let limit = if strategy == Strategy::SlidingLog { limit % 5_000 + 1 } else { limit };
        let burst = burst
            .filter(|_| strategy == Strategy::Gcra)
            .map(|percent| (limit * percent).div_ceil(100));
        Limit {
            strategy,
            limit,
            burst,
            period,
            shadow,
            hits: Vec::new(),
            opened: 0,
            level: 0,
            drain: 0,
        }
    })
}

fn plan(model: &Model) -> Plan {
    model.limits.iter().enumerate().fold(Plan::new(), |plan, (index, limit)| {
        let quota =
            Quota::new(limit.limit, Duration::from_micros(limit.period)).strategy(limit.strategy);
        let quota = limit.burst.map_or(quota, |burst| quota.burst(burst));
        if limit.shadow {
            plan.shadow(index.to_string(), quota)
        } else {
            plan.limit(index.to_string(), quota)
        }
    })
}

fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().unwrap()
}

fn follow(mut limits: Vec<Limit>, locks_out: bool, steps: Vec<Step>) {
    let clock = ManualClock::new();
    limits[0].shadow = false;
    let (size, period) = (limits[0].limit, limits[0].period);
    let lockout = locks_out.then_some(period);
    let mut model =
        Model { now: clock.now().as_micros() as u64, limits, lockout, free_at: 0, strikes: 0 };

    let mut builder = Enforcer::builder("api").plan("only", plan(&model)).default_plan("only");
    if locks_out {
        builder = builder.lockout(Lockout::new(Duration::from_micros(period)));
    }
    let enforcer = builder.clock(clock.clone()).build().unwrap();
    let (units, ticks) =
        (|share: u64| size * share / 1_000 + 1, |share: u64| period * share / 1_000);
    let wait = |model: &mut Model, ticks| {
        model.advance(ticks);
        clock.advance(Duration::from_micros(ticks));
    };

    for step in steps {
        match step {
            Step::Spend(share) | Step::SpendThenRetry(share) => {
                let (cost, verdict) = (units(share), now(enforcer.enforce("key", units(share))));
                assert_eq!(verdict.allowed(), model.spend(cost).is_some());
                let retry = verdict.retry_after().map(|wait| wait.as_micros() as u64);
                assert_eq!(retry.is_some(), !verdict.allowed() && model.can_ever_fit(cost));
                if let Some(retry) = retry {
                    assert!(model.fits_after(retry, cost) && !model.fits_after(retry - 1, cost));
                    if let Step::SpendThenRetry(_) = step {
                        wait(&mut model, retry);
                        assert!(
                            now(enforcer.enforce("key", cost)).allowed()
                                && model.spend(cost).is_some()
                        );
                    }
                }
            }
            Step::ReserveWaitSettle(estimate, pause, actual) => {
                let (estimate, actual) = (units(estimate), units(actual) - 1);
                let (reservation, charges) =
                    (now(enforcer.reserve("key", estimate)), model.spend(estimate));
                assert_eq!(reservation.is_ok(), charges.is_some());
                let (Ok(reservation), Some(charges)) = (reservation, charges) else { continue };
                // A debt of centuries is cut short, which the model does not do.
                let actual = if model.limits.iter().any(|limit| limit.limit * 50 < actual) {
                    0
                } else {
                    actual
                };
                wait(&mut model, ticks(pause));
                let _ = now(reservation.settle(actual));
                for (limit, charge) in model.limits.iter_mut().zip(charges) {
                    if actual > estimate {
                        limit.charge(actual - estimate, model.now);
                    } else if charge.is_some() {
                        limit.refund(estimate - actual, charge, model.now);
                    }
                }
            }
            Step::Wait(share) => wait(&mut model, ticks(share)),
            Step::Refund(share) => {
                now(enforcer.refund("key", units(share))).unwrap();
                model
                    .limits
                    .iter_mut()
                    .for_each(|limit| limit.refund(units(share), None, model.now));
            }
            Step::Block(share) => {
                now(enforcer.block("key", Duration::from_micros(ticks(share)))).unwrap();
                (model.free_at, model.strikes) = (model.now + ticks(share), 0);
            }
            Step::Resize(share) => {
                model.limits[0].limit = units(share);
                enforcer.set_quota(plan(&model)).unwrap();
            }
            Step::Reset => {
                now(enforcer.reset("key")).unwrap();
                (model.free_at, model.strikes) = (0, 0);
                model
                    .limits
                    .iter_mut()
                    .for_each(|limit| (limit.hits, limit.level) = (Vec::new(), 0));
            }
        }
        let used: Vec<_> =
            now(enforcer.peek("key")).usage().iter().map(|usage| usage.used()).collect();
        assert_eq!(
            used,
            Vec::from_iter(model.limits.iter().map(|limit| Some(limit.used(model.now))))
        );
    }
}

fn extreme() -> impl proptest::strategy::Strategy<Value = u64> {
    prop_oneof![
        0..3u64,
        Just(999_999_999_999_999),
        Just(u64::MAX),
        (0..64u32, any::<u64>()).prop_map(|(by, n)| n >> by)
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn every_decision_and_retry_time_matches_the_model(
        limits in prop::collection::vec(limit(), 1..=4),
        locks_out in prop::bool::weighted(0.2),
        steps in prop::collection::vec(step(), 1..40),
    ) {
        follow(limits, locks_out, steps);
    }

    #[test]
    fn no_quota_cost_or_clock_step_overflows(
        (limit, period, strategy) in (extreme(), extreme(), prop::sample::select(&STRATEGIES[..])),
        calls in prop::collection::vec((extreme(), extreme(), extreme()), 1..10),
    ) {
        let clock = ManualClock::new();
        let quota = Quota::new(limit, Duration::from_micros(period)).strategy(strategy);
        let Ok(enforcer) = api(quota).clock(clock.clone()).build() else { return Ok(()) };
        for (time, cost, actual) in calls {
            clock.set(Duration::from_micros(time));
            let verdict = match now(enforcer.reserve("key", cost)) {
                Ok(reservation) => now(reservation.settle(actual)),
                Err(verdict) => verdict,
            };
            prop_assert!(verdict.remaining().is_none_or(|left| left <= limit));
            let _ = http::Response::<String>::from(Refusal::new(&verdict));
            let _ = enforcer.acquire("key", cost, Duration::from_micros(actual)).now_or_never();
            now(enforcer.refund("key", time)).unwrap();
        }
    }
}
