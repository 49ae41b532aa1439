//! Request logic that needs no framework. The adapters' suite covers every option over real sockets.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weirgate::gate::{Gate, Options};
use weirgate::{Headers, Key, Proxies, Quota};

use crate::support::{Flaky, Plain, Request, api, decide, gate, request};

fn passing(gate: &Gate<Plain>, requests: impl IntoIterator<Item = Request>) -> usize {
    requests.into_iter().filter(|request| decide(gate, request).is_ok()).count()
}

#[tokio::test]
async fn exempt_requests_leave_the_store_untouched() {
    let store = Arc::new(Flaky::default());
    let gate = Gate::<Plain>::new(api(Quota::per_hour(1)).store(store.clone()).build().unwrap());
    let gate = gate.exempt_networks(["192.0.2.0/24"]).unwrap().exempt_paths(["/health"]).unwrap();
    for _ in 0..100 {
        assert!(gate.admit(&request("GET /").from("::ffff:192.0.2.5")).await.is_ok());
        assert!(gate.admit(&request("GET /health")).await.is_ok());
    }
    assert_eq!(store.calls.load(Relaxed), 0);
}

#[test]
fn junk_in_a_header_does_not_borrow_the_proxys_exemption() {
    let gate = gate(1).trust(Proxies::hops(1).unwrap()).exempt_networks(["10.0.0.0/8"]).unwrap();
    let junk = request("GET /").from("10.0.0.1").with("x-forwarded-for", "junk");
    assert_eq!(passing(&gate, vec![junk; 5]), 1);
}

#[test]
fn no_spelling_of_a_path_is_cheaper_than_its_rule() {
    for (line, cost) in [
        ("POST /login", 50),
        ("GET /login", 2),
        ("POST /%6cogin", 50),
        ("POST //login/", 50),
        ("POST /x/../login", 50),
        ("POST /static/..%2Flogin", 50),
        ("GET /users/7", 5),
        ("HEAD /users/7", 5),
        ("GET /users/a%2Fb", 5),
        ("GET /users/me", 1),
        ("GET /users/%6de", 5),
        ("GET /static/a/b.css", 0),
        ("GET /static/../private", 2),
        ("GET /health", 0),
        ("GET /health/", 2),
        ("GET /%68ealth", 2),
        ("OPTIONS *", 2),
    ] {
        let routes =
            [("POST /login", 50), ("GET /users/{id}", 5), ("/users/me", 1), ("/static/*", 0)];
        let gate = gate(100).cost(2).exempt_paths(["/health"]).unwrap();
        let gate =
            routes.iter().fold(gate, |gate, (route, cost)| gate.route_cost(route, *cost).unwrap());
        let admission = decide(&gate, &request(line)).unwrap().admission(|| None).unwrap();
        assert_eq!(100 - admission.verdict().remaining().unwrap_or(100), cost, "{line}");
    }
}

#[test]
fn inventing_header_values_gains_nothing() {
    let invented = || (0..50).map(|n| request("GET /").with("x-api-key", n.to_string()));
    let by_header = || gate(3).key_header("X-Api-Key").unwrap();
    assert_eq!(passing(&by_header(), invented()), 3);
    assert_eq!(passing(&by_header().address_limit(Quota::per_hour(10)).unwrap(), invented()), 10);
    assert_eq!(passing(&gate(3).key_verified_header("x-api-key").unwrap(), invented()), 50);
}

#[test]
fn one_credential_is_one_budget_from_anywhere_in_any_spelling() {
    let spellings = ["Bearer abc", "bearer abc", "Bearer   abc ", "BEARER\tabc"];
    let requests = (1..).zip(spellings).map(|(host, value)| {
        request("GET /").from(&format!("192.0.2.{host}")).with("authorization", value)
    });
    assert_eq!(passing(&gate(2).key_header("authorization").unwrap(), requests), 2);
}

#[test]
fn a_request_with_no_key_falls_back_to_its_address_and_then_to_one_bucket() {
    let enforcer = api(Quota::per_hour(5)).build().unwrap();
    let gate = Gate::<Plain>::new(enforcer.clone()).key(|_| None);
    assert_eq!(
        passing(&gate, [request("GET /"), request("GET /").from(""), request("GET /").from("")]),
        3
    );

    let left = |key: Key<'_>| enforcer.sync().unwrap().peek(key).remaining();
    assert_eq!(left(request("GET /").peer.unwrap().into()), Some(4));
    assert_eq!(left(Key::anonymous()), Some(3));
}

