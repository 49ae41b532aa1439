use std::net::SocketAddr;
use std::sync::Arc;

use actix_web::dev::{Server, ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::middleware::{Next, from_fn};
use actix_web::{HttpRequest, HttpResponse, HttpServer, error, web};
use weirgate_actix::{Enforcer, Limit, Limits, Options, Quota, RateLimit, Refused};
use weirgate_tests::{free_address, get};

use crate::contract::app::App;
use crate::contract::{Adapter, Code, per_minute, suite};

struct Actix;

impl Adapter for Actix {
    type Framework = weirgate_actix::Actix;
    type Limit = RateLimit;

    fn limit(enforcer: Enforcer) -> RateLimit {
        RateLimit::new(enforcer)
    }

    fn serve(
        address: SocketAddr,
        [outer, inner]: [RateLimit; 2],
        app: Arc<App>,
    ) -> impl Future<Output = ()> + Send {
        let server = server(address, move |config| {
            let scope = web::scope("")
                .wrap(inner.clone())
                .wrap(outer.clone())
                .default_service(web::to(handle));
            config.app_data(web::Data::from(app.clone())).service(scope);
        });
        async { server.await.unwrap() }
    }
}

impl Code for StatusCode {
    fn code(self) -> u16 {
        self.as_u16()
    }
}

async fn handle(
    app: web::Data<App>,
    request: HttpRequest,
    limits: Option<Limits>,
) -> Result<HttpResponse, Refused> {
    let check = |verdict| limits.as_ref().unwrap().check(verdict);
    let answer = app.into_inner().handle(request.path(), limits.as_deref(), check).await?;
    Ok(HttpResponse::build(answer.status()).streaming(answer.chunks()))
}

fn server(
    address: SocketAddr,
    configure: impl Fn(&mut web::ServiceConfig) + Clone + Send + 'static,
) -> Server {
    let server = HttpServer::new(move || actix_web::App::new().configure(&configure));
    server.workers(4).disable_signals().bind(address).unwrap().run()
}

suite!(Actix);

#[tokio::test]
async fn a_limiter_built_for_each_worker_stops_the_launch() {
    let launch = tokio::spawn(server(free_address(), |config| {
        config.service(web::scope("").wrap(RateLimit::new(Quota::per_minute(5))));
    }));
    assert!(!matches!(launch.await, Ok(Ok(()))));
}

#[tokio::test]
async fn a_guard_charges_only_the_handlers_that_take_it() {
    struct Exports;
    struct Forgotten;

    let guard = per_minute::<Actix>(2).hide_from_handlers().unwrap().guard::<Exports>();
    let address = free_address();
    tokio::spawn(server(address, move |config| {
        let export = async |limit: Limit<Exports>, _again: Limit<Exports>| {
            format!("{:?}", limit.verdict().remaining())
        };
        let scope = web::scope("").wrap(guard.clone()).route("/export", web::to(export));
        config.service(
            scope
                .route("/", web::to(async || "free"))
                .route("/unset", web::to(async |_: Limit<Forgotten>| "")),
        );
    }));
    assert_eq!(get("/export").send(address).await.body, "Some(1)");
    for (path, summary) in
        [("/", "200"), ("/export", "200 2 0 60"), ("/export", "429 2 0 30 30"), ("/unset", "500")]
    {
        assert_eq!(get(path).send(address).await.summary(), summary);
    }
}

#[tokio::test]
async fn a_resource_is_charged_under_any_spelling_and_inner_errors_get_the_fields() {
    let limit = per_minute::<Actix>(10).route_cost("/login", 4).unwrap();
    let address = free_address();
    tokio::spawn(server(address, move |config| {
        let auth = from_fn(async |_: ServiceRequest, _: Next<_>| {
            Err::<ServiceResponse, _>(error::ErrorUnauthorized("no"))
        });
        config.service(web::resource("/login").to(async || "in").wrap(auth).wrap(limit.clone()));
    }));
    assert_eq!(get("/%6cogin").send(address).await.summary(), "401 10 6 24");
}
