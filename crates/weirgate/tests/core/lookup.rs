//! Plans that are looked up by credential.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use weirgate::gate::{Account, Gate, Options, PlanLookup};
use weirgate::{Fail, ManualClock, Quota};

use crate::support::{Plain, api, gate, request, seconds};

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
        Ok(pass.admission(|| None).unwrap().verdict().remaining().unwrap())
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

#[tokio::test]
async fn a_handler_gets_the_key_the_plan_and_the_account() {
    let rig = Rig::new(Fail::Local);
    *rig.answer.lock().unwrap() = Ok(Some(Account::on_plan("pro").key("acme").with_data(42_u32)));
    for (credential, key, plan, data) in
        [("sk-1", Some("acme"), Some("pro"), Some(&42_u32)), ("guess", None, None, None)]
    {
        let pass = rig.gate.admit(&request("GET /").with("x-api-key", credential)).await.unwrap();
        let limits = pass.admission(|| None).unwrap();
        assert_eq!((limits.key().unwrap().as_str(), limits.plan()), (key, plan));
        assert_eq!(limits.account().and_then(Account::data), data);
    }
}

#[tokio::test]
async fn a_lookup_needs_no_named_plans_and_names_exempt_callers_too() {
    let lookup =
        PlanLookup::new("x-api-key", async |_| Ok::<_, String>(Some(Account::new().key(7))));
    let gate = gate(1).plan_lookup(lookup).unwrap().exempt_paths(["/me"]).unwrap();
    for (line, is_allowed) in [("GET /", true), ("GET /", false), ("GET /me", true)] {
        let pass = gate.admit(&request(line).with("x-api-key", "k")).await;
        assert_eq!(
            pass.ok().map(|pass| pass.admission(|| None).unwrap().account().is_some()),
            is_allowed.then_some(true)
        );
    }
}

#[tokio::test]
async fn a_credential_that_is_created_after_its_first_use_is_soon_known() {
    let rig = Rig::new(Fail::Local);
    let account = std::mem::replace(&mut *rig.answer.lock().unwrap(), Ok(None));
    assert_eq!(rig.call("sk-1").await, Ok(2));
    *rig.answer.lock().unwrap() = account;
    rig.clock.advance(seconds(10));
    assert_eq!(rig.call("sk-1").await, Ok(99));
}

#[tokio::test]
async fn an_addresss_queue_of_lookups_has_a_bound_and_survives_cancellations() {
    let rig = Rig::new(Fail::Closed);
    let credentials = Vec::from_iter((0..1_001).map(|number| format!("sk-{number}")));
    let mut calls =
        Vec::from_iter(credentials.iter().map(|credential| Box::pin(rig.call(credential))));
    for call in &mut calls[..1_000] {
        assert!(futures_util::poll!(call).is_pending());
    }
    assert_eq!((calls.pop().unwrap().await, rig.lookups.load(Relaxed)), (Err(503), 10));
    calls.drain(5..950);
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert_eq!(rig.call("sk-0").await, Ok(44));
}
