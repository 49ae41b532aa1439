//! What callers and handlers are told.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use weirgate::gate::{Framework, Options};
use weirgate::{Fail, Headers, MemoryStore, Refusal};
use weirgate_tests::{free_address, get};

use super::app::Distant;
use super::{Adapter, Server, api, per_minute};

const PROBLEM: &str = concat!(
    r#"{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Quota exceeded","#,
    r#""status":429,"detail":"Too many requests. Try again in 12 s.","violated-policies":["api"]}"#
);

pub(crate) async fn the_sixth_request_is_refused_with_the_same_fields_and_body<A: Adapter>() {
    for builder in [api(5), api(5).store(Distant(Some(MemoryStore::new())))] {
        let server = Server::<A>::new(A::limit(builder.build().unwrap())).await;
        let allowed = ["200 5 4 12.", "200 5 3 24.", "200 5 2 36.", "200 5 1 48.", "200 5 0 60."];
        server.expect(allowed.map(|summary| (get("/"), summary))).await;

        let refused = server.send(get("/?page=2")).await;
        assert_eq!((refused.summary(), server.app.reached()), ("429 5 0 12 12".into(), 5));
        if A::IS_HTTP {
            let fields = ["content-type", "cache-control"].map(|name| refused.field(name));
            assert_eq!(
                (fields, &*refused.body),
                (["application/problem+json", "no-store"].map(String::from), PROBLEM)
            );
        } else {
            assert_eq!(refused.body, "Too many requests. Try again in 12 s.");
        }
        server
            .expect([(get("/").method("HEAD"), "429 5 0 12 12."), (get("/").from(2), "200 5 4")])
            .await;
    }
}

pub(crate) async fn all_connections_routes_and_workers_share_one_budget<A: Adapter>() {
    let server = Server::<A>::new(per_minute::<A>(5)).await;
    let replies = join_all((0..100).map(|index| server.send(get(["/a", "/b"][index % 2])))).await;
    let with = |status| replies.iter().filter(|reply| reply.status == status).count();
    assert_eq!((with(200), with(429), server.app.reached()), (5, 95, 5));
}

pub(crate) async fn errors_carry_the_fields_too<A: Adapter>() {
    Server::<A>::new(per_minute::<A>(5)).await.expect([(get("/fail"), "401 5 4 12.")]).await;
}

