//! The store on Workers KV, which has nothing atomic and takes one write a second for each key.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use quick_cache::sync::Cache;
use weirgate::store::{
    Ability, BoxFuture, Call, Calls, CountAndExpire, CountingStore, Replies, Reply, Store,
    StoreErrorKind,
};
use weirgate::{Clock, StoreError, SystemClock};
use worker::send::SendFuture;

use crate::unavailable;

const NAME: &str = "kv";
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
const LONGEST_SYNC: Duration = Duration::from_secs(3);
const MIN_TTL: Duration = Duration::from_secs(60);

/// How many windows an isolate remembers.
const WINDOWS: usize = 10_000;

/// A KV namespace. Implement it to fake one.
pub trait Kv: Send + Sync + 'static {
    /// The key's text.
    fn get(&self, key: &str) -> impl Future<Output = Result<Option<String>, StoreError>> + Send;

    /// Writes the key's text, to expire after `ttl`, which is at least a minute. The error for a second write
    /// in one second is [`Busy`](StoreErrorKind::Busy).
    fn put(
        &self,
        key: &str,
        value: String,
        ttl: Duration,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;
}

impl Kv for worker::KvStore {
    fn get(&self, key: &str) -> impl Future<Output = Result<Option<String>, StoreError>> + Send {
        SendFuture::new(async {
            self.get(key).text().await.map_err(|error| unavailable(NAME, error))
        })
    }

    fn put(
        &self,
        key: &str,
        value: String,
        ttl: Duration,
    ) -> impl Future<Output = Result<(), StoreError>> + Send {
        let put =
            async move { self.put(key, value)?.expiration_ttl(ttl.as_secs()).execute().await };
        SendFuture::new(async {
            put.await.map_err(|error| match worker::Error::from(error).to_string() {
                cause if cause.contains("429") => {
                    StoreError::new(NAME, StoreErrorKind::Busy, cause)
                }
                cause => unavailable(NAME, cause),
            })
        })
    }
}

/// Counts one [aligned window](weirgate::Strategy::AlignedWindow) in KV, approximately.
///
/// Each isolate counts for itself, and adds its count to KV with a call at most once a second. So a burst is
/// limited in each isolate at once, and across them as fast as KV spreads writes. Denied calls count too.
pub struct KvStore<K>(CountingStore<Tallies<K>>);

struct Tallies<K> {
    kv: K,
    clock: Box<dyn Clock>,
    windows: Cache<String, Arc<Mutex<Tally>>>,
}

#[derive(Default)]
struct Tally {
    /// The most that KV is known to have held, and what this isolate has yet to add.
    shared: u64,
    unsent: u64,
    /// When the next sync may start.
    due: Duration,
}

impl<K: Kv> KvStore<K> {
    /// A store on a namespace, such as `env.kv("LIMITS")?`.
    pub fn new(kv: K) -> Self {
        Self(CountingStore(Tallies {
            kv,
            clock: Box::new(SystemClock),
            windows: Cache::new(WINDOWS),
        }))
    }

    /// For tests: paces writes by this clock.
    #[must_use]
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.0.0.clock = Box::new(clock);
        self
    }
}

impl<K: Kv> Tallies<K> {
    async fn read(&self, key: &str) -> Result<u64, StoreError> {
        let cause = "it is not a count: it is damaged, foreign, or from a newer version";
        let foreign = |_| StoreError::new(NAME, StoreErrorKind::BadState, cause);
        self.kv.get(key).await?.map_or(Ok(0), |text| text.parse().map_err(foreign))
    }
}

impl<K: Kv> CountAndExpire for Tallies<K> {
    const NAME: &'static str = NAME;

    async fn get(&self, key: &str) -> Result<u64, StoreError> {
        let stored = self.read(key).await?;
        Ok(self.windows.get(key).map_or(stored, |tally| {
            let tally = lock(&tally);
            tally.shared.max(stored).saturating_add(tally.unsent)
        }))
    }

    async fn increment(&self, key: &str, by: u64, ttl: Duration) -> Result<u64, StoreError> {
        let Ok(tally) =
            self.windows.get_or_insert_with(key, || Ok::<_, Infallible>(Arc::default()));
        let (known, unsent) = {
            let (mut tally, now) = (lock(&tally), self.clock.now());
            tally.unsent = tally.unsent.saturating_add(by);
            if now < tally.due {
                return Ok(tally.shared.saturating_add(tally.unsent));
            }
            // Two at once would add the same units twice. One that is cancelled or fails is waited out.
            tally.due = now + LONGEST_SYNC;
            (tally.shared, tally.unsent)
        };
        let stored = self.read(key).await?.max(known);
        let total = stored.saturating_add(unsent);
        let is_written = match self.kv.put(key, total.to_string(), ttl.max(MIN_TTL)).await {
            // A write that another isolate beat to this second is made with the next.
            Err(error) if error.kind() == StoreErrorKind::Busy => false,
            written => written.map(|()| true)?,
        };

        let mut tally = lock(&tally);
        tally.due = self.clock.now() + BETWEEN_WRITES;
        tally.shared = tally.shared.max(if is_written { total } else { stored });
        tally.unsent = tally.unsent.saturating_sub(if is_written { unsent } else { 0 });
        Ok(total)
    }
}

impl<K: Kv> Store for KvStore<K> {
    fn name(&self) -> &'static str {
        NAME
    }

    fn execute(&self, call: Call) -> BoxFuture<'_, Result<Reply, StoreError>> {
        self.0.execute(call)
    }

    fn execute_all(&self, calls: Calls) -> BoxFuture<'_, Replies> {
        self.0.execute_all(calls)
    }

    fn supports(&self, ability: Ability) -> bool {
        self.0.supports(ability)
    }
}

fn lock(tally: &Mutex<Tally>) -> MutexGuard<'_, Tally> {
    tally.lock().unwrap_or_else(PoisonError::into_inner)
}
