use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::TryStreamExt;
use rocket::config::{LogLevel, Shutdown};
use rocket::error::ErrorKind;
use rocket::fairing::AdHoc;
use rocket::http::{Method, Status};
use rocket::response::Redirect;
use rocket::route::{BoxFuture, Outcome};
use rocket::{Build, Config, Data, Request, Response, Route, catchers, routes};
use tokio_util::io::StreamReader;
use weirgate_rocket::{Enforcer, Limit, Limits, Options, RateLimit};
use weirgate_tests::{free_address, get, until_listening};

use crate::contract::app::App;
use crate::contract::{Adapter, Code, per_minute, suite};

struct Rocket;

impl Adapter for Rocket {
    type Framework = weirgate_rocket::Rocket;
    type Limit = RateLimit;

    fn limit(enforcer: Enforcer) -> RateLimit {
        RateLimit::new(enforcer)
    }

    async fn serve(address: SocketAddr, [outer, inner]: [RateLimit; 2], app: Arc<App>) {
        let routes = [Method::Get, Method::Post].map(|method| Route::new(method, "/<_..>", handle));
        quiet(address)
            .manage(app)
            .attach(outer)
            .attach(inner)
            .mount("/", routes)
            .launch()
            .await
            .unwrap();
    }
}

impl Code for Status {
    fn code(self) -> u16 {
        self.code
    }
}

fn handle<'r>(request: &'r Request<'_>, _: Data<'r>) -> BoxFuture<'r> {
    Box::pin(async move {
        let app = request.rocket().state::<Arc<App>>().unwrap().clone();
        let limits = request.guard::<Limits<'_>>().await.succeeded();
        let check = |verdict| limits.as_ref().unwrap().check(verdict);
        match app.handle(request.uri().path().as_str(), limits.as_deref(), check).await {
            Err(refused) => Outcome::from(request, refused),
            Ok(answer) => {
                let status = Status::new(answer.status);
                let body = StreamReader::new(answer.chunks().map_err(std::io::Error::other));
                Outcome::Success(Response::build().status(status).streamed_body(body).finalize())
            }
        }
    })
}

pub(super) fn quiet(address: SocketAddr) -> rocket::Rocket<Build> {
    let mut shutdown = Shutdown { ctrlc: false, ..Shutdown::default() };
    shutdown.signals.clear();
    let (address, port) = (address.ip(), address.port());
    rocket::custom(Config {
        address,
        port,
        shutdown,
        log_level: LogLevel::Off,
        ..Config::default()
    })
}

suite!(Rocket);

struct Searches;
struct Exports;

#[rocket::get("/search/<_>")]
fn by_number(_limit: Limit<'_, Searches>, _number: Forward) {}

#[rocket::get("/search/<_>", rank = 2)]
fn search(limit: Limit<'_, Searches>) -> String {
    format!("{:?}", limit.verdict().remaining())
}

#[rocket::get("/export")]
fn export(_searches: Limit<'_, Searches>, _exports: Limit<'_, Exports>) {}

#[rocket::get("/")]
fn free() {}

#[rocket::catch(429)]
fn too_many(request: &Request<'_>) -> String {
    format!("wait {:?}", weirgate_rocket::refusal(request).unwrap().verdict().retry_after())
}

struct Forward;

#[rocket::async_trait]
impl<'r> rocket::request::FromRequest<'r> for Forward {
    type Error = ();

    async fn from_request(_: &'r Request<'_>) -> rocket::request::Outcome<Self, ()> {
        rocket::request::Outcome::Forward(Status::NotFound)
    }
}

async fn start(build: impl FnOnce(rocket::Rocket<Build>) -> rocket::Rocket<Build>) -> SocketAddr {
    let address = free_address();
    let guarded = quiet(address)
        .attach(per_minute::<Rocket>(4).hide_from_handlers().unwrap().guard::<Searches>());
    let guarded = guarded.attach(per_minute::<Rocket>(1).guard::<Exports>());
    tokio::spawn(build(guarded.mount("/", routes![by_number, search, export, free])).launch());
    until_listening(address).await;
    address
}

#[tokio::test]
async fn guards_charge_once_and_refuse_with_no_catcher() {
    let address = start(|rocket| rocket).await;
    assert_eq!(get("/search/a").send(address).await.body, "Some(3)");
    for (call, summary) in [
        (get("/search/a").method("HEAD"), "200 4 2 30"),
        (get("/"), "200"),
        (get("/export"), "200 1 0 60"),
        (get("/export"), "429 1 0 60 60"),
        // That refusal spent nothing on the guard that it had passed.
        (get("/search/a"), "200 4 0 60"),
    ] {
        assert_eq!(call.send(address).await.summary(), summary);
    }
    let refused = get("/search/a").with("x-real-ip", "192.0.2.1").send(address).await;
    assert_eq!(
        [refused.summary(), refused.field("content-type")],
        ["429 4 0 15 15", "application/problem+json"]
    );
}

#[tokio::test]
async fn a_mount_is_limited_under_any_spelling_and_the_users_catcher_wins() {
    let address = start(|rocket| {
        let limit = per_minute::<Rocket>(1).under("/api").unwrap();
        rocket.attach(limit).mount("/api", routes![free]).register("/", catchers![too_many])
    })
    .await;
    for (path, summary) in
        [("/api", "200 1 0 60"), ("/", "200"), ("/apiary", "404"), ("/export", "200 1 0 60")]
    {
        assert_eq!(get(path).send(address).await.summary(), summary);
    }
    for path in ["/api", "//%61pi/", "/export"] {
        let refused = get(path).send(address).await;
        assert_eq!(
            [refused.summary(), refused.body],
            ["429 1 0 60 60", "wait Some(60s)"],
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_catcher_may_answer_with_another_status() {
    #[rocket::catch(429)]
    fn to_pricing() -> Redirect {
        Redirect::to("/pricing")
    }

    let address =
        start(|rocket| rocket.attach(per_minute::<Rocket>(0)).register("/", catchers![to_pricing]))
            .await;
    assert_eq!(get("/").send(address).await.field("location"), "/pricing");
}

#[tokio::test]
async fn a_later_fairing_that_rewrites_the_uri_does_not_undo_a_refusal() {
    let rewrite = AdHoc::on_request("Rewrite", |request, _| {
        Box::pin(async { request.set_uri(rocket::uri!("/")) })
    });
    let address = start(|rocket| rocket.attach(per_minute::<Rocket>(1)).attach(rewrite)).await;
    for summary in ["200 1 0 60", "429 1 0 60 60"] {
        assert_eq!(get("/old").send(address).await.summary(), summary);
    }
}

#[tokio::test]
async fn a_guard_that_was_not_set_up_stops_the_launch() {
    let error = quiet(free_address()).mount("/", routes![search]).ignite().await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::SentinelAborts(_)));
}
