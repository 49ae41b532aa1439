//! Where the rules' text is kept.

use std::path::PathBuf;

use crate::RulesError;

pub(crate) enum Source {
    Text,
    File(PathBuf),
    /// Every version is a row of `weirgate_rules_v1`, and the last is in force.
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
}

impl Source {
    #[cfg(feature = "sqlite")]
    pub(crate) fn sqlite(path: &std::path::Path) -> Self {
        let options =
            sqlx::sqlite::SqliteConnectOptions::new().filename(path).create_if_missing(true);
        Self::Sqlite(
            sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect_lazy_with(options),
        )
    }

    pub(crate) async fn read(&self) -> Result<Option<String>, RulesError> {
        match self {
            Self::Text => Ok(None),
            Self::File(path) => {
                let text = tokio::fs::read_to_string(path).await;
                text.map(Some).map_err(|error| {
                    RulesError::new(format!("cannot read {}: {error}", path.display()))
                })
            }
            #[cfg(feature = "sqlite")]
            Self::Sqlite(pool) => {
                refuse_newer(pool).await?;
                let latest = sqlx::query_scalar(
                    "SELECT toml FROM weirgate_rules_v1 ORDER BY revision DESC LIMIT 1",
                );
                match latest.fetch_optional(pool).await {
                    Err(sqlx::Error::Database(error))
                        if error.message().starts_with("no such table") =>
                    {
                        Ok(None)
                    }
                    text => text.map_err(RulesError::new),
                }
            }
        }
    }

    /// Returns whether the source still held `based_on`.
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub(crate) async fn write(&self, text: &str, based_on: &str) -> Result<bool, RulesError> {
        match self {
            Self::Text => Ok(true),
            Self::File(path) => Err(RulesError::new(format!(
                "these rules are changed by editing {}",
                path.display()
            ))),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(pool) => {
                refuse_newer(pool).await?;
                let create = "CREATE TABLE IF NOT EXISTS weirgate_rules_v1 (revision INTEGER PRIMARY KEY, \
                    saved_at INTEGER NOT NULL DEFAULT (unixepoch()), toml TEXT NOT NULL)";
                sqlx::query(create).execute(pool).await.map_err(RulesError::new)?;
                let insert = "INSERT INTO weirgate_rules_v1 (toml) SELECT ? \
                    WHERE ? = coalesce((SELECT toml FROM weirgate_rules_v1 ORDER BY revision DESC LIMIT 1), '')";
                let done = sqlx::query(insert).bind(text).bind(based_on).execute(pool).await;
                Ok(done.map_err(RulesError::new)?.rows_affected() > 0)
            }
        }
    }
}

/// A newer format has a table of its own. Beside it, ours is stale or missing, and must not pass for the rules.
#[cfg(feature = "sqlite")]
async fn refuse_newer(pool: &sqlx::SqlitePool) -> Result<(), RulesError> {
    let newer = "SELECT name FROM sqlite_schema WHERE type = 'table' \
        AND name GLOB 'weirgate_rules_v*' AND CAST(substr(name, 17) AS INTEGER) > 1";
    let table: Option<String> =
        sqlx::query_scalar(newer).fetch_optional(pool).await.map_err(RulesError::new)?;
    table.map_or(Ok(()), |table| {
        Err(RulesError::new(format!("these rules are in `{table}`, from a newer version")))
    })
}
