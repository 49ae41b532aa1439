use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::body::Body;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::{Channel, Server};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::server::health_reporter;
use tonic_types::StatusExt;
use weirgate_tests::{Call, Reply, free_address, get, until_listening};
use weirgate_tonic::{
    Enforcer, HEALTH, LayerExt, Options, RateLimit, RateLimitInterceptor, per_message,
};

use crate::contract::app::{App, Distant};
use crate::contract::{self, Adapter, api, per_minute, suite};

struct Tonic;

impl Adapter for Tonic {
    type Framework = weirgate_tonic::Tonic;
    type Limit = RateLimit;

    const IS_HTTP: bool = false;

    fn limit(enforcer: Enforcer) -> RateLimit {
        RateLimit::new(enforcer)
    }

    async fn serve(address: SocketAddr, [outer, inner]: [RateLimit; 2], app: Arc<App>) {
        let service = tower::service_fn(move |request| handle(app.clone(), request));
        Server::builder().layer(outer).layer(inner).serve(address, service).await.unwrap();
    }

    async fn send(call: Call, address: SocketAddr) -> Reply {
        let reply = call.send_h2(address).await;
        assert_eq!(reply.status, 200);
        match Status::from_header_map(&reply.fields).filter(|status| status.code() != Code::Ok) {
            Some(status) => Reply {
                status: contract::Code::code(status.code()),
                body: status.message().into(),
                ..reply
            },
            None => reply,
        }
    }
}

impl contract::Code for Code {
    fn code(self) -> u16 {
        match self {
            Self::Ok => 200,
            Self::Unauthenticated => 401,
            Self::PermissionDenied => 403,
            Self::ResourceExhausted => 429,
            Self::Unavailable => 503,
            _ => 500,
        }
    }
}

async fn handle(app: Arc<App>, request: Request<Body>) -> Result<Response<Body>, Infallible> {
    let (path, is_head) = (request.uri().path().to_owned(), request.method() == "HEAD");
    let limits = weirgate_tonic::limits(&tonic::Request::from_http(request)).ok();
    Ok(
        match app
            .handle(&path, limits.as_deref(), |verdict| limits.as_ref().unwrap().check(verdict))
            .await
        {
            Err(status) => status.into_http(),
            Ok(answer) if answer.status == 401 => Status::unauthenticated("").into_http(),
            Ok(_) if is_head => Status::ok("").into_http(),
            Ok(answer) => {
                let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, 0.into())]);
                let frames = answer
                    .chunks()
                    .map_ok(Frame::data)
                    .chain(stream::iter([Ok(Frame::trailers(trailers))]));
                Response::new(Body::new(StreamBody::new(frames)))
            }
        },
    )
}

suite!(Tonic);

async fn start(routes: Routes) -> (HealthClient<Channel>, SocketAddr) {
    let address = free_address();
    tokio::spawn(Server::builder().add_routes(routes).serve(address));
    until_listening(address).await;
    (
        HealthClient::new(
            Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy(),
        ),
        address,
    )
}

#[tokio::test]
async fn a_client_reads_the_details_from_the_layer_and_from_the_interceptor() {
    let interceptor =
        InterceptorLayer::new(RateLimitInterceptor::new(per_minute::<Tonic>(1)).unwrap());
    let layered = Routes::new(per_minute::<Tonic>(1).named_layer(health_reporter().1));
    for routes in [layered, Routes::new(interceptor.named_layer(health_reporter().1))] {
        let (mut client, address) = start(routes).await;
        client.check(HealthCheckRequest::default()).await.unwrap();
        let status = client.check(HealthCheckRequest::default()).await.unwrap_err();

        assert_eq!(status.code(), Code::ResourceExhausted);
        assert_eq!(
            status.get_details_retry_info().unwrap().retry_delay,
            Some(Duration::from_secs(60))
        );
        assert_eq!(status.get_details_quota_failure().unwrap().violations[0].subject, "api");
        assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "60000");
        assert_eq!(status.metadata().get("ratelimit-remaining").unwrap(), "0");

        let check = get("/grpc.health.v1.Health/Check").method("POST");
        assert_eq!(check.clone().send_h2(address).await.body, "", "a refusal is Trailers-Only");
        assert_ne!(check.from(2).send_h2(address).await.field("grpc-status"), "8");
    }
}

#[tokio::test]
async fn a_cost_that_never_fits_says_never_to_retry_and_health_checks_can_be_exempt() {
    let (mut client, _) =
        start(Routes::new(per_minute::<Tonic>(0).named_layer(health_reporter().1))).await;
    let status = client.check(HealthCheckRequest::default()).await.unwrap_err();
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "-1");

    let limit = per_minute::<Tonic>(0).exempt_paths([HEALTH]).unwrap();
    let (mut client, _) = start(Routes::new(limit.named_layer(health_reporter().1))).await;
    client.check(HealthCheckRequest::default()).await.unwrap();
}

#[tokio::test]
async fn a_stream_is_charged_once_on_opening() {
    let (reporter, service) = health_reporter();
    let (mut client, _) = start(Routes::new(per_minute::<Tonic>(5).named_layer(service))).await;
    let mut updates = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    for _ in 0..9 {
        updates.message().await.unwrap().unwrap();
        reporter.set_service_status("", tonic_health::ServingStatus::Serving).await;
    }
    let checked = client.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(checked.metadata().get("ratelimit-remaining").unwrap(), "3");
}

#[tokio::test]
async fn a_wrapped_stream_is_charged_for_each_message_and_ends_at_a_refusal() {
    let messages = stream::iter([1, 3, 2, 1].map(Ok));
    let charged = per_message(messages, &api(5).build().unwrap(), "key", |size| *size);
    let seen: Vec<_> = charged.map_err(|status| status.code()).collect().await;
    assert_eq!(seen, [Ok(1), Ok(3), Err(Code::ResourceExhausted)]);
}

#[test]
fn an_interceptor_refuses_options_that_it_cannot_honour() {
    for (limit, option) in [
        (RateLimit::new(api(1).store(Distant(None)).build().unwrap()), "store"),
        (per_minute::<Tonic>(1).in_flight(1), "in_flight"),
        (per_minute::<Tonic>(1).route_cost("/a.B/C", 2).unwrap(), "route_cost"),
    ] {
        assert!(RateLimitInterceptor::new(limit).unwrap_err().to_string().contains(option));
    }
}
