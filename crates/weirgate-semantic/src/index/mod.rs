//! Where answers are kept, and found by their vectors.

mod answers;
#[cfg(feature = "qdrant")]
pub(crate) mod qdrant;
mod vectors;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use answers::Answers;
use bytes::Bytes;
use futures_util::future::BoxFuture;
pub(crate) use vectors::Vectors;

use crate::BoxError;
use crate::digest::Digest;

/// How many of the nearest questions are put to the word check.
const PROPOSALS: usize = 8;

pub(crate) struct Entry {
    pub(crate) text: Box<str>,
    pub(crate) answer: Bytes,
    /// Since the Unix epoch, as is every time here.
    pub(crate) expires: Duration,
}

/// Where a question lies. It is compared only with others of its group.
#[derive(Clone, Copy)]
pub(crate) struct Place<'v> {
    pub(crate) group: Digest,
    /// Of length 1.
    pub(crate) vector: &'v [f32],
}

type Pending<'a, T> = BoxFuture<'a, Result<T, BoxError>>;

/// An index never returns an entry that has expired by `now`.
pub(crate) trait Index: Send + Sync {
    fn prepare(&self) -> Pending<'_, ()>;

    /// What another process has stored under this id.
    fn get(&self, id: Digest, now: Duration) -> Pending<'_, Option<Arc<Entry>>>;

    /// False spares the model a text that has nothing to match.
    fn may_hold(&self, group: &Digest) -> bool;

    /// The entries at least `threshold` alike, nearest first.
    fn nearest<'a>(
        &'a self,
        place: Place<'a>,
        threshold: f32,
        now: Duration,
    ) -> Pending<'a, Vec<Arc<Entry>>>;

    /// An entry with no place is found only by its id.
    fn put<'a>(
        &'a self,
        id: Digest,
        entry: &'a Entry,
        place: Option<Place<'a>>,
        now: Duration,
    ) -> Pending<'a, ()>;
}