#[test]
fn the_ipv6_prefix_can_be_chosen() {
    let subnets = || (0..9).map(|subnet| request("GET /").from(&format!("2001:db8:0:{subnet}::1")));
    assert_eq!(passing(&gate(1), subnets()), 1);
    assert_eq!(passing(&gate(1).ipv6_prefix(64).unwrap(), subnets()), 9);
}

#[test]
fn repeating_the_key_header_escapes_neither_the_key_nor_the_address() {
    let twice = |host: u8, first: u8| {
        request("GET /")
            .from(&format!("192.0.2.{host}"))
            .with("x-api-key", [first])
            .with("x-api-key", "k")
    };
    for gate in [
        gate(2).key_header("x-api-key").unwrap(),
        gate(2).key_verified_header("x-api-key").unwrap(),
    ] {
        assert_eq!(passing(&gate, (1..9).map(|host| twice(host, b'k'))), 2);
        assert_eq!(passing(&gate, (b'a'..b'j').map(|invented| twice(99, invented))), 2);
    }
}

#[test]
fn a_reset_reaches_the_address_limit() {
    let enforcer = api(Quota::per_hour(9)).build().unwrap();
    let gate = Gate::<Plain>::new(enforcer.clone()).key_header("x-api-key").unwrap();
    let gate = gate.address_limit(Quota::per_hour(2)).unwrap();
    for _ in 0..2 {
        assert_eq!(passing(&gate, vec![request("GET /").with("x-api-key", "k"); 5]), 2);
        enforcer.sync().unwrap().reset(request("GET /").peer.unwrap());
    }
}

#[test]
fn invented_keys_share_their_addresss_places_in_flight() {
    let gate = gate(100).key_header("x-api-key").unwrap().in_flight(2);
    let start = |key| decide(&gate, &request("GET /").with("x-api-key", key));
    let [first, second, third] = ["a", "b", "c"].map(start);
    assert_eq!([first.is_ok(), second.is_ok(), third.is_ok()], [true, true, false]);
    drop(first);
    assert!(start("c").is_ok());
}

#[test]
fn with_no_fields_and_nothing_for_handlers_the_limit_still_holds() {
    let gate = gate(2).headers(Headers::NONE).unwrap().hide_from_handlers().unwrap();
    let (pass, mut fields) = (decide(&gate, &request("GET /")).unwrap(), Vec::new());
    pass.write_headers(&mut fields);
    assert!(fields.is_empty() && pass.admission(|| None).is_none());
    assert_eq!(passing(&gate, vec![request("GET /"); 5]), 1);
}

#[test]
fn a_peer_from_a_closure_is_trusted_and_exempted_as_any_other() {
    let gate = gate(1)
        .trust(Proxies::networks(["10.0.0.1"]).unwrap())
        .exempt_networks(["192.0.2.9"])
        .unwrap();
    let gate = gate.peer(|request| request.line.strip_prefix("GET /")?.parse().ok());
    let via = |peer: &str, client| {
        request(&format!("GET /{peer}")).from("").with("x-forwarded-for", client)
    };
    assert_eq!(passing(&gate, vec![via("10.0.0.1", "192.0.2.9"); 3]), 3);
    assert_eq!(passing(&gate, [via("10.0.0.1", "192.0.2.1"), via("10.0.0.1", "192.0.2.2")]), 2);
    assert_eq!(passing(&gate, vec![via("10.0.0.2", "192.0.2.9"); 3]), 1);
}

#[test]
fn key_options_combine_in_one_order_whichever_is_set_first() {
    let by_closure = |gate: Gate<Plain>| {
        gate.key(|request| request.line.strip_prefix("GET /as/").map(Into::into))
    };
    let by_header = |gate: Gate<Plain>| gate.key_header("x-api-key").unwrap();
    for gate in
        [by_closure(by_header(gate(9).key_global())), by_header(by_closure(gate(9))).key_global()]
    {
        for (request, key) in [
            (request("GET /as/ann").with("x-api-key", "k"), "text:ann"),
            (request("GET /").with("x-api-key", "k"), "header:k"),
            (request("GET /"), "global"),
        ] {
            let admission = decide(&gate, &request).unwrap().admission(|| None).unwrap();
            assert_eq!(admission.key().unwrap().reveal(), key);
        }
    }
}
