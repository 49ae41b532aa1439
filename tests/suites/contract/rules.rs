//! Rules, behind any adapter.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use weirgate::gate::{Options, PlanLookup};
use weirgate::{ConfigError, ManualClock, MemoryStore, Quota};
use weirgate_rules::Rules;
use weirgate_tests::{get, post};

use super::app::Distant;
use super::{Adapter, Code, Server, header};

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

pub(crate) async fn a_shadow_rule_is_heard_of_and_refunded_but_changes_nothing<A: Adapter>() {
    let text = "limits = '9/min'\nkey = 'address'\nrule = [
        { name = 'trial', routes = '/*', limits = '99/min', cost = 20, shadow = true, key = { header = 'x-api-key' } },
    ]";
    type Keyed<L> = fn(L) -> Result<L, ConfigError>;
    let keyed: [Keyed<A::Limit>; 2] = [
        |limit| limit.key_header("x-api-key")?.address_limit(Quota::per_minute(10)),
        |limit| {
            limit.plan_lookup(PlanLookup::new("x-api-key", async |_| {
                Ok::<Option<String>, String>(None)
            }))
        },
    ];
    for keyed in keyed {
        let loader = Rules::loader().each_enforcer(|builder| builder.clock(ManualClock::new()));
        let (rules, heard) = (loader.text(text).await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let hearing = heard.clone();
        let limit =
            keyed(rules.mount(A::limit)).unwrap().count_if(|status| status.code() == 401).unwrap();
        let limit =
            limit.on_decision(move |_, _, _, verdict| hearing.lock().unwrap().push(verdict.name()));
        let server = Server::<A>::new(limit).await;
        for (path, expected) in [("/", "200"), ("/fail", "401 9 8")] {
            server.expect([(get(path).with("x-api-key", "k"), expected)]).await;
        }
        let trial = rules.current().budgets()[1].enforcer.peek(Ipv4Addr::LOCALHOST).await;
        assert_eq!(trial.usage()[0].used(), Some(20));
        assert_eq!(*heard.lock().unwrap(), ["trial", "default"].repeat(2));
    }
}
