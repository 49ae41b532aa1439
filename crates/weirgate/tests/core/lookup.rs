//! Plans that are looked up by credential.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use weirgate::gate::{Account, Gate, Options, PlanLookup};
use weirgate::{Fail, ManualClock, Quota};

use crate::support::{Plain, api, request, seconds};

struct Rig {
    gate: Gate<Plain>,
    clock: ManualClock,
    lookups: Arc<AtomicUsize>,
    /// What the database says of credentials that start with `sk-`.
    answer: Arc<Mutex<Result<Option<Account>, &'static str>>>,
}

impl Rig {
    fn new(fail: Fail) -> Self {
        let (clock, lookups) = (ManualClock::new(), Arc::<AtomicUsize>::default());
        let answer = Arc::new(Mutex::new(Ok(Some(Account::on_plan("pro").key("acme")))));
        let (counted, database) = (lookups.clone(), answer.clone());
        let lookup = PlanLookup::new("x-api-key", move |credential| {
            counted.fetch_add(1, Relaxed);
            let found = if credential.starts_with("sk-") {
                database.lock().unwrap().clone()
            } else {
                Ok(None)
            };
            async {
                tokio::task::yield_now().await;
                found
            }
        });
        let builder = api(Quota::per_day(3)).plan("pro", Quota::per_day(100)).clock(clock.clone());
        let gate = Gate::new(builder.fail(fail).build().unwrap()).plan_lookup(lookup).unwrap();
        Self { gate, clock, lookups, answer }
    }

    /// What remains, or the status of the refusal.
    async fn call(&self, credential: &str) -> Result<u64, u16> {
        let pass = self.gate.admit(&request("GET /").with("x-api-key", credential)).await;
        let pass = pass.map_err(|refusal| refusal.status_code())?;
        Ok(self.gate.admission(&pass, || None).unwrap().verdict().remaining().unwrap())
    }
}

#[tokio::test]
async fn concurrent_requests_share_one_lookup_and_credentials_share_their_account() {
    let rig = Rig::new(Fail::Local);
    assert!(join_all((0..20).map(|_| rig.call("sk-1"))).await.iter().all(Result::is_ok));
    assert_eq!(rig.lookups.load(Relaxed), 1);
    assert_eq!(rig.call("sk-2").await, Ok(79));
}

#[tokio::test]
async fn guesses_count_against_the_address_and_cannot_flood_the_lookup() {
    let rig = Rig::new(Fail::Local);
    assert_eq!(rig.call("sk-1").await, Ok(99));
    let guesses: Vec<_> = (0..500).map(|guess| guess.to_string()).collect();
    let results = join_all(guesses.iter().map(|guess| rig.call(guess))).await;
    assert_eq!((results.iter().flatten().count(), rig.lookups.load(Relaxed)), (3, 11));
    assert_eq!(rig.call("sk-1").await, Ok(98), "a known credential is unharmed");
}

#[tokio::test]
async fn a_known_credential_outlives_an_outage_but_not_its_revocation() {
    let rig = Rig::new(Fail::Local);
    assert_eq!(rig.call("sk-1").await, Ok(99));
    for (answer, left) in
        [(Err("down"), 98), (Ok(Some(Account::on_plan("pro").key("other"))), 99), (Ok(None), 2)]
    {
        *rig.answer.lock().unwrap() = answer;
        rig.clock.advance(seconds(60));
        assert_eq!(rig.call("sk-1").await, Ok(left));
    }
}

#[tokio::test]
async fn a_failed_lookup_gets_the_default_plan_unless_the_policy_is_closed() {
    for (fail, expected) in [(Fail::Local, Ok(2)), (Fail::Open, Ok(2)), (Fail::Closed, Err(503))] {
        let rig = Rig::new(fail);
        *rig.answer.lock().unwrap() = Err("down");
        assert_eq!(rig.call("sk-1").await, expected);
    }
}

#[tokio::test]
async fn hanging_up_on_a_renewal_does_not_keep_a_revoked_credential() {
    let rig = Rig::new(Fail::Local);
    assert_eq!(rig.call("sk-1").await, Ok(99));
    *rig.answer.lock().unwrap() = Ok(None);
    rig.clock.advance(seconds(60));
    assert!(futures_util::poll!(Box::pin(rig.call("sk-1"))).is_pending());
    assert_eq!(rig.call("sk-1").await, Ok(2));
}

#[tokio::test]
async fn a_lookup_that_hangs_meets_the_fail_policy() {
    let clock = ManualClock::new();
    let builder = api(Quota::per_day(3))
        .plan("pro", Quota::per_day(9))
        .fail(Fail::Closed)
        .clock(clock.clone());
    let lookup =
        PlanLookup::new("x-api-key", |_| std::future::pending::<Result<Option<String>, String>>());
    let gate = Gate::<Plain>::new(builder.build().unwrap()).plan_lookup(lookup).unwrap();
    let request = request("GET /").with("x-api-key", "sk-1");
    let mut calls = join_all((0..3).map(|_| gate.admit(&request)));
    assert!(futures_util::poll!(&mut calls).is_pending());
    clock.advance(seconds(5));
    let statuses = calls.await.into_iter().map(|call| call.unwrap_err().status_code());
    assert_eq!(Vec::from_iter(statuses), [503; 3], "those behind the first wait no longer");
}

#[tokio::test]
async fn a_lookups_error_is_kept_but_not_shown() {
    let rig = Rig::new(Fail::Closed);
    *rig.answer.lock().unwrap() = Err("no row for sk-1");
    let refusal = rig.gate.admit(&request("GET /").with("x-api-key", "sk-1")).await.unwrap_err();
    let error: &dyn Error = refusal.verdict().error().unwrap();
    assert!(!format!("{refusal:?} {error}").contains("sk-1"));
    assert_eq!(error.source().and_then(Error::source).unwrap().to_string(), "no row for sk-1");
}
