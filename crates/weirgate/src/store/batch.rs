//! Lets calls that arrive while others are in flight travel together. There is no timer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smallvec::{SmallVec, smallvec};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout};

use super::together::together;
use super::{Call, Calls, Record, Replies, Reply, StoreError, StoreErrorKind, StoreKey};
use crate::task::lock;

/// The most calls that wait. More are refused as busy.
const QUEUE: usize = 16_384;

/// The fewest calls that are worth a batch of their own.
const SPLIT: usize = 8;

/// How long past the deadline a batch may go on, so that a connection can still be made.
const GRACE: Duration = Duration::from_secs(1);

/// A back end that takes many calls at once.
pub trait Batch: Send + Sync + 'static {
    /// What to call the store in errors.
    const NAME: &'static str;
    /// The most requests in a batch.
    const SIZE: usize;

    /// The most batches in flight.
    fn lanes(&self) -> usize;

    /// Answers the calls of each request, in order. Requests come in the order of their first keys. The
    /// future is dropped if it takes too long.
    fn send(
        &self,
        requests: &[Calls],
    ) -> impl Future<Output = Result<Vec<Replies>, StoreError>> + Send;
}

/// The distinct keys of a batch, in the order of their digests, so that locks taken in this order cannot cross.
#[derive(Debug)]
pub struct Keys<'a>(Vec<&'a StoreKey>);

impl<'a> Keys<'a> {
    /// The keys that these calls are about.
    pub fn of(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        let mut keys: Vec<_> = calls.into_iter().map(Call::key).collect();
        keys.sort_by_key(|key| key.digest);
        keys.dedup_by(|a, b| a.digest == b.digest);
        Self(keys)
    }

    /// Every key.
    pub fn as_slice(&self) -> &[&'a StoreKey] {
        &self.0
    }

    /// The position of the key of one of those calls.
    pub fn position(&self, call: &Call) -> usize {
        self.0.partition_point(|key| key.digest < call.key.digest)
    }

    /// Applies one request's calls, all or nothing, given what each key holds and its time. A key that could not be read
    /// fails only its own call.
    pub fn apply<'c>(
        &self,
        calls: impl IntoIterator<Item = &'c Call>,
        records: &mut [Result<Record, StoreError>],
        now: impl Fn(usize) -> u64,
    ) -> Replies {
        let calls: SmallVec<[_; 4]> = calls.into_iter().collect();
        together(calls.iter().map(|call| &call.operation), |index, operation| {
            let key = self.position(calls[index]);
            let record = records[key].as_mut().map_err(|error| error.clone())?;
            Ok(record.apply_instead(calls[index], operation, now(key)))
        })
    }
}

/// Queues calls for a [`Batch`]. Clones share the queue.
pub struct Batcher<B>(Arc<Shared<B>>);

struct Shared<B> {
    backend: B,
    queue: Mutex<Queue>,
    idle: Notify,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    lanes: usize,
    in_flight: usize,
}

struct Waiting {
    calls: Calls,
    since: Instant,
    reply: oneshot::Sender<Result<Replies, StoreError>>,
}

impl Waiting {
    fn deadline(&self) -> Duration {
        self.calls.iter().map(Call::deadline).min().unwrap_or_default()
    }
}

impl<B: Batch> Batcher<B> {
    /// A queue in front of `backend`.
    pub fn new(backend: B) -> Self {
        Self(Arc::new(Shared { backend, queue: Mutex::default(), idle: Notify::new() }))
    }

    /// The back end.
    pub fn backend(&self) -> &B {
        &self.0.backend
    }

    /// A number that only this queue and its clones have, for [`Store::id`](super::Store::id).
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Whether nothing is queued or in flight.
    pub fn is_idle(&self) -> bool {
        lock(&self.0.queue).lanes == 0
    }

    /// Sends `call` with the next batch. If the future is dropped before then, it is never sent.
    pub fn execute(
        &self,
        call: Call,
    ) -> impl Future<Output = Result<Reply, StoreError>> + Send + use<B> {
        let replies = self.execute_all(smallvec![call]);
        async { replies.await.pop().unwrap_or_else(|| Err(unavailable::<B>("it gave no reply"))) }
    }

    /// The same, for the calls of one request, which stay together.
    pub fn execute_all(&self, calls: Calls) -> impl Future<Output = Replies> + Send + use<B> {
        let count = calls.len();
        let queued = self.enqueue(calls);
        async move {
            let stopped = |_| Err(unavailable::<B>("its runtime has stopped"));
            let replies = match queued {
                Ok(receiver) => receiver.await.unwrap_or_else(stopped),
                Err(error) => Err(error),
            };
            replies.unwrap_or_else(|error| smallvec![Err(error); count])
        }
    }

