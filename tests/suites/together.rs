//! Features where they meet, through an axum app and the names that the manual shows.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{Request, StatusCode};
use axum::routing::any;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use tower::ServiceExt;
use weirgate::store::{CompareAndSet, CountAndExpire, CountingStore, SwappingStore};
use weirgate::{StoreError, Strategy};
use weirgate_axum::{
    Enforcer, EnforcerBuilder, Key, Lockout, ManualClock, Options, PlanLookup, Quota, RateLimit,
    enforce_all,
};
use weirgate_rules::{Action, Rules};
use weirgate_tests::Reply;

const RULES: &str = r#"
    key = { header = "x-api-key" }
    limits = ["60/min", "1000/day"]
    tiers.pro = ["600/min", "100000/day"]
    override = [{ key = "demo-pro", tier = "pro" }]
    rule = [
        { name = "export", routes = "/export", cost = 20 },
        { name = "login", routes = "POST /login", key = "address", limits = "5/min", lockout = "5m" },
    ]
"#;

const ADDRESS: &str = "192.0.2.1";

fn app(limit: RateLimit) -> Router {
    let fail = async || {
        tokio::task::yield_now().await;
        StatusCode::UNAUTHORIZED
    };
    Router::new().route("/fail", any(fail)).fallback(tokio::task::yield_now).layer(limit)
}

async fn call(app: &Router, path: &str, api_key: &str) -> Reply {
    let peer = ConnectInfo(SocketAddr::new(ADDRESS.parse().unwrap(), 4711));
    let request = Request::post(path).header("x-api-key", api_key).extension(peer);
    let (head, body) =
        app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
    let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    Reply { status: head.status.as_u16(), fields: head.headers, body }
}

async fn passing(app: &Router, path: &str, api_keys: impl IntoIterator<Item: AsRef<str>>) -> usize {
    let mut passed = 0;
    for api_key in api_keys {
        passed += usize::from(call(app, path, api_key.as_ref()).await.status != 429);
    }
    passed
}

fn invented(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("key-{number}"))
}

fn api(quota: Quota) -> EnforcerBuilder {
    Enforcer::builder("api").quota(quota).clock(ManualClock::new())
}

async fn rules(text: &str) -> Rules {
    Rules::loader()
        .each_enforcer(|builder| builder.clock(ManualClock::new()))
        .text(text)
        .await
        .unwrap()
}

#[tokio::test]
async fn keys_with_an_override_do_not_share_their_addresss_budget() {
    let overrides =
        String::from_iter(invented(50).map(|key| format!("{{ key = '{key}', tier = 'pro' }}, ")));
    let app = app(rules(&RULES.replace("override = [", &format!("override = [{overrides}")))
        .await
        .mount(RateLimit::new));
    assert_eq!(passing(&app, "/", (0..40).flat_map(|_| invented(50))).await, 2_000);
    assert_eq!(passing(&app, "/", ["demo-pro"; 500]).await, 500);
    assert_eq!(call(&app, "/", "unused").await.summary(), "200 60 59 1");
}

#[tokio::test]
async fn one_plan_cannot_starve_another_at_one_address() {
    let limit = || {
        let enforcer = api(Quota::per_hour(5)).plan("pro", Quota::per_hour(50)).build().unwrap();
        RateLimit::new(enforcer)
            .plan(|head| (head.uri.path() == "/pro").then_some("pro".into()))
            .unwrap()
    };
    for app in [limit(), limit().key_header("x-api-key").unwrap()].map(app) {
        assert_eq!(passing(&app, "/pro", invented(60)).await, 50);
        assert_eq!(passing(&app, "/", ["free"; 9]).await, 5);
    }
}

