//! Rules, behind any adapter.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weirgate::gate::Options;
use weirgate::{ManualClock, MemoryStore, Quota};
use weirgate_rules::Rules;
use weirgate_tests::{get, post};

use super::app::Distant;
use super::{Adapter, Server, header};

const RULES: &str = r#"
    limits = "10/min"
    tiers.pro = "100/min"
    proxies.networks = "127.0.0.1"
    exempt = { paths = "/health", networks = "127.0.0.9" }
    override = [{ key = "127.0.0.3", limits = "20/min" }, { key = "127.0.0.4", tier = "pro" }]
    rule = [
        { name = "export", routes = "/export/*", cost = 4 },
        { name = "sign-up", routes = "POST /sign-up", limits = "1/min", key = "global" },
        { name = "trial", routes = "/trial", limits = "0/min", shadow = true },
    ]
"#;

pub(crate) async fn mounted_rules_decide_and_are_swapped_live<A: Adapter>() {
    let rules = Rules::loader()
        .each_enforcer(|builder| builder.clock(ManualClock::new()))
        .text(RULES)
        .await
        .unwrap();
    let limit = rules
        .mount(A::limit)
        .message("no")
        .plan(|request| header::<A>(request, "x-tier").map(Into::into));
    let server = Server::<A>::new(limit.unwrap()).await;
    server
        .expect([
            (get("/"), "200 10 9"),
            (get("/export/all"), "200 10 5"),
            (get("/health/../export/all"), "200 10 1"),
            (get("/health"), "200."),
            (get("/").from(9), "200."),
            (get("/trial").from(5), "200 10 9"),
            (get("/").with("x-forwarded-for", "203.0.113.7"), "200 10 9"),
            (get("/").from(2).with("x-tier", "pro"), "200 100 99"),
            (get("/").from(3), "200 20 19"),
            (get("/").from(4), "200 100 99"),
            (post("/sign-up", ""), "200 1 0"),
            (post("/%73ign-up", "").from(2), "429 1 0"),
            (post("/sign-up/", "").from(2), "429 1 0"),
            (get("/trial/../export/all"), "429 10 1"),
            (get("/trial"), "200 10 0"),
            (get("/trial"), "429 10 0"),
        ])
        .await;
    assert_eq!(server.send(get("/export/all")).await.body, "no");

    rules
        .save(&RULES.replace("\"10/min\"", "\"30/min\"\nheaders = ['draft-11']"), RULES)
        .await
        .unwrap();
    assert_eq!(server.send(get("/")).await.field("ratelimit"), r#""1m";r=19;t=22"#);
}

pub(crate) async fn the_apps_own_caps_hold_under_rules_that_change_their_store<A: Adapter>() {
    let text = "limits = '9/min'\nrule = [{ name = 'trial', routes = '/', limits = '1/min', shadow = true }]";
    let is_distant = Arc::new(AtomicBool::new(true));
    let chosen = is_distant.clone();
    let loader = Rules::loader().each_enforcer(move |builder| match chosen.load(Relaxed) {
        true => builder.store(Distant(Some(MemoryStore::new()))).clock(ManualClock::new()),
        false => builder.clock(ManualClock::new()),
    });
    let rules = loader.text(text).await.unwrap();
    let limit = rules.mount(A::limit).in_flight(1).key_header("x-api-key").unwrap();
    let server = Server::<A>::new(limit.address_limit(Quota::per_minute(2)).unwrap()).await;
    let call = |key| get("/").with("x-api-key", key);
    server.expect([(call("a"), "200 2 1")]).await;
    is_distant.store(false, Relaxed);
    rules.save(text, text).await.unwrap();
    server.expect([(call("b"), "200 2 0"), (call("c"), "429 2 0")]).await;
}

pub(crate) async fn rules_name_the_key_and_the_platform<A: Adapter>() {
    let text =
        "limits = '1/min'\nkey = { verified_header = 'x-user' }\nproxies.header = 'x-real-ip'";
    let loader = Rules::loader().each_enforcer(|builder| builder.clock(ManualClock::new()));
    let server = Server::<A>::new(loader.text(text).await.unwrap().mount(A::limit)).await;
    let (user, client) =
        (|name| get("/").with("x-user", name), |ip| get("/").with("x-real-ip", ip));
    server
        .expect([(user("alice"), "200"), (user("bob"), "200"), (user("bob").from(2), "429")])
        .await;
    server
        .expect([
            (client("192.0.2.1"), "200"),
            (client("192.0.2.2"), "200"),
            (client("192.0.2.2"), "429"),
        ])
        .await;
}
