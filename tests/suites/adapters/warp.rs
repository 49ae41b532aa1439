use std::net::SocketAddr;
use std::sync::Arc;

use warp::path::FullPath;
use warp::reply::{Response, stream, with_status};
use warp::{Filter, Reply};
use weirgate_tests::{free_address, get, post, until_listening};
use weirgate_warp::{Enforcer, Limits, RateLimit, Refused};

use crate::contract::app::App;
use crate::contract::{Adapter, per_minute, suite};

struct Warp;

impl Adapter for Warp {
    type Framework = weirgate_warp::Warp;
    type Limit = RateLimit;

    fn limit(enforcer: Enforcer) -> RateLimit {
        RateLimit::new(enforcer)
    }

    fn serve(
        address: SocketAddr,
        [outer, inner]: [RateLimit; 2],
        app: Arc<App>,
    ) -> impl Future<Output = ()> + Send {
        let limits = weirgate_warp::limits().map(Some).or(warp::any().map(|| None)).unify();
        let routes = warp::path::full()
            .and(limits)
            .then(move |path, limits| handle(app.clone(), path, limits));
        warp::serve(outer.wrap(inner.wrap(routes))).run(address)
    }
}

async fn handle(
    app: Arc<App>,
    path: FullPath,
    limits: Option<Limits>,
) -> Result<Response, Refused> {
    let answer = app
        .handle(path.as_str(), limits.as_deref(), |verdict| limits.as_ref().unwrap().check(verdict))
        .await?;
    let status = answer.status();
    Ok(with_status(stream(answer.chunks()), status).into_response())
}

suite!(Warp);

#[tokio::test]
async fn nothing_falls_through_or_to_dodge_a_refusal_or_be_charged_twice() {
    let limit = per_minute::<Warp>(3);
    let login = warp::path("login").and(limit.wrap(warp::post().map(|| "in")));
    let search = warp::path("search").and(limit.wrap(warp::any().map(|| "found")));
    let address = free_address();
    tokio::spawn(warp::serve(login.or(search).or(warp::any().map(|| "unlimited"))).run(address));
    until_listening(address).await;

    for (call, summary) in [
        (get("/search"), "200 3 2 20"),
        (get("/login"), "405 3 1 40"),
        (post("/login", ""), "200 3 0 60"),
        (post("/login", ""), "429 3 0 20 20"),
        (get("/other"), "200"),
    ] {
        assert_eq!(call.send(address).await.summary(), summary);
    }
}
