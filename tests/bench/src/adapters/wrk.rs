//! The examples' apps under wrk, over loopback: a server thread on one core, and wrk on the other.

use std::net::SocketAddr;
use std::process::Command;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use poem::EndpointExt;
use warp::Filter;
use weirgate::Quota;
use weirgate_tests::{free_address, until_listening};

use crate::timing::heading;

const HELLO: &str = "Hello, world!\n";
const ROUNDS: usize = 5;

type Serve = fn(SocketAddr, Option<Quota>) -> LocalBoxFuture<'static, ()>;

async fn axum(address: SocketAddr, quota: Option<Quota>) {
    let app = axum::Router::new().route("/", axum::routing::get(async || HELLO));
    let app = quota.map(weirgate_axum::RateLimit::new).into_iter().fold(app, axum::Router::layer);
    weirgate_axum::serve(tokio::net::TcpListener::bind(address).await.unwrap(), app).await.unwrap();
}

async fn actix(address: SocketAddr, quota: Option<Quota>) {
    let app = || actix_web::App::new().route("/", actix_web::web::get().to(async || HELLO));
    let server = match quota.map(weirgate_actix::RateLimit::new) {
        Some(limit) => {
            let server = actix_web::HttpServer::new(move || app().wrap(limit.clone()));
            server.workers(1).disable_signals().bind(address).unwrap().run()
        }
        None => actix_web::HttpServer::new(app)
            .workers(1)
            .disable_signals()
            .bind(address)
            .unwrap()
            .run(),
    };
    server.await.unwrap();
}

#[rocket::get("/")]
fn hello() -> &'static str {
    HELLO
}

async fn rocket(address: SocketAddr, quota: Option<Quota>) {
    let settings =
        rocket::Config::figment().merge(("port", address.port())).merge(("log_level", "off"));
    let app = rocket::custom(settings.merge(("shutdown.ctrlc", false)))
        .mount("/", rocket::routes![hello]);
    let app =
        quota.map(weirgate_rocket::RateLimit::new).into_iter().fold(app, rocket::Rocket::attach);
    app.launch().await.unwrap();
}

async fn warp(address: SocketAddr, quota: Option<Quota>) {
    let hello = warp::path::end().and(warp::get()).map(|| HELLO);
    match quota.map(weirgate_warp::RateLimit::new) {
        Some(limit) => warp::serve(limit.wrap(hello)).run(address).await,
        None => warp::serve(hello).run(address).await,
    }
}

async fn poem(address: SocketAddr, quota: Option<Quota>) {
    let app = poem::Route::new().at("/", poem::get(poem::endpoint::make_sync(|_| HELLO)));
    let server = poem::Server::new(poem::listener::TcpListener::bind(address));
    match quota.map(weirgate_poem::RateLimit::new) {
        Some(limit) => server.run(app.with(limit)).await.unwrap(),
        None => server.run(app).await.unwrap(),
    }
}

async fn start(serve: Serve, quota: Option<Quota>) -> SocketAddr {
    let (address, runtime) =
        (free_address(), tokio::runtime::Builder::new_current_thread().enable_all().build());
    std::thread::spawn(move || runtime.unwrap().block_on(serve(address, quota)));
    until_listening(address).await;
    address
}

fn per_second(address: SocketAddr, is_refused: bool) -> f64 {
    let output =
        Command::new("wrk").args(["-t1", "-c32", "-d1s", &format!("http://{address}/")]).output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert_eq!(report.contains("Non-2xx"), is_refused, "{report}");
    report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

#[tokio::main(flavor = "current_thread")]
pub async fn wrk() {
    heading(&["wrk, requests a second", "no limiter", "allowed", "refused", "allowed, as a share"]);
    let frameworks: [(_, Serve); 5] = [
        ("axum", |address, quota| axum(address, quota).boxed_local()),
        ("actix-web", |address, quota| actix(address, quota).boxed_local()),
        ("rocket", |address, quota| rocket(address, quota).boxed_local()),
        ("warp", |address, quota| warp(address, quota).boxed_local()),
        ("poem", |address, quota| poem(address, quota).boxed_local()),
    ];
    for (name, serve) in frameworks {
        let mut servers = Vec::new();
        for quota in [None, Some(Quota::per_second(1_000_000)), Some(Quota::per_minute(5))] {
            servers.push((start(serve, quota).await, Vec::new()));
        }
        for _ in 0..ROUNDS {
            for (index, (address, rates)) in servers.iter_mut().enumerate() {
                rates.push(per_second(*address, index == 2));
            }
        }
        let [bare, allowed, refused] =
            [0, 1, 2].map(|index| crate::timing::median(&mut servers[index].1));
        println!(
            "| {name} | {bare:.0} | {allowed:.0} | {refused:.0} | {:.0}% |",
            100.0 * allowed / bare
        );
    }
}
