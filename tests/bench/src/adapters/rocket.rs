//! rocket, against rocket-governor.

use std::hint::black_box;

use rocket::config::{Config, LogLevel};
use rocket::http::Header;
use rocket::local::asynchronous::Client;
use rocket::{Build, Rocket, catchers, get, routes};
use rocket_governor::{
    LimitHeaderGen, Method, ReqState, RocketGovernable, RocketGovernor, rocket_governor_catcher,
};
use tokio::runtime::Runtime;
use weirgate_rocket::{Limit, RateLimit};

use super::{HEADERS, USUAL, period, quota, requests};
use crate::timing::{race, versus};

struct Burst<const N: u32>;

impl<const N: u32> RocketGovernable<'_> for Burst<N> {
    fn quota(_: Method, _: &str) -> rocket_governor::Quota {
        rocket_governor::Quota::with_period(period(N)).unwrap().allow_burst(Self::nonzero(N))
    }

    fn limit_info_allow(_: Option<Method>, _: Option<&str>, _: &ReqState) -> bool {
        true
    }
}

#[get("/")]
fn open() {}

#[get("/")]
fn peer_allows(_limit: RocketGovernor<'_, Burst<{ USUAL }>>) {}

#[get("/")]
fn peer_denies(_limit: RocketGovernor<'_, Burst<1>>) {}

#[get("/")]
fn guarded(_limit: Limit<'_, ()>) {}

pub fn run(runtime: &Runtime) {
    let app = |routes| {
        rocket::custom(Config { log_level: LogLevel::Off, ..Config::default() }).mount("/", routes)
    };
    let peer = |routes| {
        app(routes).attach(LimitHeaderGen).register("/", catchers![rocket_governor_catcher])
    };
    let ours = |burst| app(routes![guarded]).attach(RateLimit::new(quota(burst)).guard::<()>());
    let through = |status, app: Rocket<Build>| {
        let client = runtime.block_on(Client::untracked(app)).unwrap();
        requests(status, async move |peer| {
            let request = client.get("/").remote(peer);
            let request = HEADERS
                .into_iter()
                .fold(request, |request, (name, value)| request.header(Header::new(name, value)));
            black_box(request.dispatch().await).status().code
        })
    };
    let [empty, peer_allows, guard, fairing, peer_denies, denies] = race([
        through(200, app(routes![open])),
        through(200, peer(routes![peer_allows])),
        through(200, ours(USUAL)),
        through(200, app(routes![open]).attach(RateLimit::new(quota(USUAL)))),
        through(429, peer(routes![peer_denies])),
        through(429, ours(1)),
    ]);
    versus("rocket, rocket-governor: allowed, guard", peer_allows - empty, guard - empty);
    versus("rocket, rocket-governor: allowed, fairing", peer_allows - empty, fairing - empty);
    versus("rocket, rocket-governor: denied, guard", peer_denies - empty, denies - empty);
}