#[tokio::test]
async fn a_refusal_by_the_address_names_the_address() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let hook = |heard: Arc<Mutex<Vec<_>>>| {
        move |key: &Key<'_>, verdict: &weirgate::Verdict| {
            heard.lock().unwrap().push((key.reveal(), Vec::from_iter(verdict.violated())));
        }
    };
    let (of_enforcer, of_gate) = (hook(heard.clone()), hook(heard.clone()));
    let enforcer =
        api(Quota::per_hour(3)).on_limited(move |key, _, verdict| of_enforcer(key, verdict));
    let limit = RateLimit::new(enforcer.build().unwrap()).key_header("x-api-key").unwrap();
    let app = app(limit.on_limited(move |_, key, _, verdict| of_gate(key, verdict)));

    assert_eq!(passing(&app, "/", invented(3)).await, 3);
    assert!(call(&app, "/", "unused").await.body.ends_with(r#""violated-policies":["address"]}"#));
    assert_eq!(*heard.lock().unwrap(), vec![(format!("ip:{ADDRESS}"), vec!["address"]); 2]);
}

#[tokio::test]
async fn only_failed_logins_lock_out() {
    for (path, summary) in [("/", "200"), ("/fail", "429 30 0 899 899")] {
        let (quarter, clock) = (Duration::from_secs(900), ManualClock::new());
        let failures =
            api(Quota::new(30, quarter)).lockout(Lockout::new(quarter)).clock(clock.clone());
        let guard = RateLimit::new(failures.build().unwrap()).count_if(|status| status == 401);
        let app = app(guard.unwrap());
        join_all((0..31).map(|_| call(&app, path, ""))).await;
        clock.advance(Duration::from_secs(1));
        assert!(call(&app, "/", "").await.summary().starts_with(summary), "{path}");
    }
}

/// An app whose lookup knows the keys that start with `key-`, with its clock and its count of lookups.
fn looking_up() -> (Router, ManualClock, Arc<AtomicUsize>) {
    let (clock, lookups) = (ManualClock::new(), Arc::<AtomicUsize>::default());
    let counted = lookups.clone();
    let lookup = PlanLookup::new("x-api-key", move |key| {
        counted.fetch_add(1, Relaxed);
        async move {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>(key.starts_with("key-").then_some("pro"))
        }
    });
    let enforcer = api(Quota::per_hour(5)).plan("pro", Quota::per_hour(100)).clock(clock.clone());
    (app(RateLimit::new(enforcer.build().unwrap()).plan_lookup(lookup).unwrap()), clock, lookups)
}

#[tokio::test]
async fn valid_keys_at_once_on_a_cold_cache_are_all_served_on_their_plan() {
    let (app, keys) = (looking_up().0, Vec::from_iter(invented(50)));
    assert_eq!(passing(&app, "/", ["wrong", "worse"]).await, 2);
    for reply in join_all(keys.iter().map(|key| call(&app, "/", key))).await {
        assert_eq!(reply.summary(), "200 100 99 36");
    }
}

#[tokio::test]
async fn repeating_a_bad_key_is_one_guess() {
    let (app, clock, lookups) = looking_up();
    assert_eq!(passing(&app, "/", ["revoked"; 70]).await, 5);
    assert_eq!((call(&app, "/", "key-1").await.status, lookups.load(Relaxed)), (200, 2));
    for second in 0..600 {
        passing(&app, "/", ["revoked", "expired", "mistyped"]).await;
        clock.advance(Duration::from_secs(1));
        assert_eq!(call(&app, "/", &format!("key-at-{second}")).await.status, 200);
    }
}

#[tokio::test]
async fn a_path_that_two_budgets_charge_for_spends_nothing_when_one_refuses() {
    let app = app(rules(RULES).await.mount(RateLimit::new));
    assert_eq!(passing(&app, "/login", ["key"; 5]).await, 5);
    assert_eq!(passing(&app, "/login/", ["key"; 9]).await, 0);
    assert_eq!(call(&app, "/", "key").await.summary(), "200 60 59 1");
}

#[tokio::test]
async fn a_daily_quota_is_an_allowance() {
    for (period, resets_after) in [("day", 14), ("week", 7 * 24 - 10), ("3d", 3 * 24)] {
        let clock = ManualClock::new();
        let enforcer =
            api(format!("1000/{period}").parse().unwrap()).clock(clock.clone()).build().unwrap();
        clock.advance(Duration::from_secs(10 * 3_600));
        assert!(enforcer.enforce("key", 400).await.allowed());
        clock.advance(Duration::from_secs(resets_after * 3_600 - 1));
        assert_eq!(enforcer.usage("key").await.unwrap()[0].used(), Some(400), "{period}");
        assert_eq!(enforcer.enforce("key", 601).await.retry_after(), Some(Duration::from_secs(1)));
    }
}

#[tokio::test]
async fn an_operators_block_holds_on_every_route_and_on_later_rules() {
    for blocked in [ADDRESS, "demo-pro"] {
        let rules = rules(RULES).await;
        let app = app(rules.mount(RateLimit::new));
        rules.current().act(blocked, Action::Block(Duration::from_secs(60))).await.unwrap();
        let later = "rule = [{ name = 'new', routes = '/new', key = 'global', limits = '9/s' },";
        rules.save(&RULES.replace("rule = [", later), RULES).await.unwrap();
        for (action, status) in [(Action::Peek, 429), (Action::Unblock, 200)] {
            let standings = rules.current().act(blocked, action).await.unwrap();
            assert!(standings.iter().all(|standing| standing.blocked == (status == 429)));
            for path in ["/", "/login", "/new"] {
                assert_eq!(call(&app, path, "demo-pro").await.status, status, "{blocked} {path}");
            }
        }
    }
}

#[tokio::test]
async fn the_apps_costs_and_names_apply_under_rules() {
    let limit =
        rules(RULES).await.mount(RateLimit::new).cost_with(|_| 7).route_cost("/cheap", 2).unwrap();
    let heard = Arc::new(Mutex::new(""));
    let hearing = heard.clone();
    let limit =
        limit.on_decision(move |_, _, _, verdict| *hearing.lock().unwrap() = verdict.name());
    let app = app(limit.policy_name("shop").unwrap());
    for (path, left) in [("/", "53"), ("/cheap", "51"), ("/export", "31")] {
        assert_eq!(call(&app, path, "key").await.field("ratelimit-remaining"), left);
    }
    assert_eq!(*heard.lock().unwrap(), "shop");
}

#[tokio::test]
async fn options_mean_the_same_in_any_order() {
    let (limit, two) =
        (|| RateLimit::new(api(Quota::per_hour(9)).build().unwrap()), Quota::per_hour(2));
    for limit in [
        limit().address_limit(two).and_then(|limit| limit.key_header("x-api-key")),
        limit().key_header("x-api-key").and_then(|limit| limit.address_limit(two)),
        limit()
            .key_header("x-other")
            .and_then(|limit| limit.address_limit(two)?.key_header("x-api-key")),
        limit().key_global().address_limit(two),
    ] {
        assert_eq!(passing(&app(limit.unwrap()), "/", invented(9)).await, 2);
    }
}

/// A store of the simplest kinds, which counts its calls.
#[derive(Clone, Default)]
struct Map(Arc<Mutex<std::collections::HashMap<String, Vec<u8>>>>, Arc<AtomicUsize>);

impl CompareAndSet for Map {
    const NAME: &'static str = "map";

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.1.fetch_add(1, Relaxed);
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    async fn compare_and_set(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: &[u8],
        _: Duration,
    ) -> Result<bool, StoreError> {
        let mut map = self.0.lock().unwrap();
        let is_unchanged = map.get(key).map(Vec::as_slice) == old;
        map.extend(is_unchanged.then(|| (key.into(), new.into())));
        Ok(is_unchanged)
    }
}

impl CountAndExpire for Map {
    const NAME: &'static str = "map";

    async fn get(&self, key: &str) -> Result<u64, StoreError> {
        CountAndExpire::increment(self, key, 0, Duration::ZERO).await
    }

    async fn increment(&self, key: &str, by: u64, _: Duration) -> Result<u64, StoreError> {
        let mut map = self.0.lock().unwrap();
        let marks = map.entry(key.into()).or_default();
        marks.resize(marks.len() + by as usize, 0);
        Ok(marks.len() as u64)
    }
}

#[tokio::test]
async fn a_lease_saves_trips_however_the_request_is_charged() {
    let map = Map::default();
    let store = SwappingStore::new(map.clone());
    let leased = move |builder: EnforcerBuilder| {
        builder.store(store.clone()).clock(ManualClock::new()).lease(100, Duration::from_secs(9))
    };
    let enforcer =
        |name| leased(Enforcer::builder(name).quota(Quota::per_hour(10_000))).build().unwrap();
    let text = "limits = '10000/h'\nrule = [{ name = 'all', routes = '/*', limits = '10000/h' }]";
    for limit in [
        RateLimit::new(enforcer("header")).key_header("x-api-key").unwrap(),
        RateLimit::new(enforcer("status")).count_if(|status| status == 200).unwrap(),
        Rules::loader()
            .each_enforcer(leased.clone())
            .text(text)
            .await
            .unwrap()
            .mount(RateLimit::new),
    ] {
        assert_eq!(passing(&app(limit), "/", ["key"; 1_000]).await, 1_000);
        assert!(map.1.swap(0, Relaxed) < 50);
    }
    let (users, tenants) = (enforcer("users"), enforcer("tenants"));
    for _ in 0..1_000 {
        assert!(enforce_all([users.charge("ann", 1), tenants.charge("acme", 1)]).await.allowed());
    }
    assert!(map.1.load(Relaxed) < 50);
}

#[tokio::test]
async fn a_header_key_works_on_a_store_with_no_refunds() {
    let errors = Arc::<AtomicUsize>::default();
    let counted = errors.clone();
    let builder = api(Quota::per_hour(2).strategy(Strategy::AlignedWindow))
        .store(CountingStore(Map::default()));
    let enforcer =
        builder.on_error(move |_, _, _| _ = counted.fetch_add(1, Relaxed)).build().unwrap();
    let limit = RateLimit::new(enforcer).key_header("x-api-key").unwrap();
    let app =
        app(limit.address_limit(Quota::per_hour(5).strategy(Strategy::AlignedWindow)).unwrap());
    assert_eq!(passing(&app, "/", ["key"; 9]).await, 2);
    assert_eq!((passing(&app, "/", invented(9)).await, errors.load(Relaxed)), (3, 0));
}

#[tokio::test]
async fn a_flood_on_an_exhausted_key_takes_nothing_from_its_address() {
    let enforcer =
        api(Quota::per_hour(2)).store(SwappingStore::new(Map::default())).build().unwrap();
    let limit = RateLimit::new(enforcer).key_header("x-api-key").unwrap();
    let app = app(limit.address_limit(Quota::per_hour(4)).unwrap());
    let keys = ["noisy"; 100].into_iter().chain(["quiet"; 2]);
    let replies = join_all(keys.map(|key| call(&app, "/", key))).await;
    assert_eq!([replies[100].status, replies[101].status], [200; 2]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_half_written_file_never_comes_into_force() {
    // Each read of a pipe gets the next text, so the file changes just after it was seen to be stable.
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.toml");
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    let (whole, half) = ("limits = '2/min'\nstrategy = 'sliding-log'", "limits = '2/min'");
    let pipe = path.clone();
    let writer = tokio::spawn(async move {
        for text in ["limits = '1/min'", whole, whole, half] {
            tokio::fs::write(&pipe, text).await.unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        std::fs::remove_file(pipe).unwrap();
    });
    let rules = Rules::loader().file(&path).await.unwrap();
    writer.await.unwrap();
    assert_eq!(rules.current().text(), whole);
}

#[tokio::test]
async fn address_limits_in_the_rules_are_enforced_looked_up_and_reset() {
    let rules = rules(&format!("address_limits = '90/min'\n{RULES}")).await;
    let app = app(rules
        .mount(RateLimit::new)
        .plan(|head| (head.uri.path() == "/pro").then_some("pro".into()))
        .unwrap());
    for _ in 0..2 {
        assert_eq!(
            [passing(&app, "/", invented(99)).await, passing(&app, "/pro", invented(7)).await],
            [90, 7]
        );
        assert!(call(&app, "/", "unused").await.body.contains("address-1m"));
        let standings = rules.current().act(ADDRESS, Action::Peek).await.unwrap();
        let rows = standings.iter().filter_map(|standing| {
            let usage = standing.usage.iter().find(|usage| usage.name() == "address-1m")?;
            Some((standing.tier.as_deref(), standing.allowed, usage.used()?))
        });
        assert_eq!(Vec::from_iter(rows), [(None, false, 90), (Some("pro"), true, 7)]);
        rules.current().act(ADDRESS, Action::Reset).await.unwrap();
    }
}

#[tokio::test]
async fn an_override_vouches_for_its_key_on_a_rule_that_lacks_its_tier() {
    let own = "rule = [{ name = 'own', routes = '/own', limits = '3/h' },";
    let app = app(rules(&RULES.replace("rule = [", own)).await.mount(RateLimit::new));
    assert_eq!(passing(&app, "/own", invented(9)).await, 3);
    assert_eq!(passing(&app, "/own", ["demo-pro"; 9]).await, 3);
}

#[tokio::test]
async fn a_bare_key_means_the_apps_own_header_too() {
    let rules = rules("limits = '2/h'\noverride = [{ key = 'vip', limits = '5/h' }]").await;
    let limit = rules.mount(RateLimit::new).key_header("x-api-key").unwrap();
    let app = app(limit.address_limit(Quota::per_hour(99)).unwrap());
    for (key, quota) in [("plain", 2), ("vip", 5)] {
        assert_eq!(passing(&app, "/", [key; 9]).await, quota);
        let standing = &rules.current().act(key, Action::Peek).await.unwrap()[0];
        assert_eq!((standing.allowed, standing.usage[0].limit()), (false, quota as u64));
        rules.current().act(key, Action::Reset).await.unwrap();
        assert_eq!(passing(&app, "/", [key; 9]).await, quota);
    }
}

#[tokio::test]
async fn a_locked_out_address_is_named() {
    let enforcer = api(Quota::per_hour(2)).lockout(Lockout::new(Duration::from_secs(7_200)));
    let clock = ManualClock::new();
    let limit = RateLimit::new(enforcer.clock(clock.clone()).build().unwrap());
    let app = app(limit.key_header("x-api-key").unwrap());
    assert_eq!(passing(&app, "/", invented(3)).await, 2);
    clock.advance(Duration::from_secs(3_600));
    assert!(call(&app, "/", "unused").await.body.ends_with(r#""violated-policies":["address"]}"#));
}

#[tokio::test]
async fn a_crowded_address_is_named() {
    let heard = Arc::new(Mutex::new(String::new()));
    let hearing = heard.clone();
    let limit = RateLimit::new(Quota::per_hour(9)).key_header("x-api-key").unwrap().in_flight(1);
    let app = app(limit.on_limited(move |_, key, _, _| *hearing.lock().unwrap() = key.reveal()));
    join_all(["one", "two"].map(|key| call(&app, "/", key))).await;
    assert_eq!(*heard.lock().unwrap(), format!("ip:{ADDRESS}"));
}

#[tokio::test]
async fn a_key_that_is_charged_twice_pays_the_sum_or_nothing() {
    let enforcer = api(Quota::per_hour(5)).build().unwrap();
    let twice = |cost| enforce_all([enforcer.charge("key", cost), enforcer.charge("key", cost)]);
    let refused = twice(3).await;
    assert_eq!((refused.remaining(), refused.retry_after()), (Some(5), None));
    assert_eq!(twice(2).await.remaining(), Some(1));
}

#[tokio::test]
async fn a_lease_keeps_neither_a_large_refund_nor_an_old_denial() {
    let (store, clock) = (SwappingStore::new(Map::default()), ManualClock::new());
    let [one, other] = [(); 2].map(|()| {
        let builder = api(Quota::per_day(1_000)).store(store.clone()).clock(clock.clone());
        builder.lease(8, Duration::from_secs(1)).build().unwrap()
    });
    let reservation = one.reserve("key", 1_000).await.unwrap();
    assert!(!other.enforce("key", 1).await.allowed());
    assert!(reservation.settle(10).await.allowed());
    clock.advance(Duration::from_secs(1));
    assert_eq!(other.enforce("key", 1).await.remaining(), Some(989));
}
