//! A login guard. Only failures count, and a stranger cannot lock a user out.
//!
//! ```sh
//! curl -i 127.0.0.1:3000/login -d 'user=demo&password=demo'
//! ```

use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::{self, Data, Form};
use actix_web::{App, HttpResponse, HttpServer};
use weirgate_actix::{Enforcer, Limits, Lockout, Options, Quota, RateLimit, Refused};

const TRIES: u64 = 5;

struct Guards {
    /// One user from one address. Nobody at another address can spend it.
    by_pair: Enforcer,
    /// One user from anywhere. Strangers can empty it, so it never refuses: it only raises the price.
    by_user: Enforcer,
}

#[derive(serde::Deserialize)]
struct Credentials {
    user: String,
    password: String,
}

async fn log_in(
    limits: Limits,
    guards: Data<Guards>,
    form: Form<Credentials>,
) -> Result<HttpResponse, Refused> {
    // Spelt as the account is looked up, or each spelling would have a budget.
    let user = form.user.trim().to_lowercase();

    // While a user is under attack, each address gets one try, not five.
    let cost = if guards.by_user.peek(&user).await.allowed() { 1 } else { TRIES };
    let attempt = limits.check(guards.by_pair.reserve((&user, limits.client_key()), cost).await)?;

    if (user.as_str(), form.password.as_str()) == ("demo", "demo") {
        let _ = attempt.settle(0).await;
        return Ok(HttpResponse::Ok().body("Welcome\n"));
    }
    let _ = guards.by_user.enforce(&user, 1).await;
    Ok(HttpResponse::Unauthorized().body("Wrong user or password\n"))
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let quarter = Duration::from_secs(15 * 60);
    let guards = Data::new(Guards {
        by_pair: Enforcer::builder("pair").quota(Quota::new(TRIES, quarter)).build()?,
        by_user: Enforcer::builder("user").quota(Quota::per_hour(20)).build()?,
    });
    // An address that tries many users is locked out, for longer each time.
    let by_address =
        Enforcer::builder("address").quota(Quota::new(30, quarter)).lockout(Lockout::new(quarter));
    let by_address = RateLimit::new(by_address.build()?)
        .count_if(|status| status == StatusCode::UNAUTHORIZED)?;

    let app = move || {
        let login = web::resource("/login").post(log_in).wrap(by_address.clone());
        App::new().app_data(guards.clone()).service(login)
    };
    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    let server = HttpServer::new(app).bind(("127.0.0.1", port))?;
    println!("Listening on http://127.0.0.1:{port}");
    Ok(server.run().await?)
}
