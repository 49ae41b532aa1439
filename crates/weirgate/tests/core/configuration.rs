//! Quotas as people type them, and settings that cannot work.

use std::time::Duration;

use weirgate::ConfigErrorKind::{Conflict, Invalid, Missing, Unsupported};
use weirgate::gate::Options;
use weirgate::{ConfigError, Enforcer, Fail, Headers, Lockout, Plan, Proxies, Quota, Strategy};

use crate::support::{Flaky, api, gate, seconds};

#[test]
fn quotas_parse_as_people_type_them_and_print_back() {
    for (text, quota) in [
        ("100/1m", Quota::per_minute(100)),
        ("100/min", Quota::per_minute(100)),
        ("10 per second", Quota::per_second(10)),
        ("5/30s", Quota::new(5, seconds(30))),
        ("1000 / Day", Quota::per_day(1_000)),
        (" 1,000 requests per 2 hours\r\n", Quota::new(1_000, seconds(7_200))),
        ("10\u{a0}r/s", Quota::per_second(10)),
        ("3 an hour", Quota::per_hour(3)),
        ("1_000/1h 30m", Quota::new(1_000, seconds(5_400))),
        ("2/500ms", Quota::new(2, Duration::from_millis(500))),
        ("10000/month", Quota::per_month(10_000)),
        ("7/30d", Quota::new(7, seconds(30 * 86_400))),
        ("0/s", Quota::per_second(0)),
    ] {
        assert_eq!(text.parse(), Ok(quota), "{text}");
        assert_eq!(quota.to_string().parse(), Ok(quota), "{quota}");
    }
}

#[test]
fn a_quota_that_is_unclear_is_refused_and_quoted() {
    for text in [
        "",
        "100",
        "/m",
        "100/",
        "-1/s",
        "1.5/s",
        "1,5/s",
        "10k/day",
        "5/1M",
        "5/fortnight",
        "é/é",
        "99999999999999999999/s",
        "5/10",
        "5/s/s",
        "100/.5s",
        "1/18446744073709551615.5s 0.5s",
    ] {
        let error = text.parse::<Quota>().expect_err(text);
        assert!(error.to_string().starts_with(&format!("invalid quota `{text}`: ")), "{error}");
    }
}

