//! Hooks and the log.

use std::sync::{Arc, Mutex};

use weirgate::gate::Options;
use weirgate::{Key, ManualClock, Outcome, Proxies, Quota};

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
        (gate(9), forwarded.clone().from("10.0.0.1"), ".trust(Proxies::hops(1)?)"),
        (trusting(Proxies::hops(1)), forwarded.clone(), "Proxies::and_peers"),
        (trusting(Proxies::platform("x-real-ip")), forwarded.from("10.0.0.1"), "Proxies::header"),
    ] {
        let log = Log::capture();
        assert!((0..3).all(|_| decide(&gate, &request).is_ok()));
        assert!(matches!(&*log.lines(), [line] if line.contains(fix)), "{:?}", log.lines());
    }
}
