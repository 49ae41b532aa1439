//! Looking a key up, and changing its standing. The key travels in the body, so that no log holds it.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use weirgate::Key;
use weirgate_rules::Action;

use crate::{Admin, Failure};

#[derive(Deserialize)]
pub(crate) struct Command {
    key: String,
    #[serde(default)]
    action: Verb,
    /// How long a block lasts. The default is an hour.
    seconds: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    #[default]
    Peek,
    Reset,
    Block,
    Unblock,
}

pub(crate) async fn act(
    State(admin): State<Admin>,
    Json(command): Json<Command>,
) -> Result<Json<Value>, Failure> {
    let action = match command.action {
        Verb::Peek => Action::Peek,
        Verb::Reset => Action::Reset,
        Verb::Block => Action::Block(Duration::from_secs(command.seconds.unwrap_or(3_600))),
        Verb::Unblock => Action::Unblock,
    };
    Key::typed(command.key.trim())
        .map_err(|error| Failure(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()))?;
    let set = admin.rules.current();
    let history = admin.analytics.key(&set.budgets()[0].key(&command.key), 1_440).await?;
    Ok(Json(json!({ "budgets": set.act(&command.key, action).await?, "history": history })))
}
