//! What ends a lease early. The Redis suite holds several processes to the leases' bounds.

use std::sync::Arc;

use weirgate::store::StoreErrorKind::Unavailable;
use weirgate::{Enforcer, Quota};

use crate::support::{Flaky, api, seconds};

/// An enforcer whose key has used all of its 10 units, and has been denied.
async fn exhausted() -> (Enforcer, Arc<Flaky>) {
    let store = Arc::new(Flaky::default());
    let builder = api(Quota::per_day(10)).plan("pro", Quota::per_day(20)).store(store.clone());
    let enforcer = builder.lease(4, seconds(60)).build().unwrap();
    for call in 1..=11 {
        assert_eq!(enforcer.enforce("key", 1).await.allowed(), call <= 10);
    }
    (enforcer, store)
}

#[tokio::test]
async fn a_remembered_denial_does_not_outlast_a_refund() {
    let (enforcer, _) = exhausted().await;
    enforcer.refund("key", 1).await.unwrap();
    assert_eq!(enforcer.enforce("key", 1).await.remaining(), Some(0));
    assert!(!enforcer.enforce("key", 1).await.allowed());
}

#[tokio::test]
async fn nor_does_it_speak_for_another_plan() {
    let (enforcer, _) = exhausted().await;
    assert_eq!(enforcer.plan("pro").enforce("key", 1).await.remaining(), Some(9));
}

#[tokio::test]
async fn a_lease_that_cannot_be_renewed_meets_the_fail_policy() {
    let (enforcer, store) = exhausted().await;
    store.set(Some(Unavailable));
    let verdict = enforcer.enforce("other", 1).await;
    assert_eq!((verdict.is_degraded(), verdict.remaining()), (true, Some(9)));
    assert!(!enforcer.enforce("key", 2).await.allowed(), "the spent key gets no fresh budget");
}
