//! Turns a credential into a plan, through the user's own lookup.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::directory::{Found, NAME};
use crate::key::Key;
use crate::quota::Quota;
use crate::store::{StoreError, StoreErrorKind};
use crate::task::BoxFuture;

/// Whom a credential belongs to. A plan's name converts to this. Handlers get it from
/// [`Admission::account`](super::Admission::account).
#[derive(Clone, Debug, Default)]
pub struct Account {
    plan: Option<String>,
    pub(super) key: Option<Key<'static>>,
    data: Option<Arc<dyn Any + Send + Sync>>,
}

impl Account {
    /// An account on the default plan, whose budget is that of [`Key::header`] of the credential.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same, on the named plan.
    pub fn on_plan(plan: impl Into<String>) -> Self {
        Self { plan: Some(plan.into()), ..Self::new() }
    }

    /// Charges this key instead, so that all of a customer's credentials share a budget.
    #[must_use]
    pub fn key<'k>(self, key: impl Into<Key<'k>>) -> Self {
        Self { key: Some(key.into().into_owned()), ..self }
    }

    /// Attaches a value of your own, such as the customer's record. It is cached with the account.
    #[must_use]
    pub fn with_data(self, data: impl Any + Send + Sync) -> Self {
        Self { data: Some(Arc::new(data)), ..self }
    }

    /// The attached value, if it has this type.
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.data.as_deref()?.downcast_ref()
    }

    /// The name of the plan, as the lookup gave it.
    pub fn plan(&self) -> Option<&str> {
        self.plan.as_deref()
    }
}

impl<T: Into<String>> From<T> for Account {
    fn from(plan: T) -> Self {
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
    pub(super) header: String,
    pub(super) find: Box<dyn Fn(String) -> BoxFuture<'static, Found> + Send + Sync>,
    pub(super) capacity: usize,
    pub(super) lifetime: Duration,
    pub(super) guesses: Quota,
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
        let find = Box::new(move |credential| -> BoxFuture<'static, Found> {
            let found = find(credential);
            Box::pin(async move {
                Ok(found.await.map_err(failed)?.map(|account| Arc::new(account.into())))
            })
        });
        let (lifetime, guesses) = (Duration::from_secs(60), Quota::per_minute(10));
        Self { header: header.into(), find, capacity: 10_000, lifetime, guesses }
    }

    /// Remembers up to `capacity` known credentials, each for `lifetime`: by default 10,000, for a minute.
    /// A revoked credential keeps its plan for that long.
    pub fn cache(self, capacity: usize, lifetime: Duration) -> Self {
        Self { capacity, lifetime, ..self }
    }

    /// Limits how many unknown credentials one address may try, in each process. Past it, credentials that are
    /// not cached count as unknown. The default is 10 a minute. It is also how many lookups an address can
    /// have under way; others wait their turn.
    pub fn guesses(self, guesses: Quota) -> Self {
        Self { guesses, ..self }
    }
}

impl fmt::Debug for PlanLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlanLookup").field("header", &self.header).finish_non_exhaustive()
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