    fn enqueue(
        &self,
        calls: Calls,
    ) -> Result<oneshot::Receiver<Result<Replies, StoreError>>, StoreError> {
        let (reply, receiver) = oneshot::channel();
        let waiting = Waiting { calls, since: Instant::now(), reply };
        let runtime = {
            let mut queue = lock(&self.0.queue);
            while queue.waiting.pop_front_if(|oldest| oldest.reply.is_closed()).is_some() {}
            if queue.waiting.len() >= QUEUE {
                return Err(busy::<B>());
            }
            // A lane that has yet to take the few calls ahead will take this one too.
            let needs_lane = queue.lanes < self.0.backend.lanes()
                && (queue.lanes == 0 || queue.waiting.len().is_multiple_of(SPLIT));
            let runtime = needs_lane.then(tokio::runtime::Handle::try_current).transpose();
            let runtime = runtime.map_err(|_| unavailable::<B>("it needs a tokio runtime"))?;
            queue.waiting.push_back(waiting);
            queue.lanes += usize::from(needs_lane);
            runtime
        };
        if let Some(runtime) = runtime {
            runtime.spawn(Lane { shared: Some(self.0.clone()), load: 0 }.run());
        }
        Ok(receiver)
    }

    /// Waits until every call so far has been answered.
    pub async fn drain(&self) {
        let idle = self.0.idle.notified();
        if !self.is_idle() {
            idle.await;
        }
    }
}

fn unavailable<B: Batch>(cause: &'static str) -> StoreError {
    StoreError::new(B::NAME, StoreErrorKind::Unavailable, cause)
}

fn busy<B: Batch>() -> StoreError {
    StoreError::new(B::NAME, StoreErrorKind::Busy, "too many calls are waiting")
}

/// A task that sends batches until none is left. If its runtime stops, it gives up its place.
struct Lane<B> {
    shared: Option<Arc<Shared<B>>>,
    /// How many calls it has in flight.
    load: usize,
}

impl<B: Batch> Lane<B> {
    async fn run(mut self) {
        let Some(shared) = self.shared.clone() else { return };
        // How long the last batch took, if it went well.
        let mut pace = None;
        while let Some(mut batch) = self.next_batch(&shared) {
            // A call that would miss its deadline behind a healthy store must not pass for an outage.
            let now = Instant::now();
            let is_late = |waiting: &mut Waiting| {
                pace.is_some_and(|pace| now - waiting.since + pace + pace / 4 > waiting.deadline())
            };
            batch.extract_if(.., is_late).for_each(|late| drop(late.reply.send(Err(busy::<B>()))));
            batch.retain(|waiting| !waiting.reply.is_closed());
            batch.sort_by_key(|waiting| waiting.calls.first().map(|call| call.key.digest));

            let Some(deadline) = batch.iter().map(Waiting::deadline).max() else {
                continue;
            };
            let (requests, callers): (Vec<_>, Vec<_>) =
                batch.into_iter().map(|waiting| (waiting.calls, waiting.reply)).unzip();
            let silent =
                |_| Err(StoreError::new(B::NAME, StoreErrorKind::Timeout, "a batch got no answer"));
            let replies = timeout(deadline.saturating_add(GRACE), shared.backend.send(&requests))
                .await
                .unwrap_or_else(silent);
            let is_alive = |reply: &Result<Reply, StoreError>| {
                reply.as_ref().err().is_none_or(|error| error.kind() == StoreErrorKind::Busy)
            };
            pace = Some(now.elapsed()).filter(|pace| {
                *pace < deadline / 2 && replies.iter().flatten().flatten().any(is_alive)
            });
            match replies {
                Ok(replies) => callers
                    .into_iter()
                    .zip(replies)
                    .for_each(|(caller, replies)| drop(caller.send(Ok(replies)))),
                Err(error) => {
                    callers.into_iter().for_each(|caller| drop(caller.send(Err(error.clone()))))
                }
            }
        }
    }

    fn next_batch(&mut self, shared: &Shared<B>) -> Option<Vec<Waiting>> {
        let mut queue = lock(&shared.queue);
        queue.in_flight -= std::mem::take(&mut self.load);
        if queue.waiting.is_empty() {
            self.shared = None;
            shared.leave(&mut queue);
            return None;
        }
        // Even shares keep the client and the server working at the same time.
        let share = (queue.waiting.len() + queue.in_flight).div_ceil(shared.backend.lanes());
        let size = queue.waiting.len().min(share.max(SPLIT)).min(B::SIZE);
        queue.in_flight += size;
        self.load = size;
        Some(queue.waiting.drain(..size).collect())
    }
}

impl<B> Shared<B> {
    fn leave(&self, queue: &mut Queue) {
        queue.lanes -= 1;
        if queue.lanes == 0 {
            queue.waiting.clear();
            self.idle.notify_waiters();
        }
    }
}

impl<B> Drop for Lane<B> {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.take() {
            let mut queue = lock(&shared.queue);
            queue.in_flight -= self.load;
            shared.leave(&mut queue);
        }
    }
}

impl<B> Clone for Batcher<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
