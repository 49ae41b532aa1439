//! Several limits, changed limits, refunds, holds and shadows.

use futures_util::future::join_all;
use weirgate::store::Ability;
use weirgate::{Enforcer, Lockout, Plan, Quota, Strategy, enforce_all};

use crate::rig::{AT_ONCE, answered, seconds};

crate::cases! {
    async fn a_denial_by_one_limit_spends_nothing_on_another(rig) {
        for strategy in rig.exact_strategies() {
            let minute = ("minute", Quota::per_minute(2).strategy(strategy));
            let second = ("second", Quota::per_second(1).strategy(strategy));
            for [a, b] in [[minute, second], [second, minute]] {
                let caller = rig.caller_with(Enforcer::builder("testkit").limit(a.0, a.1).limit(b.0, b.1))?;
                assert!(caller.passes(1).await);
                assert_eq!(caller.spend(1).await.violated().collect::<Vec<_>>(), ["second"]);
                caller.waits(1, seconds(1)).await;

                let both = caller.spend(1).await;
                assert_eq!(both.violated().collect::<Vec<_>>(), [a.0, b.0], "{strategy:?}");
                assert!(both.retry_after() >= Some(seconds(29)), "the longest wait");
            }
        }
    }

    async fn a_denial_on_one_key_gives_back_what_others_took(rig) {
        rig.needs(Ability::Adjustments)?;
        for strategy in rig.strategies() {
            let user = rig.caller(Quota::per_minute(5).strategy(strategy))?;
            let tokens = Quota::per_day(5_000).strategy(strategy);
            let tenant = rig.caller_with(Enforcer::builder("tokens").quota(tokens))?;
            let call = || {
                enforce_all([user.enforcer.charge(&user.key, 1), tenant.enforcer.charge(&tenant.key, 3_000)])
            };
            assert!(answered(call().await).allowed());
            assert_eq!(call().await.violated().collect::<Vec<_>>(), ["tokens"]);
            assert_eq!((user.remaining().await, tenant.remaining().await), (Some(4), Some(2_000)));
        }
    }

    async fn a_changed_limit_keeps_what_was_used(rig) {
        rig.needs(Ability::Exactness)?;
        for strategy in rig.strategies() {
            let raised = rig.caller(Quota::per_hour(10).strategy(strategy))?;
            assert_eq!(raised.passing(50, AT_ONCE).await, 10);
            raised.enforcer.set_quota(Quota::per_hour(20).strategy(strategy)).unwrap();
            assert_eq!(raised.passing(50, AT_ONCE).await, 10, "{strategy:?}");

            let lowered = rig.caller(Quota::per_minute(100).strategy(strategy))?;
            assert!(lowered.passes(1).await);
            lowered.enforcer.set_quota(Quota::per_minute(10).strategy(strategy)).unwrap();
            assert_eq!(lowered.spend(1).await.remaining(), Some(8), "{strategy:?}");
        }
    }

    async fn a_move_between_plans_keeps_what_was_used(rig) {
        for strategy in rig.strategies() {
            let builder = Enforcer::builder("testkit")
                .quota(Quota::per_hour(3).strategy(strategy))
                .plan("pro", Quota::per_hour(10).strategy(strategy))
                .plan("other", Quota::per_day(7).strategy(strategy))
                .plan("enterprise", Plan::unlimited());
            let caller = rig.caller_with(builder)?;
            assert!(caller.passes(3).await);
            for (plan, left) in [("other", Some(6)), ("pro", Some(6)), ("enterprise", None)] {
                let verdict = answered(caller.enforcer.plan(plan).enforce(&caller.key, 1).await);
                assert_eq!((verdict.allowed(), verdict.remaining()), (true, left), "{plan}");
            }
            assert!(!caller.passes(1).await);
        }
    }

    async fn one_of_five_reservations_fits_and_settles_lower(rig) {
        rig.needs(Ability::Adjustments)?;
        for strategy in rig.strategies() {
            let caller = rig.caller(Quota::per_hour(100).strategy(strategy))?;
            let tries = join_all((0..5).map(|_| caller.enforcer.reserve(&caller.key, 60))).await;
            let [reservation] = tries.into_iter().flatten().collect::<Vec<_>>().try_into().unwrap();
            assert_eq!(reservation.settle(20).await.remaining(), Some(80), "{strategy:?}");

            drop(caller.enforcer.reserve(&caller.key, 30).await);
            assert_eq!(caller.remaining().await, Some(50), "a dropped reservation stays charged");
        }
    }

    async fn settling_higher_goes_into_debt(rig) {
        rig.needs(Ability::Adjustments)?;
        let caller = rig.caller(Quota::per_minute(60))?;
        let after = caller.enforcer.reserve(&caller.key, 10).await.unwrap().settle(150).await;
        assert_eq!((after.usage()[0].used(), after.remaining()), (Some(150), Some(0)));
        caller.waits(1, seconds(91)).await;
    }

    async fn a_refund_credits_no_later_window(rig) {
        rig.needs(Ability::Adjustments)?;
        for strategy in rig.strategies() {
            let caller = rig.caller(Quota::per_minute(10).strategy(strategy))?;
            let old = caller.enforcer.reserve(&caller.key, 8).await.unwrap();
            caller.clock.advance(seconds(120));
            assert!(caller.passes(9).await);
            assert_eq!(old.settle(0).await.remaining(), Some(1), "{strategy:?}");
        }
    }

    async fn a_refund_never_lifts_a_budget_above_its_limit(rig) {
        rig.needs(Ability::Adjustments)?;
        for strategy in rig.strategies() {
            let caller = rig.caller(Quota::per_minute(10).strategy(strategy))?;
            assert!(caller.passes(10).await);
            for (units, left) in [(1, 1), (u64::MAX, 10), (1, 10)] {
                caller.enforcer.refund(&caller.key, units).await.unwrap();
                assert_eq!(caller.remaining().await, Some(left), "{strategy:?}");
            }
            assert_eq!(caller.passing(12, AT_ONCE).await, 10);
        }
    }

    async fn a_lockout_outlasts_the_window_and_grows_to_its_ceiling(rig) {
        for strategy in rig.strategies() {
            let lockout = Lockout::new(seconds(60)).up_to(seconds(200));
            let quota = Quota::per_second(10).strategy(strategy);
            let caller = rig.caller_with(Enforcer::builder("testkit").quota(quota).lockout(lockout))?;
            assert!(caller.passes(10).await);
            for length in [60, 120, 200, 200] {
                caller.waits(10, seconds(length)).await;
            }
            caller.clock.advance(seconds(200));
            assert!(caller.passes(10).await);
            caller.waits(10, seconds(60)).await;
        }
    }

    async fn a_block_holds_until_it_ends_or_is_lifted(rig) {
        rig.needs(Ability::Blocks)?;
        for strategy in rig.strategies() {
            let caller = rig.caller(Quota::per_day(5).strategy(strategy))?;
            caller.enforcer.block(&caller.key, seconds(30)).await.unwrap();
            assert!(caller.spend(1).await.is_blocked());
            caller.waits(1, seconds(30)).await;

            caller.enforcer.block(&caller.key, std::time::Duration::MAX).await.unwrap();
            assert!(!caller.passes(1).await);
            caller.enforcer.unblock(&caller.key).await.unwrap();
            assert_eq!(caller.spend(1).await.remaining(), Some(3), "{strategy:?}");
        }
    }

    async fn a_reset_gives_a_fresh_budget(rig) {
        rig.needs(Ability::Adjustments)?;
        for strategy in rig.strategies() {
            let caller = rig.caller(Quota::per_day(5).strategy(strategy))?;
            assert!(caller.passes(5).await);
            caller.enforcer.reset(&caller.key).await.unwrap();
            assert_eq!(caller.passing(9, AT_ONCE).await, 5, "{strategy:?}");
        }
    }

    async fn a_shadow_limit_reports_and_refuses_nothing(rig) {
        for strategy in rig.strategies() {
            let builder = Enforcer::builder("testkit")
                .shadow("trial", Quota::per_hour(1).strategy(strategy))
                .quota(Quota::per_hour(3).strategy(strategy));
            let caller = rig.caller_with(builder)?;
            for (allowed, left, shadowed) in [(true, 2, 0), (true, 1, 1), (true, 0, 1), (false, 0, 1), (false, 0, 1)] {
                let verdict = caller.spend(1).await;
                let seen = (verdict.allowed(), verdict.remaining(), verdict.shadowed().count());
                assert_eq!(seen, (allowed, Some(left), shadowed), "{strategy:?}");
            }
        }
    }

    async fn usage_lists_each_enforced_limit(rig) {
        let builder = Enforcer::builder("testkit")
            .limit("minute", Quota::per_minute(10).strategy(Strategy::FixedWindow))
            .limit("month", Quota::per_month(10_000))
            .shadow("trial", Quota::per_hour(1));
        let caller = rig.caller_with(builder)?;
        assert!(caller.passes(4).await);
        let usage = caller.enforcer.usage(&caller.key).await.unwrap();
        let rows: Vec<_> =
            usage.iter().map(|row| (row.name(), row.limit(), row.used(), row.reset_after())).collect();
        assert_eq!(rows, [("minute", 10, Some(4), seconds(60)), ("month", 10_000, Some(4), seconds(31 * 86_400))]);
    }
}
