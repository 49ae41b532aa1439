//! Who is charged, and how much.

use std::net::Ipv4Addr;

use weirgate::gate::Options;
use weirgate::{Key, Proxies, Quota};
use weirgate_tests::{free_address, get, post};

use super::{Adapter, Server, header, per_minute};

pub(crate) async fn forwarding_headers_count_only_from_trusted_proxies<A: Adapter>() {
    let claiming = |address| {
        let forwarded = format!("for={address}");
        get("/")
            .with("x-forwarded-for", address)
            .with("x-real-ip", address)
            .with("forwarded", forwarded)
    };
    let direct = Server::<A>::new(per_minute::<A>(1)).await;
    direct.expect([(claiming("192.0.2.1"), "200"), (claiming("192.0.2.2"), "429")]).await;

    let limit = per_minute::<A>(1).trust(Proxies::networks(["127.0.0.1"]).unwrap());
    Server::<A>::new(limit.ipv6_prefix(64).unwrap())
        .await
        .expect([
            (claiming("192.0.2.1"), "200"),
            (claiming("192.0.2.2"), "200"),
            (claiming("192.0.2.3, 192.0.2.1:4711"), "429"),
            (claiming("192.0.2.4").with("x-forwarded-for", "192.0.2.2"), "429"),
            (claiming("192.0.2.5").from(2), "200"),
            (claiming("192.0.2.6").from(2), "429"),
            (claiming("2001:db8:0:1::1"), "200"),
            (claiming("2001:db8:0:1::2"), "429"),
            (claiming("2001:db8:0:2::1"), "200"),
        ])
        .await;
}

pub(crate) async fn ipv4_callers_on_an_ipv6_socket_have_separate_budgets<A: Adapter>() {
    // Peers arrive mapped, as they do on a dual-stack listener, yet it stays on loopback.
    let address = (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), free_address().port()).into();
    let server = Server::<A>::at(address, per_minute::<A>(1)).await;
    server.expect([(get("/"), "200"), (get("/").from(2), "200"), (get("/"), "429")]).await;
}

pub(crate) async fn every_kind_of_key_is_honoured<A: Adapter>() {
    let limit = || per_minute::<A>(1);
    let by_header = || limit().key_header("X-User").unwrap();
    for (limit, statuses) in [
        (limit().key_global(), ["200", "429", "429", "429"]),
        (by_header(), ["200", "429", "429", "200"]),
        (by_header().address_limit(Quota::per_minute(9)).unwrap(), ["200", "200", "429", "200"]),
        (limit().key_verified_header("x-user").unwrap(), ["200", "200", "429", "200"]),
        (
            limit().key(|request| header::<A>(request, "x-user").map(Key::from)),
            ["200", "200", "429", "200"],
        ),
    ] {
        let user = |name| get("/").with("x-user", name);
        let calls = [user("ann"), user("127.0.0.2"), user("ann").from(2), get("/").from(2)];
        Server::<A>::new(limit).await.expect(calls.into_iter().zip(statuses)).await;
    }
}

pub(crate) async fn costs_come_from_a_number_a_function_or_a_route<A: Adapter>() {
    Server::<A>::new(per_minute::<A>(5).cost(2)).await.expect([(get("/"), "200 5 3")]).await;

    let limit = per_minute::<A>(100)
        .cost_with(|request| {
            header::<A>(request, "x-pages").and_then(|pages| pages.parse().ok()).unwrap_or(1)
        })
        .route_cost("POST /export", 10)
        .and_then(|limit| {
            limit.route_cost(if A::IS_HTTP { "GET /users/{id}" } else { "/users/{id}" }, 5)
        })
        .and_then(|limit| limit.route_cost("/free", 0));
    Server::<A>::new(limit.unwrap())
        .await
        .expect([
            (get("/").with("x-pages", "4"), "200 100 96"),
            (get("/").with("x-pages", u64::MAX.to_string()), "429 100 96 3."),
            (get("/free"), "200."),
            // To gRPC, every method is a POST.
            (get(if A::IS_HTTP { "/export" } else { "/" }), "200 100 95"),
            (if A::IS_HTTP { post("/export?all", "") } else { get("/export") }, "200 100 85"),
            (post("/%65xport", ""), "200 100 75"),
            (post("//export/", ""), "200 100 65"),
            (post("/free/../export", ""), "200 100 55"),
            (get("/users/7").method("HEAD"), "200 100 50"),
            (get("/free/"), "200 100 49"),
        ])
        .await;
}

pub(crate) async fn exempt_requests_are_free_and_bare<A: Adapter>() {
    let limit = per_minute::<A>(0).skip(|request| header::<A>(request, "x-test").is_some());
    let limit = limit.exempt_paths(["/health"]).unwrap().exempt_networks(["127.0.0.8/29"]).unwrap();
    Server::<A>::new(limit)
        .await
        .expect([
            (get("/health"), "200."),
            (get("/").from(9), "200."),
            (get("/").with("x-test", "1"), "200."),
            (get("/health/../admin"), "429"),
            (get("/%68ealth"), "429"),
            (get("/").with("x-forwarded-for", "127.0.0.9"), "429"),
            (get("/").from(9).with("x-forwarded-for", "203.0.113.7"), "429"),
            (get("/").method("OPTIONS").with("access-control-request-method", "POST"), "429"),
        ])
        .await;
}

pub(crate) async fn odd_requests_get_the_normal_answer<A: Adapter>() {
    let odd = [
        get("/").with("x-forwarded-for", b"\xff\xfe"),
        get("/").with("x-forwarded-for", ",".repeat(12_000)),
        get("/").with("x-forwarded-for", ""),
        get("/").with("x-user", b"\xff"),
        get("/").with("x-user", "u".repeat(12_000)),
        get("/").with("x-user", "a").with("x-user", "b"),
        get("/%ff%00%2/%"),
        get("///a/./../..//"),
        get("/a[b]|c?weirgate-refused&d=^"),
    ];
    let limit =
        per_minute::<A>(odd.len() as u64).trust(Proxies::hops(1).unwrap()).key_header("x-user");
    let server = Server::<A>::new(limit.unwrap().route_cost("/{a}/b", 0).unwrap()).await;
    for status in ["200", "429"] {
        server.expect(odd.clone().map(|call| (call, status))).await;
    }
    assert_eq!(server.app.reached(), odd.len());
}
