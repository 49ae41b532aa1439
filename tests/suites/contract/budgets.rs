//! Plans, refunds, shadows and work in flight.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::Ipv4Addr;

use futures_util::future::{join, join_all};
use weirgate::gate::{Options, PlanLookup};
use weirgate::{MemoryStore, Plan, Quota};
use weirgate_tests::{eventually, free_address, get};

use super::app::Distant;
use super::{Adapter, Code, Server, api, header, per_minute};

pub(crate) async fn plans_are_chosen_by_a_function_or_a_lookup<A: Adapter>() {
    let tiered = || {
        let pro =
            Plan::new().limit("minute", Quota::per_minute(60)).limit("day", Quota::per_day(50));
        A::limit(api(1).plan("pro", pro).plan("enterprise", Plan::unlimited()).build().unwrap())
    };
    let lookup = PlanLookup::new("x-plan", async |name| {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>((name != "invented").then_some(name))
    });
    for limit in [
        tiered().plan(|request| header::<A>(request, "x-plan").map(Into::into)),
        tiered().plan_lookup(lookup),
    ] {
        let on = |plan| get("/").with("x-plan", plan);
        Server::<A>::new(limit.unwrap())
            .await
            .expect([
                (get("/"), "200 1 0"),
                (on("invented"), "429 1 0"),
                (on("pro"), "200 50 49"),
                (on("enterprise"), "200."),
            ])
            .await;
    }
}

pub(crate) async fn only_failures_count_and_concurrent_ones_cannot_slip_through<A: Adapter>() {
    for builder in [api(3), api(3).store(Distant(Some(MemoryStore::new())))] {
        let limit = A::limit(builder.build().unwrap()).count_if(|status| status.code() == 401);
        let server = Server::<A>::new(limit.unwrap()).await;
        server.expect(vec![(get("/"), "200"); 10]).await;
        server
            .expect(["200", "200", "200", "429"].map(|status| (get("/mark").from(2), status)))
            .await;

        let refused = Cell::new(0);
        let attempts = join_all((0..50).map(|_| async {
            let reply = server.send(get("/fail-slowly")).await;
            refused.set(refused.get() + usize::from(reply.status == 429));
        }));
        let release = async {
            eventually("all are decided", async || refused.get() + server.app.reached() == 63)
                .await;
            server.app.release();
        };
        join(attempts, release).await;
        assert_eq!(refused.get(), 47);
        server.expect([(get("/"), "429")]).await;
    }
}

pub(crate) async fn a_handler_settles_after_its_body_ends<A: Adapter>() {
    let server = Server::<A>::new(per_minute::<A>(100).cost(60).reserve().unwrap()).await;
    let meanwhile = async {
        eventually("the stream starts", async || server.app.reached() == 1).await;
        server.expect([(get("/"), "429 100 40")]).await;
        server.app.release();
    };
    join(server.expect([(get("/stream"), "200 100 40")]), meanwhile).await;
    server.expect([(get("/"), "200 100 37")]).await;
}

pub(crate) async fn a_shadow_limit_is_invisible<A: Adapter>() {
    let limit = A::limit(api(3).shadow("trial", Quota::per_minute(1)).build().unwrap());
    let summaries = ["200 3 2", "200 3 1", "200 3 0", "429 3 0 20 20"];
    Server::<A>::new(limit).await.expect(summaries.map(|summary| (get("/"), summary))).await;
}

pub(crate) async fn a_request_is_in_flight_until_its_body_ends<A: Adapter>() {
    let server = Server::<A>::new(per_minute::<A>(100).in_flight(1)).await;
    let meanwhile = async {
        eventually("the stream starts", async || server.app.reached() == 1).await;
        server.expect([(get("/").from(2), "200"), (get("/"), "429    1.")]).await;
        server.app.release();
    };
    assert_eq!(join(server.send(get("/stream")), meanwhile).await.0.body, "hello");
    let passes = async || server.send(get("/")).await.summary().starts_with("200 100 98");
    eventually("the place is free, with the refusals uncharged", passes).await;
}

pub(crate) async fn a_refusal_further_in_spends_nothing_further_out<A: Adapter>() {
    for builder in [api(9), api(9).store(Distant(Some(MemoryStore::new())))] {
        let outer = builder.build().unwrap();
        let limits = [A::limit(outer.clone()).hide_from_handlers().unwrap(), per_minute::<A>(2)];
        // First the handler refuses, and then the inner limiter does.
        let calls = [("/login", "200"), ("/login", "429 1"), ("/", "200 2 0"), ("/", "429 2")];
        Server::<A>::stacked(free_address(), limits)
            .await
            .expect(calls.map(|(path, summary)| (get(path), summary)))
            .await;
        assert_eq!(outer.peek(Ipv4Addr::LOCALHOST).await.remaining(), Some(7));
    }
}
