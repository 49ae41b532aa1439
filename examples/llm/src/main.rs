//! Token budgets with plans. Each request reserves an estimate, and settles once its answer has streamed.
//!
//! ```sh
//! curl -i 127.0.0.1:3000/chat -H 'Authorization: Bearer demo-pro' -d 'say this back to me'
//! curl 127.0.0.1:3000/usage -H 'Authorization: Bearer demo-pro'
//! ```

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use weirgate_axum::{
    Account, Enforcer, Limits, Options, Plan, PlanLookup, Quota, RateLimit, Usage,
};

const ESTIMATE: u64 = 500;

/// Stands in for a database: the customer and the plan of an API key.
async fn customer(api_key: &str) -> Option<(&'static str, &'static str)> {
    match api_key {
        "demo-free" => Some(("first-customer", "free")),
        "demo-pro" => Some(("second-customer", "pro")),
        _ => None,
    }
}

/// Stands in for a model: it says the prompt back, a token at a time.
async fn chat(limits: Limits, prompt: String) -> Body {
    let tokens: Vec<_> = prompt.split_whitespace().map(|word| format!("{word} ")).collect();
    let (reservation, used) = (limits.reservation(), 2 * tokens.len() as u64);
    // If the caller hangs up first, the reservation is dropped, and the estimate stays charged.
    let settle = async move {
        if let Some(reservation) = reservation {
            let _ = reservation.settle(used).await;
        }
        "\n".to_owned()
    };
    Body::from_stream(stream::iter(tokens).chain(stream::once(settle)).map(Ok::<_, Infallible>))
}

async fn usage(
    State(tokens): State<Enforcer>,
    headers: HeaderMap,
) -> Result<Json<Vec<Usage>>, StatusCode> {
    let api_key =
        headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let (name, plan) =
        customer(api_key.unwrap_or_default()).await.ok_or(StatusCode::UNAUTHORIZED)?;
    tokens.plan(plan).usage(name).await.map(Json).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let plan = |minute, month| {
        Plan::new()
            .limit("minute", Quota::per_minute(minute))
            .limit("month", Quota::per_month(month))
    };
    let tokens = Enforcer::builder("tokens")
        .quota(Quota::per_day(ESTIMATE)) // for each address that has no known API key
        .plan("free", plan(1_000, 10_000))
        .plan("pro", plan(50_000, 5_000_000))
        .build()?;

    let lookup = PlanLookup::new("authorization", async |api_key| {
        Ok::<_, Infallible>(
            customer(&api_key).await.map(|(name, plan)| Account::on_plan(plan).key(name)),
        )
    });
    let budget =
        RateLimit::new(tokens.clone()).plan_lookup(lookup)?.cost(ESTIMATE).reserve()?.in_flight(4);
    let app = Router::new()
        .route("/chat", post(chat).layer(budget))
        .route("/usage", get(usage).layer(RateLimit::new(Quota::per_minute(60))))
        .with_state(tokens);

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(weirgate_axum::serve(listener, app).await?)
}
