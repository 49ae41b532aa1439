//! Where the rules' text is kept.

use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;

use crate::RulesError;

const MAX_TEXT: usize = 4 << 20;

pub(crate) enum Source {
    Text,
    File(PathBuf),
    /// Every version is a row of `weirgate_rules_v1`, and the last is in force.
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
}

impl Source {
    #[cfg(feature = "sqlite")]
    pub(crate) fn sqlite(path: &Path) -> Self {
        let options =
            sqlx::sqlite::SqliteConnectOptions::new().filename(path).create_if_missing(true);
        Self::Sqlite(
            sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect_lazy_with(options),
        )
    }

    pub(crate) async fn read(&self) -> Result<Option<String>, RulesError> {
        match self {
            Self::Text => Ok(None),
            Self::File(path) => read_file(path).await.map(Some),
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

pub(crate) fn check_size(bytes: usize) -> Result<(), RulesError> {
    if bytes > MAX_TEXT { Err(RulesError::new("rules are at most 4 MiB")) } else { Ok(()) }
}

async fn read_file(path: &Path) -> Result<String, RulesError> {
    let failed = |error: &dyn std::fmt::Display| {
        RulesError::new(format!("cannot read {}: {error}", path.display()))
    };
    let (file, mut bytes) =
        (tokio::fs::File::open(path).await.map_err(|error| failed(&error))?, Vec::new());
    check_size(
        file.take(MAX_TEXT as u64 + 1)
            .read_to_end(&mut bytes)
            .await
            .map_err(|error| failed(&error))?,
    )?;
    String::from_utf8(bytes).map_err(|error| failed(&error))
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
