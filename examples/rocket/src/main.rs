//! Five requests a minute for each address.

use weirgate_rocket::{Quota, RateLimit};

#[rocket::get("/")]
fn hello() -> &'static str {
    "Hello, world!\n"
}

#[rocket::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    rocket::custom(rocket::Config::figment().merge(("port", port)))
        .attach(RateLimit::new(Quota::per_minute(5)))
        .mount("/", rocket::routes![hello])
        .launch()
        .await?;
    Ok(())
}
