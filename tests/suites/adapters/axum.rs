use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::connect_info::MockConnectInfo;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderName, StatusCode, Uri};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing};
use tokio::net::TcpListener;
use tower::ServiceExt;
use tower_http::cors::CorsLayer;
use weirgate_axum::{Enforcer, Headers, Limits, Options, Proxies, RateLimit, Refused};
use weirgate_tests::{get, post};

use crate::contract::app::App;
use crate::contract::{Adapter, per_minute, suite};

pub(crate) struct Axum;

impl Adapter for Axum {
    type Framework = weirgate_axum::Axum;
    type Limit = RateLimit;

    fn limit(enforcer: Enforcer) -> RateLimit {
        RateLimit::new(enforcer)
    }

    async fn serve(address: SocketAddr, [outer, inner]: [RateLimit; 2], app: Arc<App>) {
        let router = Router::new().route("/a", routing::any(handle)).fallback(handle);
        let router = router.layer(inner).layer(outer).with_state(app);
        weirgate_axum::serve(TcpListener::bind(address).await.unwrap(), router).await.unwrap();
    }
}

async fn handle(
    State(app): State<Arc<App>>,
    uri: Uri,
    limits: Result<Limits, (StatusCode, &'static str)>,
) -> Result<Response, Refused> {
    let limits = limits.as_deref().ok();
    let answer = app
        .handle(uri.path(), limits.map(|limits| &**limits), |verdict| {
            limits.unwrap().check(verdict)
        })
        .await?;
    Ok((answer.status::<StatusCode>(), Body::from_stream(answer.chunks())).into_response())
}

suite!(Axum);

async fn start(router: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(weirgate_axum::serve(listener, router).into_future());
    address
}

fn hello() -> Router {
    Router::new().route("/", routing::any(async || "hello"))
}

#[tokio::test]
async fn with_cors_outside_preflights_are_free_and_refusals_are_readable() {
    let exposed: Vec<_> = Headers::default().names().map(HeaderName::from_static).collect();
    let address = start(
        hello().layer(per_minute::<Axum>(1)).layer(CorsLayer::permissive().expose_headers(exposed)),
    )
    .await;
    let call = post("/", "").with("origin", "https://example.com");
    let preflight = call.clone().method("OPTIONS").with("access-control-request-method", "POST");
    assert_eq!(
        [preflight.send(address).await.status, call.clone().send(address).await.status],
        [200, 200]
    );

    let refused = call.send(address).await;
    assert_eq!((refused.status, refused.field("access-control-allow-origin")), (429, "*".into()));
    assert!(refused.field("access-control-expose-headers").contains("retry-after"));
}

#[tokio::test]
async fn inside_auth_it_counts_signed_in_callers_and_outside_everyone() {
    #[derive(Clone)]
    struct User(String);

    let auth = || {
        from_fn(async |mut request: Request, next: Next| {
            let Some(name) = request.headers().get("x-user") else {
                return StatusCode::UNAUTHORIZED.into_response();
            };
            let user = User(name.to_str().unwrap().into());
            request.extensions_mut().insert(user);
            next.run(request).await
        })
    };
    let by_user =
        || per_minute::<Axum>(1).key(|head| Some((&head.extensions.get::<User>()?.0).into()));
    for (router, expected) in [
        (hello().layer(by_user()).layer(auth()), [401, 401, 200, 200, 429]),
        (hello().layer(auth()).layer(by_user()), [401, 429, 429, 429, 429]),
    ] {
        let (address, user) = (start(router).await, |name| get("/").with("x-user", name));
        for (call, status) in
            [get("/"), get("/"), user("ann"), user("bob"), user("ann")].into_iter().zip(expected)
        {
            assert_eq!(call.send(address).await.status, status);
        }
    }
}

#[tokio::test]
async fn one_route_of_a_nested_router_is_matched_by_its_whole_path() {
    let limit = per_minute::<Axum>(10).route_cost("/api/export", 7).unwrap();
    let nested = hello().route("/export", routing::get(async || "rows").layer(limit));
    let address = start(Router::new().nest("/api", nested)).await;
    assert_eq!(get("/api/export").send(address).await.summary(), "200 10 3 42");
    assert_eq!(get("/api").send(address).await.summary(), "200");
}

#[tokio::test]
async fn a_mocked_peer_is_read_and_no_peer_is_one_shared_budget() {
    let router = hello().layer(per_minute::<Axum>(1));
    let from =
        |peer: &str| router.clone().layer(MockConnectInfo(peer.parse::<SocketAddr>().unwrap()));
    for (router, status) in [
        (router.clone(), 200),
        (router.clone(), 429),
        (from("192.0.2.1:1"), 200),
        (from("192.0.2.1:2"), 429),
    ] {
        assert_eq!(router.oneshot(Request::new(Body::empty())).await.unwrap().status(), status);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn it_serves_a_unix_socket_behind_a_proxy() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let app = hello().layer(per_minute::<Axum>(1).trust(Proxies::hops(1).unwrap()));
    tokio::spawn(
        weirgate_axum::serve(tokio::net::UnixListener::bind(&path).unwrap(), app).into_future(),
    );
    for (client, status) in [("192.0.2.1", "200"), ("192.0.2.2", "200"), ("192.0.2.1", "429")] {
        let (mut socket, mut reply) =
            (tokio::net::UnixStream::connect(&path).await.unwrap(), String::new());
        let request = format!("GET / HTTP/1.0\r\nx-forwarded-for: {client}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        socket.read_to_string(&mut reply).await.unwrap();
        assert_eq!(&reply[9..12], status);
    }
}

#[tokio::test]
async fn a_listener_with_an_address_of_its_own_is_read_by_a_closure() {
    #[derive(Clone, Debug)]
    struct Session(SocketAddr);

    struct Sessions(TcpListener);

    impl axum::serve::Listener for Sessions {
        type Io = tokio::net::TcpStream;
        type Addr = Session;

        async fn accept(&mut self) -> (Self::Io, Session) {
            self.0.accept().await.map(|(socket, peer)| (socket, Session(peer))).unwrap()
        }

        fn local_addr(&self) -> std::io::Result<Session> {
            self.0.local_addr().map(Session)
        }
    }

    let limit = per_minute::<Axum>(0).exempt_networks(["127.0.0.2"]).unwrap();
    let limit = limit.peer(|head| Some(head.extensions.get::<ConnectInfo<Session>>()?.0.0.ip()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(weirgate_axum::serve(Sessions(listener), hello().layer(limit)).into_future());
    assert_eq!(
        [get("/").from(2).send(address).await.status, get("/").send(address).await.status],
        [200, 429]
    );
}
