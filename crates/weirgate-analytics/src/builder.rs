//! Opens the record, and starts the task that writes it.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use weirgate::{Clock, Keyer, SystemClock};

use crate::{Analytics, Error, Shared, database};

const FLUSH: Duration = Duration::from_secs(1);

/// Configures [`Analytics`].
#[derive(Default)]
#[must_use]
pub struct Builder {
    path: Option<PathBuf>,
    secret: Option<Vec<u8>>,
    plain_keys: bool,
    retention: Option<Duration>,
    clock: Option<Box<dyn Clock>>,
}

impl Builder {
    /// Keeps the record in this SQLite file, which is its own. The default is in memory.
    pub fn path(self, path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Digests keys under this secret. Without one, whoever reads the file can confirm a guess at a key.
    pub fn secret(self, secret: impl AsRef<[u8]>) -> Self {
        Self { secret: Some(secret.as_ref().into()), ..self }
    }

    /// Also keeps the top keys in the clear. Never use it where keys are tokens.
    pub fn plain_keys(self) -> Self {
        Self { plain_keys: true, ..self }
    }

    /// Sets how long counts are kept. The default is 7 days.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// Replaces the system's clock, for tests.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Some(Box::new(clock)), ..self }
    }

    /// Opens the record. A file from a newer version is an error.
    pub async fn open(self) -> Result<Analytics, Error> {
        let keyer = Keyer::new(self.secret.as_deref().unwrap_or(b"weirgate"));
        let shared = Arc::new(Shared {
            keyer: keyer.map_err(Error::new)?,
            pool: database::open(self.path.as_deref()).await?,
            clock: self.clock.unwrap_or_else(|| Box::new(SystemClock)),
            plain_keys: self.plain_keys,
            retention: self.retention.unwrap_or(Duration::from_secs(7 * 86_400)),
            is_recording: false.into(),
            series: Default::default(),
            health: Default::default(),
            backlog: Default::default(),
        });
        tokio::spawn(keep_flushing(Arc::downgrade(&shared)));
        Ok(Analytics(shared))
    }
}

async fn keep_flushing(shared: Weak<Shared>) {
    let mut was_failing = false;
    loop {
        tokio::time::sleep(FLUSH).await;
        let Some(shared) = shared.upgrade() else { return };
        let error = shared.flush().await.err();
        if let Some(error) = error.as_ref().filter(|_| !was_failing) {
            tracing::warn!(name: "rate_limit.analytics_failed", target: "weirgate", { %error }, "rate_limit.analytics_failed");
        }
        was_failing = error.is_some();
    }
}
