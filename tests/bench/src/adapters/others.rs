//! The adapters that have no peer, against our own for axum.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use axum::http::{Request, Response};
use futures_util::FutureExt;
use lambda_http::request::RequestContext;
use lambda_http::{IntoResponse, service_fn};
use poem::{Endpoint, EndpointExt};
use tonic::transport::server::TcpConnectInfo;
use tower::{Layer, Service};
use warp::Filter;

use super::tower::{hello, request, through};
use super::{HEADERS, USUAL, quota, requests};
use crate::timing::{Contender, race};

fn tonic<'a>(
    mut service: impl Service<
        Request<tonic::body::Body>,
        Response = Response<tonic::body::Body>,
        Error = Infallible,
    > + 'a,
) -> Contender<'a> {
    requests(200, async move |peer| {
        let peer = TcpConnectInfo { local_addr: None, remote_addr: Some(peer) };
        black_box(service.call(request(peer)).await).unwrap().status().as_u16()
    })
}

fn poem<'a>(endpoint: impl Endpoint + 'a) -> Contender<'a> {
    requests(200, async move |peer| {
        let (head, ()) = request(()).into_parts();
        let (local, peer) = (Default::default(), poem::web::RemoteAddr(peer.into()));
        let head = poem::RequestParts::from((head, local, peer, poem::http::uri::Scheme::HTTP));
        black_box(endpoint.get_response(poem::Request::from_parts(head, poem::Body::empty())).await)
            .status()
            .as_u16()
    })
}

fn warp<'a, R: warp::Reply + 'static>(
    filter: impl Filter<Extract = (R,), Error = Infallible> + 'static,
) -> Contender<'a> {
    requests(200, async move |peer| {
        let request = warp::test::request().remote_addr(peer);
        let request =
            HEADERS.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        black_box(request.filter(&filter).await.unwrap().into_response()).status().as_u16()
    })
}

fn event(peer: std::net::SocketAddr) -> lambda_http::Request {
    let mut context =
        lambda_http::aws_lambda_events::apigw::ApiGatewayV2httpRequestContext::default();
    context.http.source_ip = Some(peer.ip().to_string());
    request(RequestContext::ApiGatewayV2(context))
}

fn lambda<'a>(
    mut service: impl Service<lambda_http::Request, Response: IntoResponse, Error = Infallible> + 'a,
) -> Contender<'a> {
    requests(200, async move |peer| {
        black_box(service.call(event(peer)).await.unwrap().into_response().await).status().as_u16()
    })
}

pub fn run() {
    let quota = quota(USUAL);
    let handler = service_fn(async |_| Ok::<_, Infallible>("hello"));
    let endpoint = || poem::endpoint::make_sync(|_| "hello");
    let route = warp::any().map(|| "hello");

    let [empty, axum, times @ ..] = race([
        through(200, hello()),
        through(200, weirgate_axum::RateLimit::new(quota).layer(hello())),
        tonic(hello()),
        tonic(weirgate_tonic::RateLimit::new(quota).layer(hello())),
        poem(endpoint().around(async |inner, request| inner.call(request).await)),
        poem(endpoint().with(weirgate_poem::RateLimit::new(quota))),
        warp(route.with(warp::log::custom(|_| ()))),
        warp(weirgate_warp::RateLimit::new(quota).wrap(route)),
        lambda(handler),
        lambda(weirgate_lambda::RateLimit::new(quota).wrap(handler)),
    ]);
    for (case, pair) in ["tonic", "poem", "warp", "Lambda"].into_iter().zip(times.chunks(2)) {
        let (axum, added) = (axum - empty, pair[1] - pair[0]);
        println!("| {case} | {axum:.1} | {added:.1} | {:.2} |", added / axum);
    }
}

/// Must be the first thing that the process does.
pub fn cold_start() {
    let start = Instant::now();
    let mut function = weirgate_lambda::RateLimit::new(quota(USUAL))
        .wrap(service_fn(async |_| Ok::<_, Infallible>("hello")));
    function.call(event(([192, 0, 2, 1], 0).into())).now_or_never().unwrap().unwrap();
    println!("\nBuilding a Lambda limiter and making its first decision: {:.0?}", start.elapsed());
}
