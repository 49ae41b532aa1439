//! What a handler is told.
//!
//! A filter cannot leave anything in a request for those inside it. But a server gives each request a
//! task to itself while it lasts, so the admission waits here under the task's id.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::task;
use warp::reject::Reject;
use warp::reply::Response;
use warp::{Filter, Rejection, Reply};
use weirgate::Refusal;
use weirgate::gate::{Admission, Answer, Pass};

use crate::framework::head;
use crate::{Head, Warp};

const SHARDS: usize = 256;

/// The admissions of requests under way, outermost first.
#[repr(align(128))]
struct Shard(Mutex<Vec<(Owner, Admission<Warp>)>>);

static UNDER_WAY: [Shard; SHARDS] = [const { Shard(Mutex::new(Vec::new())) }; SHARDS];

/// A task, or else the thread that blocks on a future, as tests do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Task(task::Id),
    Thread(std::thread::ThreadId),
}

impl Owner {
    fn current() -> Self {
        task::try_id().map_or_else(|| Self::Thread(std::thread::current().id()), Self::Task)
    }

    fn shard(self) -> MutexGuard<'static, Vec<(Self, Admission<Warp>)>> {
        /// Ids are given out in order, so their low bytes spread evenly.
        struct Sum(u8);

        impl Hasher for Sum {
            fn write(&mut self, bytes: &[u8]) {
                self.0 = bytes.iter().fold(self.0, |sum, byte| sum.wrapping_add(*byte));
            }

            fn finish(&self) -> u64 {
                self.0.into()
            }
        }

        let mut sum = Sum(0);
        self.hash(&mut sum);
        UNDER_WAY[usize::from(sum.0)].0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn innermost(self, shard: &[(Self, Admission<Warp>)]) -> Option<Admission<Warp>> {
        shard.iter().rfind(|(owner, _)| *owner == self).map(|(_, admission)| admission.clone())
    }
}

/// Keeps an admission within reach of [`limits`] while it lives.
pub(crate) struct Posted(Owner);

impl Posted {
    pub(crate) fn new(pass: &Pass<Warp>) -> Option<Self> {
        let mut found = None;
        let admission = pass.admission(|| {
            let owner = Owner::current();
            owner.innermost(&found.insert((owner, owner.shard())).1)
        })?;
        let (owner, mut shard) = found?;
        shard.push((owner, admission));
        Some(Self(owner))
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        let mut shard = self.0.shard();
        if let Some(index) = shard.iter().rposition(|(owner, _)| *owner == self.0) {
            shard.remove(index);
        }
    }
}

/// A filter, for use inside [`RateLimit::wrap`](crate::RateLimit::wrap), that extracts the quota and the
/// client's address. It needs each request to have a task to itself, as it does under `warp::serve`.
///
/// ```
/// use warp::Filter;
/// use weirgate_warp::{Enforcer, Limits, Quota, RateLimit, Refused};
///
/// async fn log_in(user: String, limits: Limits, logins: Enforcer) -> Result<String, Refused> {
///     limits.check(logins.enforce((limits.client_key(), &user), 1).await)?;
///     Ok(format!("{:?} requests left", limits.verdict().remaining()))
/// }
///
/// let logins = Enforcer::new(Quota::per_hour(10));
/// let route = warp::path::param().and(weirgate_warp::limits());
/// let route = route.then(move |user, limits| log_in(user, limits, logins.clone()));
/// let routes = RateLimit::new(Quota::per_minute(100)).wrap(route);
/// ```
pub fn limits() -> impl Filter<Extract = (Limits,), Error = Rejection> + Copy {
    #[derive(Debug)]
    struct Missing(#[expect(dead_code, reason = "warp prints it")] &'static str);

    impl Reject for Missing {}

    head().and_then(|head| {
        let owner = Owner::current();
        let found = owner.innermost(&owner.shard()).map(|admission| Limits { admission, head });
        std::future::ready(
            found.ok_or_else(|| Rejection::from(Missing(Admission::<Warp>::MISSING))),
        )
    })
}

/// What the limiters that a request passed have to tell its handler.
pub struct Limits {
    admission: Admission<Warp>,
    head: Head,
}

impl Limits {
    /// Takes the result of `enforce` or `reserve`, and turns a denial into this limiter's refusal, for `?`.
    pub fn check<A: Answer>(&self, answer: A) -> Result<A::Allowed, Refused> {
        Ok(self.judge(Some(&self.head), answer)?)
    }
}

impl Deref for Limits {
    type Target = Admission<Warp>;

    fn deref(&self) -> &Admission<Warp> {
        &self.admission
    }
}

/// A [`Refusal`] that a handler can return, from `then`. It is a reply, so it cannot fall through `or`.
#[derive(Debug)]
pub struct Refused(Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl Reply for Refused {
    fn into_response(self) -> Response {
        self.0.into()
    }
}
