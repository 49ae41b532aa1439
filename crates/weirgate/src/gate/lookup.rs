//! Turns a credential into a plan, through the user's own lookup.

use std::error::Error;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use quick_cache::sync::Cache;

use crate::clock::{Time, micros};
use crate::enforcer::{Enforcer, Throttle};
use crate::error::ConfigError;
use crate::key::{Key, sha256};
use crate::name::header_name;
use crate::quota::Quota;
use crate::store::{StoreError, StoreErrorKind};
use crate::task::BoxFuture;

const NAME: &str = "plan lookup";
const MAX_CREDENTIAL: usize = 8 << 10;
const DEADLINE: Duration = Duration::from_secs(5);

type Found = Result<Option<Account>, StoreError>;
type Find = Box<dyn Fn(String) -> BoxFuture<'static, Found> + Send + Sync>;

/// Whom a credential belongs to. A plan's name converts to this.
#[derive(Clone, Debug)]
pub struct Account {
    pub(super) plan: String,
    pub(super) key: Option<Key<'static>>,
}

impl Account {
    /// An account on the named plan, whose budget is that of [`Key::header`] of the credential.
    pub fn on_plan(plan: impl Into<String>) -> Self {
        Self { plan: plan.into(), key: None }
    }

    /// Charges this key instead, so that all of a customer's credentials share a budget.
    #[must_use]
    pub fn key<'k>(self, key: impl Into<Key<'k>>) -> Self {
        Self { key: Some(key.into().into_owned()), ..self }
    }
}

impl From<&str> for Account {
    fn from(plan: &str) -> Self {
        Self::on_plan(plan)
    }
}

impl From<String> for Account {
    fn from(plan: String) -> Self {
        Self::on_plan(plan)
    }
}

/// Finds the plan of the credential in a header, such as an API key in a database.
///
/// A request whose credential is missing, unknown or over 8 KiB counts against its address, under the
/// default plan. So does one whose lookup fails or takes 5 s, unless the credential was known before or the fail policy
/// is `Closed`. Concurrent requests with one credential share one lookup.
#[must_use]
pub struct PlanLookup {
    header: String,
    find: Find,
    capacity: usize,
    lifetime: Duration,
    guesses: Quota,
}

impl PlanLookup {
    /// Calls `find` with the header's value, less the scheme if the header is `Authorization`. It answers
    /// with an [`Account`] or a plan's name, or `None` for a credential that it does not know.
    pub fn new<A, E, Finding>(
        header: &str,
        find: impl Fn(String) -> Finding + Send + Sync + 'static,
    ) -> Self
    where
        Finding: Future<Output = Result<Option<A>, E>> + Send + 'static,
        A: Into<Account>,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let failed =
            |error: E| StoreError::new(NAME, StoreErrorKind::Unavailable, Withheld(error.into()));
        let find: Find = Box::new(move |credential| {
            let found = find(credential);
            Box::pin(async move { found.await.map(|account| account.map(A::into)).map_err(failed) })
        });
        let (lifetime, guesses) = (Duration::from_secs(60), Quota::per_minute(10));
        Self { header: header.into(), find, capacity: 10_000, lifetime, guesses }
    }

    /// Remembers up to `capacity` known credentials, each for `lifetime`: by default 10,000, for a minute.
    /// A revoked credential keeps its plan for that long.
    pub fn cache(self, capacity: usize, lifetime: Duration) -> Self {
        Self { capacity, lifetime, ..self }
    }

    /// Limits the lookups for one address, in each process, that fail, find nothing or are still under
    /// way. Past it, credentials that are not cached count as unknown. The default is 10 a minute.
    pub fn guesses(self, guesses: Quota) -> Self {
        Self { guesses, ..self }
    }
}

impl fmt::Debug for PlanLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlanLookup").field("header", &self.header).finish_non_exhaustive()
    }
}

/// A lookup at work.
pub(super) struct Directory {
    pub(super) header: Box<str>,
    find: Find,
    /// Only known credentials are here, so guesses cannot push them out.
    known: Cache<[u8; 32], Arc<Known>>,
    lifetime: u64,
    guesses: Enforcer,
    time: Time,
    log: Throttle,
}

