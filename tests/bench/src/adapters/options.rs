//! What each option of the gate costs, on axum.

use std::hint::black_box;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{HeaderValue, Uri};
use tower::{Layer, Service};
use weirgate_axum::{
    Account, ConfigError, Enforcer, Headers, Options, PlanLookup, Proxies, RateLimit,
};

use super::tower::{hello, request};
use super::{PLENTY, USUAL, quota, requests};
use crate::timing::{Contender, heading, race};

/// Every request has a path, one of 1,000 API keys, and `hops` entries in X-Forwarded-For.
fn through<'a, S>(mut service: S, hops: usize) -> Contender<'a>
where
    S: Service<
            axum::http::Request<Body>,
            Response = axum::http::Response<Body>,
            Error: std::fmt::Debug,
        > + 'a,
{
    let value = |text: String| HeaderValue::from_static(text.leak());
    let proxies = ", 10.0.0.1".repeat(hops - 1);
    let chains: Vec<_> =
        (0..1_000).map(|n| value(format!("198.19.{}.{}{proxies}", n / 250, n % 250))).collect();
    let keys: Vec<_> = (0..1_000).map(|number| value(format!("sk-{number:032}"))).collect();
    let mut next = (0..1_000).cycle();
    requests(200, async move |peer| {
        let (mut request, index) = (request(ConnectInfo(peer)), next.next().unwrap());
        *request.uri_mut() = Uri::from_static("/api/users/7");
        request.headers_mut().insert("x-forwarded-for", chains[index].clone());
        request.headers_mut().insert("x-api-key", keys[index].clone());
        black_box(service.call(request).await).unwrap().status().as_u16()
    })
}

fn cases() -> Result<Vec<(&'static str, RateLimit, usize)>, ConfigError> {
    let limit = || RateLimit::new(quota(USUAL));
    let planned = || {
        Enforcer::builder("api")
            .quota(quota(USUAL))
            .plan("pro", quota(USUAL))
            .build()
            .map(RateLimit::new)
    };
    let lookup =
        PlanLookup::new("x-api-key", async |_| std::io::Result::Ok(Some(Account::on_plan("pro"))));
    let trusting =
        || Proxies::networks(["198.18.0.0/16", "10.0.0.0/8"]).map(|proxies| limit().trust(proxies));
    Ok(vec![
        ("a limit of 1,000,000", RateLimit::new(quota(PLENTY)), 1),
        ("draft 11 fields", limit().headers(Headers::DRAFT_11)?, 1),
        ("legacy fields", limit().headers(Headers::LEGACY)?, 1),
        ("1 trusted proxy", trusting()?, 1),
        ("3 trusted proxies", trusting()?, 3),
        ("30 trusted proxies", trusting()?, 30),
        ("a verified header as key", limit().key_verified_header("x-api-key")?, 1),
        ("a header and the address", limit().key_header("x-api-key")?, 1),
        ("a route's cost", limit().route_cost("GET /api/users/{id}", 2)?, 1),
        ("exemptions", limit().exempt_paths(["/health"])?.exempt_networks(["192.0.2.0/24"])?, 1),
        ("a plan from a closure", planned()?.plan(|_| Some("pro".into()))?, 1),
        ("a plan from a cached lookup", planned()?.plan_lookup(lookup)?, 1),
        ("in flight", limit().in_flight(10), 1),
        ("count by response, refunded", limit().count_if(|status| !status.is_success())?, 1),
    ])
}

#[tokio::main(flavor = "current_thread")]
pub async fn options() {
    heading(&["ns added to an axum request", "defaults", "this", "times as long"]);
    for (case, limit, hops) in cases().unwrap() {
        let plain = RateLimit::new(quota(USUAL)).layer(hello());
        let [empty, plain, this] = race([
            through(hello(), hops),
            through(plain, hops),
            through(limit.layer(hello()), hops),
        ]);
        println!(
            "| {case} | {:.0} | {:.0} | {:.2} |",
            plain - empty,
            this - empty,
            (this - empty) / (plain - empty)
        );
    }
}
