//! Where the rules' text is kept.

use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;

use crate::RulesError;

const MAX_TEXT: usize = 4 << 20;

pub(crate) enum Source {
    Text,
    File(PathBuf),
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
            Self::Sqlite(pool) => Ok(crate::database::latest(pool).await?.map(|(_, text)| text)),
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
            Self::Sqlite(pool) => crate::database::add(pool, text, based_on).await,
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
