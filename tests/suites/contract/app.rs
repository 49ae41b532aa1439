//! The app behind every adapter, and stores to put in front of it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use weirgate::gate::{Admission, Framework};
use weirgate::store::{BoxFuture, Call, Reply, Store, StoreErrorKind};
use weirgate::{Enforcer, ManualClock, MemoryStore, Quota, StoreError, Verdict};

pub(crate) struct App {
    logins: Enforcer,
    reached: AtomicUsize,
    /// What slow routes wait for.
    brake: Semaphore,
}

/// A status, and a body that comes later.
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) body: JoinHandle<String>,
}

impl App {
    pub(crate) fn new() -> Self {
        let logins =
            Enforcer::builder("logins").quota(Quota::per_hour(1)).clock(ManualClock::new());
        Self {
            logins: logins.build().unwrap(),
            reached: AtomicUsize::new(0),
            brake: Semaphore::new(0),
        }
    }

    pub(crate) fn reached(&self) -> usize {
        self.reached.load(Relaxed)
    }

    pub(crate) fn release(&self) {
        self.brake.close();
    }

    pub(crate) async fn handle<F: Framework, Refused>(
        self: Arc<Self>,
        path: &str,
        limits: Option<&Admission<F>>,
        check: impl FnOnce(Verdict) -> Result<(), Refused>,
    ) -> Result<Answer, Refused> {
        self.reached.fetch_add(1, Relaxed);
        let left = |name| limits?.named(name)?.verdict().remaining();
        let (status, text) = match (path, limits) {
            ("/fail", _) => (401, String::new()),
            ("/fail-slowly", _) => (401, self.brake.acquire().await.unwrap_err().to_string()),
            ("/quota", Some(limits)) => {
                (200, format!("{:?} {:?} {:?}", left("outer"), left("api"), limits.client()))
            }
            ("/login", Some(limits)) => {
                check(self.logins.enforce((limits.client_key(), "alice"), 1).await)?;
                (200, String::new())
            }
            ("/mark", Some(limits)) => {
                limits.count(true);
                (200, String::new())
            }
            _ => (200, "hello".into()),
        };
        let is_slow = path == "/stream";
        let reservation = limits.filter(|_| is_slow).and_then(Admission::reservation);
        let body = tokio::spawn(async move {
            if is_slow {
                let _ = self.brake.acquire().await;
            }
            if let Some(reservation) = reservation {
                let _ = reservation.settle(3).await;
            }
            text
        });
        Ok(Answer { status, body })
    }
}

impl Answer {
    pub(crate) fn status<S: TryFrom<u16, Error: std::fmt::Debug>>(&self) -> S {
        self.status.try_into().unwrap()
    }

    pub(crate) fn chunks(self) -> impl Stream<Item = Result<Bytes, Infallible>> + Send + Sync {
        stream::once(self.body).map(|text| Ok(text.unwrap().into()))
    }
}

/// A store that makes its callers wait, as a remote one does; with no memory, it then fails.
pub(crate) struct Distant(pub(crate) Option<MemoryStore>);

impl Store for Distant {
    fn name(&self) -> &'static str {
        "distant"
    }

    fn execute(&self, call: Call) -> BoxFuture<'_, Result<Reply, StoreError>> {
        Box::pin(async {
            tokio::task::yield_now().await;
            let down = || StoreError::new("distant", StoreErrorKind::Unavailable, "down");
            self.0.as_ref().ok_or_else(down)?.execute(call).await
        })
    }
}