#[test]
fn a_bad_setting_fails_with_its_name_its_value_and_the_rule() {
    fn error<T>(result: Result<T, ConfigError>) -> ConfigError {
        result.err().expect("the setting must be refused")
    }
    let five = Quota::per_minute(5);
    let built = |quota| error(api(quota).build());
    let lockout = |first| Lockout::new(seconds(first));

    for (error, kind, words) in [
        (built(Quota::new(5, Duration::ZERO)), Invalid, "quota `5/0s`: a period is between"),
        (built(Quota::new(5, Duration::MAX)), Invalid, "10 years"),
        (built(Quota::per_second(u64::MAX)), Invalid, "at most 15 digits"),
        (built(five.burst(0)), Invalid, "burst `0`: a burst is at least 1"),
        (built(Quota::per_day(1).burst(1_000_000)), Invalid, "century"),
        (
            built(five.burst(2).strategy(Strategy::FixedWindow)),
            Conflict,
            "`burst` conflicts with `strategy`",
        ),
        (built(five.refill_every(seconds(7))), Invalid, "refill_every `7s`"),
        (built(Quota::per_month(5).strategy(Strategy::Gcra)), Conflict, "write `30d`"),
        (built(Quota::per_day(70_000).strategy(Strategy::SlidingLog)), Invalid, "at most 10,000"),
        (error(Enforcer::builder("api").build()), Missing, "`quota` is missing"),
        (error(Enforcer::builder("a\nb").quota(five).build()), Invalid, "name `a\\nb`"),
        (error(api(five).limit("API", five).build()), Invalid, "a name of its own"),
        (error(api(five).secret("").build()), Invalid, "must not be empty"),
        (error(api(five).deadline(Duration::ZERO).build()), Invalid, "deadline `0s`"),
        (
            error(api(five).replicas(2).fail(Fail::Open).build()),
            Conflict,
            "`replicas` conflicts with `fail`",
        ),
        (
            error(api(five).lockout(lockout(10)).build()),
            Conflict,
            "`lockout` conflicts with `quota`",
        ),
        (error(api(five).lockout(lockout(90).up_to(seconds(60))).build()), Invalid, "ceiling"),
        (
            error(Enforcer::builder("api").shadow("s", five).lockout(lockout(90)).build()),
            Conflict,
            "`lockout` conflicts with `shadow`",
        ),
        (
            error(api(five).plan("x", Plan::unlimited().limit("a", five)).build()),
            Conflict,
            "`limit` conflicts with `unlimited`",
        ),
        (
            error(Enforcer::builder("api").plan("pro", five).default_plan("free").build()),
            Invalid,
            "[\"pro\"]",
        ),
        (
            error(api(five).headers(Headers::DRAFT_7 | Headers::DRAFT_11).build()),
            Invalid,
            "DRAFT_7 | DRAFT_11",
        ),
        (error(api(five).store(Flaky::default()).build().unwrap().sync()), Unsupported, "flaky"),
        (error(Proxies::networks(["10.0.0.0/33"])), Invalid, "`10.0.0.0/33`"),
        (
            built(five.refill_every(seconds(12)).strategy(Strategy::Gcra)),
            Conflict,
            "only TokenBucket",
        ),
        (error(api(five).plan("x", five).plan("x", five).build()), Invalid, "plan `x`"),
        (error(api(five).plan("x", five).default_plan("x").build()), Conflict, "`default_plan`"),
        (error(api(five).lease(5, seconds(1)).build()), Conflict, "local already"),
        (error(Proxies::networks([""; 0])), Missing, "at least one address"),
        (error(gate(1).route_cost("FETCH /a", 2)), Invalid, "an HTTP method"),
        (error(gate(1).route_cost("/*/a", 2)), Invalid, "comes last"),
        (error(gate(1).route_cost("/a?b=c", 2)), Invalid, "no query"),
        (error(Proxies::hops(0)), Invalid, "hops `0`"),
        (error(gate(1).key_header("x api")), Invalid, "key_header `x api`"),
        (error(gate(1).ipv6_prefix(129)), Invalid, "`129`"),
        (error(gate(1).status(200)), Invalid, "status `200`"),
        (error(gate(1).route_cost("login", 2)), Invalid, "starts with `/`"),
        (error(gate(1).route_cost("/users/:id", 2)), Invalid, "`{name}`"),
        (error(gate(1).plan(|_| None)), Conflict, "no named plans"),
        (
            error(gate(1).key_verified_header("X-Key").unwrap().key_header("x-key")),
            Conflict,
            "`key_header` conflicts with `key_verified_header`",
        ),
        (error(api(five).service("").build()), Invalid, "service ``"),
        (
            error(gate(1).reserve().unwrap().hide_from_handlers()),
            Conflict,
            "`reserve` conflicts with `hide_from_handlers`",
        ),
    ] {
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(error.setting()), "{error}");
    }
}

#[test]
#[should_panic = "invalid quota `5/0s`: a period is between"]
fn new_panics_with_the_error_that_build_returns() {
    let _ = Enforcer::new(Quota::new(5, Duration::ZERO));
}

#[test]
fn an_enforcer_shows_its_settings() {
    let enforcer = api(Quota::per_minute(5)).fail(Fail::Closed).build().unwrap();
    assert_eq!(enforcer.quotas(), [("api", Quota::per_minute(5))]);
    assert_eq!(enforcer.fail_policy(), Fail::Closed);
    assert!(enforcer.set_quota(Quota::new(1, Duration::ZERO)).is_err());
    assert_eq!(enforcer.quotas(), [("api", Quota::per_minute(5))], "a bad change changes nothing");
}
