//! Rules in SQLite. Every version is a row of `weirgate_rules_v1`, and the last is in force.

use sqlx::{Row, SqlitePool};

use crate::RulesError;

/// The latest revision and its text.
pub(crate) async fn latest(pool: &SqlitePool) -> Result<Option<(i64, String)>, RulesError> {
    refuse_newer(pool).await?;
    // Not kept prepared, since the table gains a column when it is first written to.
    let query = sqlx::query("SELECT * FROM weirgate_rules_v1 ORDER BY revision DESC LIMIT 1")
        .persistent(false);
    let row = match query.fetch_optional(pool).await {
        Err(sqlx::Error::Database(error)) if error.message().starts_with("no such table") => None,
        row => row.map_err(RulesError::new)?,
    };
    let Some(row) = row else { return Ok(None) };
    let text: String = row.try_get("toml").map_err(RulesError::new)?;
    let knows_names = matches!(row.try_get("knows_names"), Ok(Some(true)));
    let text = if knows_names { text } else { with_default_name(text) };
    Ok(Some((row.try_get("revision").map_err(RulesError::new)?, text)))
}

/// Version 0.1 had no `name`, and counted under what is now called `default`. Its rows are left as they are, so
/// that it can still read them.
fn with_default_name(text: String) -> String {
    match text.parse::<toml::Table>() {
        Ok(table) if !table.contains_key("name") => {
            format!("name = \"default\"\n{}", text.trim_start_matches('\u{feff}'))
        }
        _ => text,
    }
}

/// Adds a revision, and returns `true`, if the latest still reads as `based_on`.
pub(crate) async fn add(pool: &SqlitePool, text: &str, based_on: &str) -> Result<bool, RulesError> {
    let (revision, last) = latest(pool).await?.unwrap_or_default();
    if last != based_on {
        return Ok(false);
    }
    let create = "CREATE TABLE IF NOT EXISTS weirgate_rules_v1 (revision INTEGER PRIMARY KEY, \
        saved_at INTEGER NOT NULL DEFAULT (unixepoch()), toml TEXT NOT NULL)";
    sqlx::query(create).execute(pool).await.map_err(RulesError::new)?;
    match sqlx::query("ALTER TABLE weirgate_rules_v1 ADD COLUMN knows_names BOOLEAN")
        .execute(pool)
        .await
    {
        Err(sqlx::Error::Database(error)) if error.message().starts_with("duplicate column") => {}
        added => _ = added.map_err(RulesError::new)?,
    }
    let insert = "INSERT INTO weirgate_rules_v1 (toml, knows_names) SELECT ?, TRUE \
        WHERE ? = coalesce((SELECT max(revision) FROM weirgate_rules_v1), 0)";
    let done = sqlx::query(insert).bind(text).bind(revision).execute(pool).await;
    Ok(done.map_err(RulesError::new)?.rows_affected() > 0)
}

/// A newer format has a table of its own. Beside it, ours is stale or missing, and must not pass for the rules.
async fn refuse_newer(pool: &SqlitePool) -> Result<(), RulesError> {
    let newer = "SELECT name FROM sqlite_schema WHERE type = 'table' \
        AND name GLOB 'weirgate_rules_v*' AND CAST(substr(name, 17) AS INTEGER) > 1";
    let table: Option<String> =
        sqlx::query_scalar(newer).fetch_optional(pool).await.map_err(RulesError::new)?;
    table.map_or(Ok(()), |table| {
        Err(RulesError::new(format!("these rules are in `{table}`, from a newer version")))
    })
}