struct Known {
    account: Account,
    found_at: AtomicU64,
}

/// Makes an answer old again if its renewal is cancelled, or a caller who hung up would keep it for ever.
struct Rewind<'a>(&'a AtomicU64, u64);

impl Drop for Rewind<'_> {
    fn drop(&mut self) {
        self.0.store(self.1, Relaxed);
    }
}

/// A lookup's error may quote the credential, so it is reached only as the source.
struct Withheld(Box<dyn Error + Send + Sync>);

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the function failed; its error is the source of this one")
    }
}

impl fmt::Debug for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Withheld").finish_non_exhaustive()
    }
}

impl Error for Withheld {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

impl Directory {
    pub(super) fn new(lookup: PlanLookup, time: &Time) -> Result<Self, ConfigError> {
        if lookup.capacity == 0 {
            return Err(ConfigError::invalid("cache", 0, "it must hold at least one credential"));
        }
        Ok(Self {
            header: header_name("lookup header", &lookup.header)?,
            find: lookup.find,
            known: Cache::new(lookup.capacity),
            lifetime: micros(lookup.lifetime),
            guesses: Enforcer::builder("credential-guesses")
                .quota(lookup.guesses)
                .time(time.clone())
                .build()?,
            time: time.clone(),
            log: Throttle::default(),
        })
    }

    pub(super) fn accept(credential: &[u8]) -> Option<String> {
        Some(credential)
            .filter(|bytes| bytes.len() <= MAX_CREDENTIAL)
            .and_then(|bytes| str::from_utf8(bytes).ok())
            .map(Into::into)
    }

    pub(super) async fn find(&self, credential: &str, address: &Key<'_>) -> Found {
        let digest = sha256(&[&credential.into()]);
        match self.known.get(&digest) {
            Some(known) => Ok(self.refresh(credential, digest, &known).await),
            None => self.in_time(self.discover(credential, digest, address)).await,
        }
    }

    /// Requests with one credential take turns, until one of them finds it.
    async fn discover(&self, credential: &str, digest: [u8; 32], address: &Key<'_>) -> Found {
        let vacancy = match self.known.get_value_or_guard_async(&digest).await {
            Ok(known) => return Ok(Some(known.account.clone())),
            Err(vacancy) => vacancy,
        };
        let Ok(guess) = self.guesses.reserve(address, 1).await else { return Ok(None) };
        let account = (self.find)(credential.into()).await?;
        if let Some(account) = &account {
            let _ = vacancy.insert(self.remember(account));
            let _ = guess.settle(0).await;
        }
        Ok(account)
    }

    /// One request renews an old answer, while the others go on using it.
    async fn refresh(&self, credential: &str, digest: [u8; 32], known: &Known) -> Option<Account> {
        let (now, found_at) = (self.time.now(), known.found_at.load(Relaxed));
        let is_old = now.abs_diff(found_at) >= self.lifetime;
        if is_old && known.found_at.compare_exchange(found_at, now, Relaxed, Relaxed).is_ok() {
            let unfinished = Rewind(&known.found_at, found_at);
            let answer = self.in_time((self.find)(credential.into())).await;
            std::mem::forget(unfinished);
            let Ok(account) = answer else { return Some(known.account.clone()) };
            match &account {
                Some(account) => self.known.insert(digest, self.remember(account)),
                None => drop(self.known.remove(&digest)),
            }
            return account;
        }
        Some(known.account.clone())
    }

    async fn in_time(&self, finding: impl Future<Output = Found>) -> Found {
        let late = || Err(StoreError::new(NAME, StoreErrorKind::Timeout, "no answer in 5 s"));
        let found = self.time.within(DEADLINE, pin!(finding)).await.unwrap_or_else(late);
        if found.is_err() && self.log.lets_through(self.time.now()) {
            tracing::warn!(name: "rate_limit.unavailable", target: "weirgate", { backend = NAME }, "rate_limit.unavailable");
        }
        found
    }

    fn remember(&self, account: &Account) -> Arc<Known> {
        Arc::new(Known { account: account.clone(), found_at: self.time.now().into() })
    }
}
