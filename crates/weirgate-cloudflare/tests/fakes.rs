//! The KV and binding stores, on fakes that keep Cloudflare's rules. `example-worker` runs them in workerd.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weirgate::store::StoreErrorKind;
use weirgate::{Clock, Enforcer, ManualClock, Quota, StoreError, Strategy};
use weirgate_cloudflare::{Binding, BindingStore, Kv, KvStore};

const SECOND: Duration = Duration::from_secs(1);

/// Each key's text, and when it was written.
#[derive(Clone, Default)]
struct FakeKv(Arc<Mutex<HashMap<String, (String, Duration)>>>, ManualClock);

impl Kv for FakeKv {
    async fn get(&self, key: &str) -> Result<Option<String>, StoreError> {
        Ok(self.0.lock().unwrap().get(key).map(|(text, _)| text.clone()))
    }

    async fn put(&self, key: &str, value: String, ttl: Duration) -> Result<(), StoreError> {
        assert!(ttl >= 60 * SECOND && key.len() <= 512);
        let (mut map, now) = (self.0.lock().unwrap(), self.1.now());
        if map.get(key).is_some_and(|(_, written)| now < *written + SECOND) {
            return Err(StoreError::new("kv", StoreErrorKind::Busy, "429"));
        }
        map.insert(key.into(), (value, now));
        Ok(())
    }
}

impl FakeKv {
    fn isolate(&self) -> Enforcer {
        let builder = Enforcer::builder("api")
            .quota(Quota::new(10, 10 * SECOND).strategy(Strategy::AlignedWindow));
        builder
            .store(KvStore::new(self.clone()).clock(self.1.clone()))
            .clock(self.1.clone())
            .build()
            .unwrap()
    }
}

async fn passing(enforcer: &Enforcer, calls: usize) -> usize {
    let mut passed = 0;
    for _ in 0..calls {
        let verdict = enforcer.enforce("key", 1).await;
        assert!(verdict.error().is_none());
        passed += usize::from(verdict.allowed());
    }
    passed
}

#[tokio::test]
async fn kv_passes_the_suite() {
    assert!(weirgate_testkit::check(KvStore::new(FakeKv::default())).await.passed.len() >= 12);
}

#[tokio::test]
async fn kv_limits_a_burst_and_the_budget_returns_with_a_short_window() {
    let kv = FakeKv::default();
    let isolate = kv.isolate();
    for wait in [9, 1] {
        assert_eq!(passing(&isolate, 100).await, if wait == 9 { 10 } else { 0 });
        kv.1.advance(wait * SECOND);
    }
    assert_eq!(passing(&isolate, 100).await, 10);
    assert!(
        kv.0.lock()
            .unwrap()
            .keys()
            .any(|key| key.starts_with("weirgate:1:") && key.ends_with(":1704067210"))
    );
}

#[tokio::test]
async fn isolates_learn_of_each_other_and_a_refused_write_is_not_lost() {
    let kv = FakeKv::default();
    let (first, second) = (kv.isolate(), kv.isolate());
    assert_eq!([passing(&first, 4).await, passing(&second, 3).await], [4, 3]);
    kv.1.advance(SECOND);
    assert_eq!(passing(&first, 1).await, 1);
    assert_eq!(passing(&second, 9).await, 2);
}

#[tokio::test]
async fn a_kv_entry_of_a_newer_format_is_refused_and_left_alone() {
    let kv = FakeKv::default();
    passing(&kv.isolate(), 1).await;
    kv.0.lock().unwrap().values_mut().for_each(|(text, _)| text.insert_str(0, "w2:"));
    let (before, isolate) = (kv.0.lock().unwrap().clone(), kv.isolate());
    for _ in 0..2 {
        kv.1.advance(3 * SECOND);
        for verdict in [isolate.enforce("key", 1).await, isolate.peek("key").await] {
            let error = verdict.error().unwrap().to_string();
            assert!(error.contains("newer version"), "{error}");
        }
    }
    assert_eq!(*kv.0.lock().unwrap(), before);
}

/// Allows five calls, and counts them all.
#[derive(Clone, Default)]
struct FakeBinding(Arc<Mutex<u64>>);

impl Binding for FakeBinding {
    async fn limit(&self, _: &str) -> Result<bool, StoreError> {
        let mut calls = self.0.lock().unwrap();
        *calls += 1;
        Ok(*calls <= 5)
    }
}

#[tokio::test]
async fn the_binding_is_called_once_a_unit_and_tells_only_what_it_knows() {
    let binding = FakeBinding::default();
    let enforcer = BindingStore::new(binding.clone(), 5, 60 * SECOND)
        .unwrap()
        .enforcer("api")
        .build()
        .unwrap();
    for (cost, allowed, wait, calls) in
        [(4, true, None, 4), (4, false, Some(60 * SECOND), 6), (u64::MAX, false, None, 6)]
    {
        let verdict = enforcer.enforce("key", cost).await;
        assert_eq!(
            (verdict.allowed(), verdict.retry_after(), *binding.0.lock().unwrap()),
            (allowed, wait, calls)
        );
        let fields: Vec<_> = verdict.headers().take(2).collect();
        assert_eq!(fields, [("ratelimit-limit", "5".into()), ("ratelimit-reset", "60".into())]);
    }
    assert_eq!(enforcer.reset("key").await.unwrap_err().kind(), StoreErrorKind::Unsupported);
    assert!(BindingStore::new(binding, 5, 30 * SECOND).is_err());
}

#[tokio::test]
async fn kv_that_takes_no_writes_is_reported_and_still_limits() {
    struct ReadOnly;

    impl Kv for ReadOnly {
        async fn get(&self, _: &str) -> Result<Option<String>, StoreError> {
            Ok(None)
        }

        async fn put(&self, _: &str, _: String, _: Duration) -> Result<(), StoreError> {
            Err(StoreError::new("kv", StoreErrorKind::Unavailable, "the day's writes are used up"))
        }
    }

    let (clock, quota) =
        (ManualClock::new(), Quota::per_minute(10).strategy(Strategy::AlignedWindow));
    let builder =
        Enforcer::builder("api").quota(quota).store(KvStore::new(ReadOnly).clock(clock.clone()));
    let enforcer = builder.clock(clock).build().unwrap();
    for call in 1..=30 {
        let verdict = enforcer.enforce("key", 1).await;
        assert_eq!((verdict.is_degraded(), verdict.allowed()), (call == 1, call <= 10));
    }
}
