//! Rules, behind any adapter.

use weirgate::ManualClock;
use weirgate::gate::Options;
use weirgate_rules::Rules;
use weirgate_tests::{get, post};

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
            (get("/trial"), "200."),
            (get("/").with("x-forwarded-for", "203.0.113.7"), "200 10 9"),
            (get("/").from(2).with("x-tier", "pro"), "200 100 99"),
            (get("/").from(3), "200 20 19"),
            (get("/").from(4), "200 100 99"),
            (post("/sign-up", ""), "200 1 0"),
            (post("/%73ign-up", "").from(2), "429 1 0"),
            (post("/sign-up/", "").from(2), "429 1 0"),
            (get("/trial/../export/all"), "429 10 1"),
        ])
        .await;
    assert_eq!(server.send(get("/export/all")).await.body, "no");

    rules
        .save(&RULES.replace("\"10/min\"", "\"30/min\"\nheaders = ['draft-11']"), RULES)
        .await
        .unwrap();
    assert_eq!(server.send(get("/")).await.field("ratelimit"), r#""1m";r=20;t=20"#);
}
