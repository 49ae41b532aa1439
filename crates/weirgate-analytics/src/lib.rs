//! Who was limited, when and by which rule, in embedded SQLite.
//!
//! ```
//! use weirgate::{Enforcer, Quota};
//! use weirgate_analytics::Analytics;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let analytics = Analytics::builder().open().await?;
//! let enforcer = Enforcer::builder("api").quota(Quota::per_minute(1)).observer(analytics.recorder()).build()?;
//! let _ = (enforcer.enforce("alice", 1).await, enforcer.enforce("alice", 1).await);
//!
//! analytics.close().await?;
//! assert_eq!(analytics.traffic(60).await?.iter().map(|row| row.limited).sum::<u64>(), 1);
//! # Ok(()) }
//! ```
//!
//! Requests only add to counters in memory. A task writes them out each second, and also to the `metrics`
//! crate: `weirgate_decisions_total`, `weirgate_store_seconds` and `weirgate_store_errors_total`.

mod builder;
mod database;
mod error;
mod flush;
mod recorder;
mod top;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use builder::Builder;
pub use database::{KeyCount, Ranking, Traffic};
pub use error::Error;
use flush::Backlog;
pub use recorder::Recorder;
use recorder::Series;
#[doc(hidden)]
pub use top::TopKeys;
use weirgate::{Clock, Key, Keyer};

/// The record of decisions. Clones share it.
#[derive(Clone)]
pub struct Analytics(Arc<Shared>);

struct Shared {
    pool: sqlx::SqlitePool,
    clock: Box<dyn Clock>,
    keyer: Keyer,
    plain_keys: bool,
    retention: Duration,
    /// One that only reads leaves it to the writer to drop what is old.
    is_recording: AtomicBool,
    series: Mutex<Vec<Arc<Series>>>,
    health: Mutex<Option<Health>>,
    backlog: tokio::sync::Mutex<Backlog>,
}

/// How the shared store answered last.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The kind of store.
    pub backend: &'static str,
    /// A moving average of how long it takes, in milliseconds.
    pub millis: f64,
    /// Its error, if the last call failed.
    pub error: Option<String>,
}

impl Analytics {
    /// Starts to configure it.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// An observer for one enforcer.
    pub fn recorder(&self) -> Recorder {
        self.0.is_recording.store(true, Relaxed);
        Recorder::new(self.clone())
    }

    /// Writes out what has been recorded. Call it before the process exits.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.flush().await
    }

    /// The counts of the last `minutes`, for each minute, rule and tier, oldest first.
    pub async fn traffic(&self, minutes: u32) -> Result<Vec<Traffic>, Error> {
        self.traffic_in_steps(minutes, 1).await
    }

    /// The same, summed over steps of so many minutes. Each row's minute is the first of its step.
    pub async fn traffic_in_steps(&self, minutes: u32, step: u32) -> Result<Vec<Traffic>, Error> {
        database::traffic(&self.0.pool, self.0.minute() - i64::from(minutes) + 1, step.max(1)).await
    }

    /// The top keys of the hours that the last `minutes` touch. The counts are estimates.
    pub async fn top(
        &self,
        ranking: Ranking,
        minutes: u32,
        most: u32,
    ) -> Result<Vec<KeyCount>, Error> {
        database::top(&self.0.pool, ranking, self.0.hour_before(minutes), None, most).await
    }

    /// One key's counts under each rule, if it was among the top ones.
    pub async fn key(&self, key: &Key<'_>, minutes: u32) -> Result<Vec<KeyCount>, Error> {
        let digest = self.0.digest(key);
        database::top(
            &self.0.pool,
            Ranking::Heaviest,
            self.0.hour_before(minutes),
            Some(&digest),
            u32::MAX,
        )
        .await
    }

    /// `None` if no shared store has been called.
    pub fn health(&self) -> Option<Health> {
        lock(&self.0.health).clone()
    }
}

impl Shared {
    fn minute(&self) -> i64 {
        (self.clock.now().as_secs() / 60) as i64
    }

    fn hour_before(&self, minutes: u32) -> i64 {
        (self.minute() - i64::from(minutes) + 1) / 60
    }

    fn digest(&self, key: &Key<'_>) -> String {
        self.keyer.hash(key.reveal())[..16].into()
    }
}

impl fmt::Debug for Analytics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Analytics").finish_non_exhaustive()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
