//! How a store fails.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// A store's failure. It names the back end, and keeps its cause as the [`source`](Error::source).
#[derive(Clone, Debug)]
pub struct StoreError {
    backend: &'static str,
    kind: StoreErrorKind,
    cause: Arc<dyn Error + Send + Sync>,
}

/// Why a store failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The store could not be reached, or refused the call.
    Unavailable,
    /// The store did not answer by the deadline.
    Timeout,
    /// A key is contended or a queue is full. Callers can cause this, so it never lifts a limit.
    Busy,
    /// What is stored for this key is damaged, foreign, or from a newer version.
    BadState,
    /// The store lacks the ability that the call needs.
    Unsupported,
}

impl StoreError {
    /// Wraps `cause`, which must reveal neither a key nor a password.
    pub fn new(
        backend: &'static str,
        kind: StoreErrorKind,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self { backend, kind, cause: cause.into().into() }
    }

    /// The name of the store that failed.
    pub fn backend(&self) -> &'static str {
        self.backend
    }

    /// Why it failed.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            StoreErrorKind::Unavailable => "is unavailable",
            StoreErrorKind::Timeout => "timed out",
            StoreErrorKind::Busy => "is busy",
            StoreErrorKind::BadState => "holds a state that cannot be read",
            StoreErrorKind::Unsupported => "cannot do that",
        };
        write!(f, "the {} store {what}: {}", self.backend, self.cause)
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.cause)
    }
}
