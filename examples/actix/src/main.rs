//! Five requests a minute for each address.

use actix_web::{App, HttpServer, web};
use weirgate_actix::{Quota, RateLimit};

#[actix_web::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Built once, outside the factory, so that all workers share it.
    let limit = RateLimit::new(Quota::per_minute(5));
    let app = move || {
        App::new().wrap(limit.clone()).route("/", web::get().to(async || "Hello, world!\n"))
    };

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    let server = HttpServer::new(app).bind(("127.0.0.1", port))?;
    println!("Listening on http://127.0.0.1:{port}");
    Ok(server.run().await?)
}
