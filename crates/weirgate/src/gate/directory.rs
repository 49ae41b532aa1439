//! A plan lookup at work: it remembers answers, and makes one call at a time for each credential.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use quick_cache::sync::Cache;

use super::guesses::Guesses;
use super::{Account, PlanLookup};
use crate::clock::{SECOND, Time, micros};
use crate::enforcer::Throttle;
use crate::error::ConfigError;
use crate::key::{Key, sha256};
use crate::name::header_name;
use crate::store::{StoreError, StoreErrorKind};

pub(super) const NAME: &str = "plan lookup";
const MAX_CREDENTIAL: usize = 8 << 10;
const DEADLINE: Duration = Duration::from_secs(5);
const LONGEST_QUEUE: Duration = Duration::from_secs(30);

/// How long a credential stays unknown, at the most. It may be about to be created.
const UNKNOWN_FOR: u64 = 10 * SECOND;

pub(super) type Found = Result<Option<Arc<Account>>, StoreError>;
type Digest = [u8; 32];

pub(super) struct Directory {
    pub(super) header: Box<str>,
    lookup: PlanLookup,
    known: Cache<Digest, Arc<Known>>,
    /// Kept apart, so that guesses cannot push known credentials out.
    tried: Cache<Digest, Arc<Tried>>,
    guesses: Guesses,
    time: Time,
    log: Throttle,
}

struct Known {
    account: Arc<Account>,
    found_at: AtomicU64,
}

/// A credential's last lookup, which found no account.
struct Tried {
    at: u64,
    /// `None` if it was cancelled, or is still under way.
    found: Option<Found>,
}

/// Makes an answer old again if its renewal is cancelled, or a caller who hung up would keep it for ever.
struct Rewind<'a>(&'a AtomicU64, u64);

impl Drop for Rewind<'_> {
    fn drop(&mut self) {
        self.0.store(self.1, Relaxed);
    }
}

impl Directory {
    pub(super) fn new(lookup: PlanLookup, time: &Time) -> Result<Self, ConfigError> {
        if lookup.capacity == 0 {
            return Err(ConfigError::invalid("cache", 0, "it must hold at least one credential"));
        }
        Ok(Self {
            header: header_name("lookup header", &lookup.header)?,
            known: Cache::new(lookup.capacity),
            tried: Cache::new(lookup.capacity),
            guesses: Guesses::new(lookup.guesses, time)?,
            time: time.clone(),
            log: Throttle::default(),
            lookup,
        })
    }

    pub(super) fn accept(credential: &[u8]) -> Option<&str> {
        str::from_utf8(credential).ok().filter(|text| text.len() <= MAX_CREDENTIAL)
    }

    /// The answer, if it needs no lookup.
    pub(super) fn cached(&self, credential: &str) -> Option<Found> {
        let digest = sha256(&[&credential.into()]);
        match self.known.get(&digest) {
            Some(known) => self
                .is_fresh(known.found_at.load(Relaxed), u64::MAX)
                .then(|| Ok(Some(known.account.clone()))),
            None => {
                self.tried.get(&digest).filter(|tried| self.is_unknown(tried)).map(|_| Ok(None))
            }
        }
    }

    pub(super) async fn find(&self, credential: &str, address: Key<'static>) -> Found {
        let digest = sha256(&[&credential.into()]);
        let before = self.tried.get(&digest);
        // Requests with one credential take turns, and share the answer of the one ahead.
        let vacancy = match self.known.get_value_or_guard_async(&digest).await {
            Ok(known) => return Ok(self.refresh(credential, digest, &known).await),
            Err(vacancy) => vacancy,
        };
        let guess = match self.tried.get(&digest) {
            Some(last) => {
                let is_news = last.found.is_some()
                    && before.is_none_or(|before| !Arc::ptr_eq(&before, &last));
                if is_news || self.is_unknown(&last) || !self.guesses.may_repeat(&address) {
                    return last.found.clone().unwrap_or(Ok(None));
                }
                None
            }
            None => match self.in_time(LONGEST_QUEUE, self.guesses.take(address)).await? {
                None => return Ok(None),
                guess => guess,
            },
        };
        self.note_fruitless(digest, None);
        let found = self.in_time(DEADLINE, (self.lookup.find)(credential.into())).await;
        if let Ok(Some(account)) = &found {
            let _ = vacancy.insert(self.remember(account));
            self.tried.remove(&digest);
            guess.into_iter().for_each(|guess| guess.give_back());
        } else {
            self.note_fruitless(digest, Some(found.clone()));
        }
        found
    }

    /// One request renews an old answer, while the others go on using it.
    async fn refresh(
        &self,
        credential: &str,
        digest: Digest,
        known: &Known,
    ) -> Option<Arc<Account>> {
        let (now, found_at) = (self.time.now(), known.found_at.load(Relaxed));
        if self.is_fresh(found_at, u64::MAX)
            || known.found_at.compare_exchange(found_at, now, Relaxed, Relaxed).is_err()
        {
            return Some(known.account.clone());
        }
        let unfinished = Rewind(&known.found_at, found_at);
        let answer = self.in_time(DEADLINE, (self.lookup.find)(credential.into())).await;
        std::mem::forget(unfinished);
        let Ok(account) = answer else { return Some(known.account.clone()) };
        if let Some(account) = &account {
            self.known.insert(digest, self.remember(account));
        } else {
            self.note_fruitless(digest, Some(Ok(None)));
            self.known.remove(&digest);
        }
        account
    }

    async fn in_time<T>(
        &self,
        span: Duration,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let late = || {
            Err(StoreError::new(NAME, StoreErrorKind::Timeout, format!("no answer in {span:?}")))
        };
        let result = self.time.within(span, pin!(work)).await.unwrap_or_else(late);
        if result.is_err() && self.log.lets_through(self.time.now()) {
            tracing::warn!(name: "rate_limit.unavailable", target: "weirgate", { backend = NAME }, "rate_limit.unavailable");
        }
        result
    }

    fn is_fresh(&self, since: u64, at_most: u64) -> bool {
        self.time.now().abs_diff(since) < micros(self.lookup.lifetime).min(at_most)
    }

    fn is_unknown(&self, tried: &Tried) -> bool {
        matches!(tried.found, Some(Ok(_))) && self.is_fresh(tried.at, UNKNOWN_FOR)
    }

    fn note_fruitless(&self, digest: Digest, found: Option<Found>) {
        self.tried.insert(digest, Arc::new(Tried { at: self.time.now(), found }));
    }

    fn remember(&self, account: &Arc<Account>) -> Arc<Known> {
        Arc::new(Known { account: account.clone(), found_at: self.time.now().into() })
    }
}
