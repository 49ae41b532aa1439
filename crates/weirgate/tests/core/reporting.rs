//! Hooks and the log.

use std::sync::{Arc, Mutex};

use weirgate::gate::{Gate, Options};
use weirgate::{Event, Key, ManualClock, Outcome, Proxies, Quota};

use crate::support::{Log, api, decide, gate, request, seconds, sync};

#[test]
fn hooks_get_the_key_the_cost_and_the_verdict() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let hook = |name| {
        let seen = seen.clone();
        move |key: &Key<'_>, cost, verdict: &weirgate::Verdict| {
            seen.lock().unwrap().push((name, key.reveal(), cost, verdict.outcome()));
        }
    };
    let enforcer =
        sync(api(Quota::per_hour(3)).on_decision(hook("any")).on_limited(hook("limited")));
    let _ = (enforcer.enforce("a", 2), enforcer.peek("a"), enforcer.enforce("a", 3));
    assert_eq!(
        *seen.lock().unwrap(),
        [
            ("any", "text:a".into(), 2, Outcome::Ok),
            ("any", "text:a".into(), 3, Outcome::Limited),
            ("limited", "text:a".into(), 3, Outcome::Limited),
        ]
    );
}

#[test]
fn a_flood_logs_one_line_a_second_and_never_the_key() {
    let (log, clock) = (Log::capture(), ManualClock::new());
    let enforcer = sync(api(Quota::per_hour(1)).clock(clock.clone()));
    for _ in 0..3 {
        (0..1_000).for_each(|_| drop(enforcer.enforce("sk-secret", 1)));
        clock.advance(seconds(1));
    }
    assert_eq!(log.lines().len(), 3);
    for line in log.lines() {
        assert!(
            line.contains("rate_limit.exceeded") && line.contains("limit=1 remaining=0"),
            "{line}"
        );
        assert!(!line.contains("secret"));
    }
}

#[test]
fn likely_mistakes_are_reported_once_with_the_fix() {
    let forwarded = request("GET /").with("x-forwarded-for", "203.0.113.7");
    let trusting = |proxies: Result<_, _>| gate(9).trust(proxies.unwrap());
    for (gate, request, fix) in [
        (gate(9), request("GET /").from("nowhere"), "no peer address"),
        (
            gate(9).key_global().exempt_networks(["10.0.0.0/8"]).unwrap(),
            request("GET /").from(""),
            ".peer(closure)",
        ),
        (gate(9), forwarded.clone().from("10.0.0.1"), ".trust(Proxies::hops(1)?)"),
        (trusting(Proxies::hops(1)), forwarded.clone(), "Proxies::and_peers"),
        (trusting(Proxies::platform("x-real-ip")), forwarded.from("10.0.0.1"), "Proxies::header"),
    ] {
        let log = Log::capture();
        assert!((0..3).all(|_| decide(&gate, &request).is_ok()));
        assert!(matches!(&*log.lines(), [line] if line.contains(fix)), "{:?}", log.lines());
    }
}

#[test]
fn an_unknown_plan_gets_the_default_and_one_report_that_names_both() {
    let enforcer = || api(Quota::per_hour(3)).plan("pro", Quota::per_hour(9)).build().unwrap();
    let (direct, by_gate) =
        (sync(api(Quota::per_hour(3)).plan("pro", Quota::per_hour(9))), Gate::new(enforcer()));
    let by_gate = by_gate.plan(|_| Some("Pro".into())).unwrap();
    let calls: [&dyn Fn() -> bool; 2] =
        [&|| direct.plan("Pro").enforce("key", 1).allowed(), &|| {
            decide(&by_gate, &request("GET /")).is_ok()
        }];
    for call in calls {
        let log = Log::capture();
        assert!((0..3).all(|_| call()));
        assert!(
            matches!(&*log.lines(), [line] if line.contains(r#""Pro""#) && line.contains(r#""pro""#)),
            "{:?}",
            log.lines()
        );
        assert!(!call());
    }
}

#[test]
fn the_log_names_the_addresss_limit_when_that_refuses() {
    let (log, gate) = (Log::capture(), gate(9).key_header("x-api-key").unwrap());
    let gate = gate.address_limit(Quota::per_hour(1)).unwrap();
    assert_eq!(
        [(); 2].map(|()| decide(&gate, &request("GET /").with("x-api-key", "k")).is_ok()),
        [true, false]
    );
    assert!(
        log.lines()[0].contains(r#"policy="address" limit=1 remaining=0"#),
        "{:?}",
        log.lines()
    );
}

#[test]
fn an_observer_hears_the_plan_and_the_cost() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let heard = seen.clone();
    let builder = api(Quota::per_hour(3)).plan("pro", Quota::per_hour(9)).observer(
        move |event: &Event<'_>| {
            if let Event::Decided { enforcer, plan, cost, .. } = *event {
                heard.lock().unwrap().push((enforcer, plan, cost));
            }
        },
    );
    let enforcer = sync(builder);
    let _ = (enforcer.enforce("key", 2), enforcer.plan("pro").enforce("key", 5));
    assert_eq!(*seen.lock().unwrap(), [("api", None, 2), ("api", Some("pro"), 5)]);
}
