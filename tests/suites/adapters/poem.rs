use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::TryStreamExt;
use poem::endpoint::make_sync;
use poem::listener::TcpListener;
use poem::web::Data;
use poem::{Body, EndpointExt, Request, Response, Route, Server};
use weirgate_poem::{Enforcer, Limits, Options, RateLimit};
use weirgate_tests::{free_address, get, until_listening};

use crate::contract::app::App;
use crate::contract::{Adapter, per_minute, suite};

struct Poem;

impl Adapter for Poem {
    type Framework = weirgate_poem::Poem;
    type Limit = RateLimit;

    fn limit(enforcer: Enforcer) -> RateLimit {
        RateLimit::new(enforcer)
    }

    async fn serve(address: SocketAddr, [outer, inner]: [RateLimit; 2], app: Arc<App>) {
        Server::new(TcpListener::bind(address))
            .run(handle.with(inner).with(outer).data(app))
            .await
            .unwrap();
    }
}

#[poem::handler]
async fn handle(
    app: Data<&Arc<App>>,
    request: &Request,
    limits: Option<Limits<'_>>,
) -> poem::Result<Response> {
    let check = |verdict| limits.unwrap().check(verdict);
    let answer = app.0.clone().handle(request.uri().path(), limits.as_deref(), check).await?;
    Ok(Response::builder()
        .status(answer.status())
        .body(Body::from_bytes_stream(answer.chunks().map_err(std::io::Error::other))))
}

suite!(Poem);

#[tokio::test]
async fn a_nested_route_is_matched_by_its_whole_path_and_errors_get_the_fields() {
    let limit = per_minute::<Poem>(10).route_cost("/api/export", 7).unwrap();
    let nested = Route::new().at("/export", make_sync(|_| "rows")).with(limit);
    let address = free_address();
    tokio::spawn(Server::new(TcpListener::bind(address)).run(Route::new().nest("/api", nested)));
    until_listening(address).await;
    assert_eq!(get("/api/export").send(address).await.summary(), "200 10 3 42");
    assert_eq!(get("/api/missing").send(address).await.summary(), "404 10 2 48");
}
