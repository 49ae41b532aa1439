//! A WebSocket is in flight for as long as it is open.

use std::net::SocketAddr;

use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use weirgate::Quota;
use weirgate::gate::Options;
use weirgate_tests::{eventually, free_address, until_listening};

const PLENTY: Quota = Quota::per_minute(1_000);

/// A WebSocket, unless the server refuses it.
async fn open(server: SocketAddr) -> Option<TcpStream> {
    let request = "GET / HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
        sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    let (mut socket, mut head) = (TcpStream::connect(server).await.unwrap(), Vec::new());
    socket.write_all(request.as_bytes()).await.unwrap();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(socket.read_u8().await.unwrap());
    }
    assert!([b"101", b"429"].contains(&head[9..12].try_into().unwrap()), "{}", head.escape_ascii());
    (&head[9..12] == b"101").then_some(socket)
}

async fn two_of_ten_stay_open_and_echo(server: SocketAddr) {
    until_listening(server).await;
    let mut sockets = Vec::new();
    for _ in 0..10 {
        sockets.extend(open(server).await);
    }
    assert_eq!(sockets.len(), 2);
    for socket in &mut sockets {
        let mut echo = [0; 4];
        socket.write_all(b"\x81\x82\0\0\0\0hi").await.unwrap();
        socket.read_exact(&mut echo).await.unwrap();
        assert_eq!(&echo, b"\x81\x02hi");
    }
    sockets.pop();
    eventually("a place comes free", async || open(server).await.is_some()).await;
}

#[tokio::test]
async fn on_axum_however_it_is_served() {
    use weirgate_axum::RateLimit;

    let echo = async |upgrade: axum::extract::WebSocketUpgrade| {
        upgrade.on_upgrade(async |socket| {
            let (sender, receiver) = socket.split();
            let _ = receiver.forward(sender).await;
        })
    };
    let app =
        axum::Router::new().fallback(echo).layer(RateLimit::new(PLENTY).key_global().in_flight(5));
    let (address, app) =
        (free_address(), app.layer(RateLimit::new(PLENTY).key_global().in_flight(2)));
    tokio::spawn(axum::serve(TcpListener::bind(address).await.unwrap(), app).into_future());
    two_of_ten_stay_open_and_echo(address).await;
}

#[tokio::test]
async fn on_actix() {
    use actix_web::{App, HttpRequest, HttpServer, web};

    async fn echo(
        request: HttpRequest,
        body: web::Payload,
    ) -> actix_web::Result<actix_web::HttpResponse> {
        let (response, mut session, mut messages) = actix_ws::handle(&request, body)?;
        actix_web::rt::spawn(async move {
            while let Some(Ok(actix_ws::Message::Text(text))) = messages.next().await {
                let _ = session.text(text).await;
            }
        });
        Ok(response)
    }
    let (address, limit) = (free_address(), weirgate_actix::RateLimit::new(PLENTY).in_flight(2));
    let server =
        HttpServer::new(move || App::new().wrap(limit.clone()).default_service(web::to(echo)));
    tokio::spawn(server.workers(1).disable_signals().bind(address).unwrap().run());
    two_of_ten_stay_open_and_echo(address).await;
}

#[tokio::test]
async fn on_rocket() {
    #[rocket::get("/")]
    fn echo(socket: rocket_ws::WebSocket) -> rocket_ws::Stream!['static] {
        socket.stream(|messages| messages)
    }
    let (address, limit) = (free_address(), weirgate_rocket::RateLimit::new(PLENTY).in_flight(2));
    tokio::spawn(
        super::rocket::quiet(address).attach(limit).mount("/", rocket::routes![echo]).launch(),
    );
    two_of_ten_stay_open_and_echo(address).await;
}

#[tokio::test]
async fn on_poem_while_the_handler_keeps_its_permit() {
    use poem::web::websocket::WebSocket;
    use poem::{EndpointExt, IntoResponse};

    #[poem::handler]
    fn echo(upgrade: WebSocket, limits: weirgate_poem::Limits<'_>) -> poem::Response {
        let permit = limits.permit();
        let upgraded = upgrade.on_upgrade(async move |socket| {
            let (_permit, (sender, receiver)) = (permit, socket.split());
            let _ = receiver.forward(sender).await;
        });
        upgraded.into_response()
    }
    let (address, app) =
        (free_address(), echo.with(weirgate_poem::RateLimit::new(PLENTY).in_flight(2)));
    tokio::spawn(poem::Server::new(poem::listener::TcpListener::bind(address)).run(app));
    two_of_ten_stay_open_and_echo(address).await;
}

#[tokio::test]
async fn on_warp_while_the_handler_keeps_its_permit() {
    use warp::Filter;

    let echo = warp::ws().and(weirgate_warp::limits()).map(
        |upgrade: warp::ws::Ws, limits: weirgate_warp::Limits| {
            let permit = limits.permit();
            upgrade.on_upgrade(async move |socket| {
                let (_permit, (sender, receiver)) = (permit, socket.split());
                let _ = receiver.forward(sender).await;
            })
        },
    );
    let address = free_address();
    tokio::spawn(
        warp::serve(weirgate_warp::RateLimit::new(PLENTY).in_flight(2).wrap(echo)).run(address),
    );
    two_of_ten_stay_open_and_echo(address).await;
}
