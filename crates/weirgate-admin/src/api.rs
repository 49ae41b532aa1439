//! Traffic, health and rules.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use weirgate::{Clock, SystemClock};
use weirgate_analytics::Ranking;

use crate::{Admin, Failure};

const BARS: u32 = 60;

#[derive(Deserialize)]
pub(crate) struct Span {
    minutes: Option<u32>,
}

pub(crate) async fn overview(
    State(admin): State<Admin>,
    Query(span): Query<Span>,
) -> Result<Json<Value>, Failure> {
    let step = span.minutes.unwrap_or(60).clamp(1, 366 * 1_440).div_ceil(BARS);
    let minutes = step * BARS;
    let first = (SystemClock.now().as_secs() / 60) as i64 - i64::from(minutes) + 1;

    let (mut bars, mut by_rule) = (vec![[0; 4]; BARS as usize], BTreeMap::<_, [u64; 4]>::new());
    for row in admin.analytics.traffic_in_steps(minutes, step).await? {
        let bar = ((row.minute - first) / i64::from(step)).clamp(0, i64::from(BARS) - 1) as usize;
        for totals in [&mut bars[bar], by_rule.entry((row.rule, row.tier)).or_default()] {
            let counts = [row.allowed, row.limited, row.shadowed, row.errors];
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
    }
    let named = |[allowed, limited, shadowed, errors]: [u64; 4]| json!({ "allowed": allowed, "limited": limited, "shadowed": shadowed, "errors": errors });
    let set = admin.rules.current();
    let memory = set.budgets()[0].enforcer.memory();
    Ok(Json(json!({
        "from": first * 60,
        "step": step * 60,
        "series": Vec::from_iter(bars.into_iter().map(named)),
        "rules": Vec::from_iter(by_rule.into_iter().map(|((rule, tier), counts)| json!({ "rule": rule, "tier": tier, "counts": named(counts) }))),
        "heaviest": admin.analytics.top(Ranking::Heaviest, minutes, 8).await?,
        "limited": admin.analytics.top(Ranking::MostLimited, minutes, 8).await?,
        "store": { "shared": set.is_shared(), "health": admin.analytics.health(), "bytes": memory.bytes(), "dropped": memory.dropped() },
        "refused": admin.rules.refused().map(|error| error.to_string()),
    })))
}

pub(crate) async fn rules(State(admin): State<Admin>) -> Json<Value> {
    let set = admin.rules.current();
    let rules = Vec::from_iter(set.rules().iter().map(|rule| set.summary(rule)));
    Json(json!({ "text": set.text(), "editable": admin.rules.is_editable(), "rules": rules }))
}

#[derive(Deserialize)]
pub(crate) struct Edit {
    text: String,
    based_on: String,
}

pub(crate) async fn save_rules(
    State(admin): State<Admin>,
    Json(edit): Json<Edit>,
) -> Result<Json<Value>, Failure> {
    let saved = admin.rules.save(&edit.text, &edit.based_on).await;
    saved.map_err(|error| Failure(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()))?;
    Ok(rules(State(admin)).await)
}