pub(crate) async fn the_families_and_the_policy_name_can_be_chosen<A: Adapter>() {
    let limit = per_minute::<A>(1).headers(Headers::DRAFT_11 | Headers::LEGACY).unwrap();
    let server = Server::<A>::new(limit.policy_name("public").unwrap()).await;
    for summary in ["200", "429    60"] {
        let reply = server.send(get("/")).await;
        let fields =
            ["ratelimit", "ratelimit-policy", "x-ratelimit-reset"].map(|name| reply.field(name));
        assert_eq!(fields, [r#""public";r=0;t=60"#, r#""public";q=1;w=60"#, "1704067260"]);
        assert_eq!(reply.summary(), summary);
    }
    let silent = Server::<A>::new(per_minute::<A>(1).headers(Headers::NONE).unwrap()).await;
    silent.expect([(get("/"), "200."), (get("/"), "429    60.")]).await;
}

pub(crate) async fn the_status_and_the_message_can_be_replaced<A: Adapter>() {
    for (limit, status, kind, body) in [
        (
            per_minute::<A>(1).status(403).unwrap().message("Slow down ✋"),
            403,
            "text/plain; charset=utf-8",
            "Slow down ✋",
        ),
        (
            per_minute::<A>(1).message_json(r#"{"error":1}"#),
            429,
            "application/json",
            r#"{"error":1}"#,
        ),
    ] {
        let server = Server::<A>::new(limit).await;
        server.send(get("/")).await;
        let refused = server.send(get("/")).await;
        assert_eq!((refused.summary(), &*refused.body), (format!("{status} 1 0 60 60"), body));
        assert!(!A::IS_HTTP || refused.field("content-type") == kind);
    }
}

pub(crate) async fn each_fail_policy_answers_as_documented<A: Adapter>() {
    for (fail, summaries) in [
        (Fail::Local, ["200 1 0 60.", "429 1 0 60 60."]),
        (Fail::Open, ["200.", "200."]),
        (Fail::Closed, ["503.", "503."]),
    ] {
        let limit = A::limit(api(1).store(Distant(None)).fail(fail).build().unwrap());
        Server::<A>::new(limit).await.expect(summaries.map(|summary| (get("/"), summary))).await;
    }
}

pub(crate) async fn a_closure_words_refusals_and_failures<A: Adapter>() {
    for (builder, summary) in
        [(api(0), "429 0 0 0"), (api(1).store(Distant(None)).fail(Fail::Closed), "503")]
    {
        let limit = A::limit(builder.build().unwrap()).refusal(|request, verdict| {
            Refusal::new(verdict).header("x-help", "/docs").text(A::Framework::path(request))
        });
        let reply = Server::<A>::new(limit).await.send(get("/a/b")).await;
        assert_eq!(
            [reply.summary(), reply.field("x-help"), reply.body],
            [summary, "/docs", "/a/b"]
        );
    }
}

pub(crate) async fn the_tightest_of_stacked_limiters_wins<A: Adapter>() {
    for limits in [[100, 1], [1, 100]] {
        let server = Server::<A>::stacked(free_address(), limits.map(per_minute::<A>)).await;
        server.expect([(get("/"), "200 1 0 60."), (get("/"), "429 1 0 60 60.")]).await;
    }
    let listed = [60, 1].map(|limit| per_minute::<A>(limit).headers(Headers::DRAFT_11).unwrap());
    let reply = Server::<A>::stacked(free_address(), listed).await.send(get("/")).await;
    assert_eq!(reply.field("ratelimit"), r#""api";r=0;t=60, "api-2";r=59;t=1"#);
}

pub(crate) async fn handlers_read_the_quota_and_refuse_in_the_same_format<A: Adapter>() {
    let outer = per_minute::<A>(100).policy_name("outer").unwrap();
    let inner = per_minute::<A>(10).refusal(|request, verdict| {
        Refusal::new(verdict).text(format!(
            "{} from {:?}",
            verdict.name(),
            A::Framework::peer(request)
        ))
    });
    let server = Server::<A>::stacked(free_address(), [outer, inner]).await;
    assert_eq!(server.send(get("/quota").from(7)).await.body, "Some(99) Some(9) Some(127.0.0.7)");

    server.expect([(get("/login"), "200 10 9")]).await;
    let refused = server.send(get("/login")).await;
    assert_eq!(
        [refused.summary(), refused.body],
        ["429 1 0 3600 3600", "logins from Some(127.0.0.1)"]
    );

    let hidden = Server::<A>::new(per_minute::<A>(5).hide_from_handlers().unwrap()).await;
    assert_eq!(hidden.send(get("/quota")).await.body, "hello");
}

pub(crate) async fn hooks_get_the_request<A: Adapter>() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let [decided, limited, failed] = [(); 3].map(|()| seen.clone());
    let limit = A::limit(api(2).store(Distant(None)).build().unwrap())
        .cost(2)
        .on_decision(move |request, key, cost, _| {
            decided.lock().unwrap().push(format!(
                "{} {} {cost}",
                A::Framework::path(request),
                key.reveal()
            ));
        })
        .on_limited(move |_, _, _, verdict| {
            limited.lock().unwrap().push(format!("{:?}", verdict.outcome()))
        })
        .on_error(move |_, _, _, error| failed.lock().unwrap().push(error.backend().into()));
    Server::<A>::new(limit).await.expect([(get("/a"), "200"), (get("/b"), "429")]).await;
    assert_eq!(
        *seen.lock().unwrap(),
        ["/a ip:127.0.0.1 2", "distant", "/b ip:127.0.0.1 2", "Limited", "distant"]
    );
}

pub(crate) async fn a_header_on_a_refusal_replaces_the_standard_one<A: Adapter>() {
    let limit =
        per_minute::<A>(1).refusal(|_, verdict| Refusal::new(verdict).header("Retry-After", "99"));
    Server::<A>::new(limit).await.expect([(get("/"), "200"), (get("/"), "429 1 0 60 99.")]).await;
}
