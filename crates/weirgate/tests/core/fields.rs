//! What a caller is told.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};
use weirgate::store::StoreErrorKind;
use weirgate::{Enforcer, Fail, Headers, ManualClock, Quota, Refusal, Strategy, Verdict};

use crate::support::{Flaky, api, sync};

type Fields = Vec<(&'static str, Cow<'static, str>)>;

/// The fields of stacked limiters, innermost first, once an independent parser has accepted them.
fn render(verdicts: &[&Verdict]) -> String {
    let mut fields = Fields::new();
    verdicts.iter().for_each(|verdict| verdict.write_headers(&mut fields));
    for (name, value) in &fields {
        let parser = sfv::Parser::new(value.as_bytes());
        match *name {
            "ratelimit" if value.starts_with("limit") => {
                drop(parser.parse::<sfv::Dictionary>().unwrap())
            }
            "ratelimit" | "ratelimit-policy" => drop(parser.parse::<sfv::List>().unwrap()),
            _ => assert!(parser.parse::<sfv::Item>().unwrap().bare_item.as_integer().is_some()),
        }
    }
    fields.iter().map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>().join(" | ")
}

#[test]
fn each_family_has_its_own_syntax() {
    for (family, expected) in [
        (
            Headers::default(),
            "ratelimit-limit: 100 | ratelimit-remaining: 50 | ratelimit-reset: 30",
        ),
        (
            Headers::DRAFT_7,
            "ratelimit: limit=100, remaining=50, reset=30 | ratelimit-policy: 100;w=60",
        ),
        (Headers::DRAFT_11, r#"ratelimit: "api";r=50;t=30 | ratelimit-policy: "api";q=100;w=60"#),
        (Headers::DRAFT_12, r#"ratelimit: "api";a=50;w=30 | ratelimit-policy: "api";q=100;w=60"#),
        (
            Headers::LEGACY,
            "x-ratelimit-limit: 100 | x-ratelimit-remaining: 50 | x-ratelimit-reset: 1704067230",
        ),
        (Headers::NONE, ""),
    ] {
        let enforcer = sync(api(Quota::per_minute(100)).headers(family));
        assert_eq!(render(&[&enforcer.enforce("key", 50)]), expected);

        let refused = enforcer.enforce("key", 60);
        assert!(render(&[&refused]).ends_with("retry-after: 6"));
        assert!(refused.headers().map(|(name, _)| name).eq(family.names()));
    }
}

#[test]
fn a_denial_advertises_the_same_time_twice() {
    let enforcer = sync(api(Quota::per_minute(5)));
    assert!(enforcer.enforce("key", 5).allowed());
    let expected =
        "ratelimit-limit: 5 | ratelimit-remaining: 0 | ratelimit-reset: 12 | retry-after: 12";
    assert_eq!(render(&[&enforcer.enforce("key", 1)]), expected);
}

#[test]
fn extreme_numbers_and_odd_names_still_parse() {
    for family in [Headers::DRAFT_7, Headers::DRAFT_11, Headers::DRAFT_12] {
        let builder = Enforcer::builder(r#"a "b", \c;"#)
            .quota(Quota::per_day(999_999_999_999_999))
            .limit("tiny", "1/1us".parse().unwrap())
            .headers(family | Headers::DRAFT_6 | Headers::LEGACY);
        let enforcer = sync(builder);
        for cost in [1, 999_999_999_999_999, u64::MAX] {
            let verdict = enforcer.enforce("key", cost);
            assert!(render(&[&verdict]).contains(";w=1"));
            serde_json::from_str::<Value>(&Refusal::new(&verdict).into_body()).unwrap();
        }
    }
}

#[test]
fn under_stacked_limiters_the_tightest_wins_and_lists_hold_all() {
    let verdict = |name, limit, family| {
        let builder = Enforcer::builder(name).quota(Quota::per_minute(limit)).headers(family);
        sync(builder.clock(ManualClock::new())).enforce("key", 1)
    };
    let [loose, tight] = [100, 1].map(|limit| verdict("api", limit, Headers::DRAFT_6));
    for order in [[&loose, &tight], [&tight, &loose]] {
        assert_eq!(render(&order), render(&[&tight]));
    }
    let [loose, tight] = [100, 1].map(|limit| verdict("api", limit, Headers::DRAFT_7));
    let expected = "ratelimit: limit=1, remaining=0, reset=60 | ratelimit-policy: 1;w=60, 100;w=60";
    assert_eq!(render(&[&tight, &loose]), expected);

    let (inner, outer) =
        (verdict("api", 1, Headers::DRAFT_11), verdict("API", 60, Headers::DRAFT_11));
    let expected = r#"ratelimit: "api";r=0;t=60, "API-2";r=59;t=1 | ratelimit-policy: "api";q=1;w=60, "API-2";q=60;w=60"#;
    assert_eq!(render(&[&inner, &outer]), expected);
}

#[test]
fn a_shadow_limit_shows_the_caller_nothing() {
    let families = Headers::DRAFT_6 | Headers::DRAFT_11;
    let builder = Enforcer::builder("api").shadow("trial", Quota::per_hour(1)).headers(families);
    let enforcer = sync(builder);
    for _ in 0..3 {
        assert_eq!(render(&[&enforcer.enforce("key", 1)]), "");
    }
}

#[tokio::test]
async fn refusals_are_problem_documents() {
    let enforcer = sync(api(Quota::per_minute(1)));
    assert!(enforcer.enforce("key", 1).allowed());
    let limited = http::Response::<String>::from(Refusal::new(&enforcer.enforce("key", 1)));
    assert_eq!(limited.status(), 429);
    assert_eq!(limited.headers()["content-type"], "application/problem+json");
    assert_eq!(limited.headers()["cache-control"], "no-store");
    assert_eq!(limited.headers()["retry-after"], "60");
    assert_eq!(
        serde_json::from_str::<Value>(limited.body()).unwrap(),
        json!({
            "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
            "title": "Quota exceeded",
            "status": 429,
            "detail": "Too many requests. Try again in 60 s.",
            "violated-policies": ["api"],
        })
    );

    let store = Arc::new(Flaky::default());
    store.set(Some(StoreErrorKind::Unavailable));
    let closed = api(Quota::per_minute(1)).store(store).fail(Fail::Closed).build().unwrap();
    let failed = http::Response::<String>::from(Refusal::new(&closed.enforce("key", 1).await));
    assert_eq!((failed.status().as_u16(), failed.headers().len()), (503, 2));
    assert!(
        failed.body().contains("#temporary-reduced-capacity") && !failed.body().contains("flaky")
    );
}

#[test]
fn a_callers_text_cannot_forge_a_field() {
    let verdict = sync(api(Quota::per_minute(1))).enforce("key", 2);
    let refusal = Refusal::new(&verdict).header("x-user", "a\r\nset-cookie: b").header("X-Ok", "c");
    assert_eq!(refusal.added_headers().collect::<Vec<_>>(), [("x-ok", "c")]);
}

#[test]
fn usage_serialises_for_a_customers_page() {
    let enforcer = sync(api(Quota::per_hour(10).strategy(Strategy::FixedWindow)));
    assert!(enforcer.enforce("key", 3).allowed());
    let expected =
        json!([{ "name": "api", "limit": 10, "used": 3, "remaining": 7, "reset": 3_600 }]);
    assert_eq!(json!(enforcer.usage("key")), expected);
}
