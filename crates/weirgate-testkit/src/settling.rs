//! Reservations that overlap, alone and under a lockout.

use futures_util::future::join_all;
use weirgate::store::Ability;
use weirgate::{Enforcer, Lockout, Quota};

use crate::rig::{Caller, Rig, Skipped, seconds};

fn login_guard(rig: &Rig) -> Result<Caller, Skipped> {
    let quarter = seconds(900);
    rig.caller_with(
        Enforcer::builder("testkit").quota(Quota::new(30, quarter)).lockout(Lockout::new(quarter)),
    )
}

crate::cases! {
    async fn a_refund_is_only_of_what_has_not_drained_whatever_was_refunded_before(rig) {
        rig.needs(Ability::Adjustments)?;
        // One unit drains each second. Two reservations of 50 are made, and one is refunded at once. Then come
        // a wait and a spend of 50, and the other is refunded.
        for (refunded_first, wait, left) in [(0, 50, 50), (0, 40, 50), (0, 0, 50), (1, 40, 50)] {
            let caller = rig.caller(Quota::new(100, seconds(100)))?;
            let mut both = Vec::new();
            for _ in 0..2 {
                both.push(caller.enforcer.reserve(&caller.key, 50).await.unwrap());
            }
            let _ = both.remove(refunded_first).settle(0).await;
            caller.clock.advance(seconds(wait));
            assert!(caller.passes(50).await);
            assert_eq!(both.remove(0).settle(0).await.remaining(), Some(left), "{refunded_first}, {wait}");
        }
    }

    async fn the_refund_of_a_later_charge_takes_nothing_from_an_earlier_one(rig) {
        rig.needs(Ability::Adjustments)?;
        let caller = rig.caller(Quota::new(100, seconds(100)))?;
        assert!(caller.passes(20).await);
        let earlier = caller.enforcer.reserve(&caller.key, 30).await.unwrap();
        let later = caller.enforcer.reserve(&caller.key, 40).await.unwrap();
        assert!(caller.passes(10).await);
        let _ = later.settle(0).await;
        caller.clock.advance(seconds(10));
        assert_eq!(earlier.settle(0).await.remaining(), Some(80));
    }

    async fn only_what_is_spent_for_good_earns_a_lockout(rig) {
        for (failures, is_dropped, is_locked_out) in [(0, false, false), (29, false, false), (30, false, true), (30, true, true)] {
            let caller = login_guard(rig)?;
            let attempts = join_all((0..31).map(|_| caller.enforcer.reserve(&caller.key, 1))).await;
            let admitted = Vec::from_iter(attempts.into_iter().flatten());
            assert_eq!(admitted.len(), 30);
            for (index, attempt) in admitted.into_iter().enumerate() {
                if !is_dropped {
                    let _ = attempt.settle((index < failures).into()).await;
                }
            }
            rig.idle().await;
            caller.clock.advance(seconds(60));
            assert_eq!(caller.spend(1).await.retry_after(), is_locked_out.then_some(seconds(840)), "{failures}");
        }
    }

    async fn an_unblock_lifts_a_lockout_that_was_still_to_come(rig) {
        let caller = login_guard(rig)?;
        let open = caller.enforcer.reserve(&caller.key, 30).await.unwrap();
        assert!(!caller.passes(1).await);
        caller.enforcer.unblock(&caller.key).await.unwrap();
        assert!(!open.settle(30).await.is_blocked());
    }

    async fn a_reservation_that_is_never_settled_does_not_put_lockouts_off_for_good(rig) {
        let caller = login_guard(rig)?;
        std::mem::forget(caller.enforcer.reserve(&caller.key, 1).await);
        for _ in 0..2 {
            caller.clock.advance(seconds(450));
            let _ = caller.enforcer.reserve(&caller.key, 1).await.unwrap().settle(1).await;
        }
        assert!(caller.passes(29).await);
        assert!(caller.spend(1).await.is_blocked());
    }
}
