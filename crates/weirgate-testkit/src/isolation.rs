//! Callers, keys and enforcers that must not disturb each other.

use futures_util::future::{join, join_all};
use weirgate::store::Ability;
use weirgate::{Enforcer, Key, Quota, enforce_all};

use crate::rig::{AT_ONCE, answered};

crate::cases! {
    async fn concurrent_first_hits_admit_exactly_the_limit(rig) {
        for strategy in rig.strategies() {
            let caller = rig.caller(Quota::per_hour(50).strategy(strategy))?;
            let passed = join_all((0..200).map(|_| caller.passes(1))).await;
            assert_eq!(passed.into_iter().filter(|passed| *passed).count(), 50, "{strategy:?}");
        }
    }

    async fn enforcers_on_one_key_are_independent(rig) {
        for strategy in rig.strategies() {
            let first = rig.caller(Quota::per_minute(10).strategy(strategy))?;
            assert!(first.passes(10).await);
            for (name, quota) in [("testkit", Quota::per_day(500)), ("other", Quota::per_minute(10))] {
                let mut second = rig.caller_with(Enforcer::builder(name).quota(quota.strategy(strategy)))?;
                second.key = first.key.clone();
                assert_eq!(second.spend(1).await.remaining(), Some(quota.limit() - 1));
            }
            assert_eq!(first.passing(2, AT_ONCE).await, 0, "{strategy:?}");
        }
    }

    async fn any_key_is_only_data(rig) {
        let caller = rig.caller(Quota::per_hour(1).strategy(rig.strategies()[0]))?;
        let long = "k".repeat(10_000);
        let texts = ["", " ", "a", "A", "a ", "{a}", "{a}{b}", "'; DROP TABLE t; --", "\"", "\0", "a\0b", "é", "🦀", &long];
        let mut keys = texts.map(|text| Key::from(format!("{}{text}", caller.key))).to_vec();
        keys.push([caller.key.as_bytes(), b"\xff"].concat().into());
        keys.push(Key::header(&caller.key));
        for expected in [true, false] {
            for key in &keys {
                assert_eq!(answered(caller.enforcer.enforce(key, 1).await).allowed(), expected);
            }
        }
    }

    async fn keys_taken_in_opposite_orders_do_not_deadlock(rig) {
        rig.needs(Ability::Adjustments)?;
        let quota = Quota::per_day(5_000).strategy(rig.strategies()[0]);
        let (a, b) = (rig.caller(quota)?, rig.caller(quota)?);
        let (on_a, on_b) = (|| a.enforcer.charge(&a.key, 1), || b.enforcer.charge(&b.key, 1));
        let rounds = 100 / rig.brevity as u64;
        for _ in 0..rounds {
            let race = |_| join(enforce_all([on_a(), on_b()]), enforce_all([on_b(), on_a()]));
            for (left, right) in join_all((0..10).map(race)).await {
                assert!(answered(left).allowed() && answered(right).allowed());
            }
        }
        assert_eq!((a.remaining().await, b.remaining().await), (Some(5_000 - 20 * rounds), Some(5_000 - 20 * rounds)));
    }
}
