//! Lets calls that arrive while others are in flight travel together. There is no timer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout};

use super::{Call, Reply, StoreError, StoreErrorKind};
use crate::task::lock;

/// The most calls that wait. More are refused as busy.
const QUEUE: usize = 16_384;

/// How long past the deadline a batch may go on, so that a connection can still be made.
const GRACE: Duration = Duration::from_secs(1);

/// A back end that takes many calls at once.
pub trait Batch: Send + Sync + 'static {
    /// What to call the store in errors.
    const NAME: &'static str;
    /// The most calls in a batch.
    const SIZE: usize;

    /// The most batches in flight.
    fn lanes(&self) -> usize;

    /// Answers each call, in order. Calls on one key are adjacent, and keys come in the order of their
    /// digests, so locks that are taken in this order cannot cross. The future is dropped if it takes too long.
    fn send(
        &self,
        calls: &[Call],
    ) -> impl Future<Output = Result<Vec<Result<Reply, StoreError>>, StoreError>> + Send;
}

/// The calls of a batch, a key at a time.
pub fn by_key(calls: &[Call]) -> impl Iterator<Item = &[Call]> + Clone {
    calls.chunk_by(|a, b| a.key.digest == b.key.digest)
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
}

struct Waiting {
    call: Call,
    since: Instant,
    reply: oneshot::Sender<Result<Reply, StoreError>>,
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

    /// Whether nothing is queued or in flight.
    pub fn is_idle(&self) -> bool {
        lock(&self.0.queue).lanes == 0
    }

    /// Sends `call` with the next batch. If the future is dropped before then, it is never sent.
    pub async fn execute(&self, call: Call) -> Result<Reply, StoreError> {
        let unavailable = |cause| StoreError::new(B::NAME, StoreErrorKind::Unavailable, cause);
        let (reply, receiver) = oneshot::channel();
        let waiting = Waiting { call, since: Instant::now(), reply };
        let runtime = {
            let mut queue = lock(&self.0.queue);
            if queue.waiting.len() >= QUEUE {
                return Err(busy::<B>());
            }
            // A lane that has yet to take the calls ahead will take this one too.
            let needs_lane = queue.lanes == 0
                || (queue.lanes < self.0.backend.lanes()
                    && queue.waiting.len().is_multiple_of(B::SIZE));
            let runtime = needs_lane.then(tokio::runtime::Handle::try_current).transpose();
            let runtime = runtime.map_err(|_| unavailable("it needs a tokio runtime"))?;
            queue.waiting.push_back(waiting);
            queue.lanes += usize::from(needs_lane);
            runtime
        };
        if let Some(runtime) = runtime {
            runtime.spawn(Lane(Some(self.0.clone())).run());
        }
        receiver.await.unwrap_or_else(|_| Err(unavailable("its runtime has stopped")))
    }

    /// Waits until every call so far has been answered.
    pub async fn drain(&self) {
        let idle = self.0.idle.notified();
        if !self.is_idle() {
            idle.await;
        }
    }
}

fn busy<B: Batch>() -> StoreError {
    StoreError::new(B::NAME, StoreErrorKind::Busy, "too many calls are waiting")
}

/// A task that sends batches until none is left. If its runtime stops, it gives up its place.
struct Lane<B>(Option<Arc<Shared<B>>>);

impl<B: Batch> Lane<B> {
    async fn run(mut self) {
        let Some(shared) = self.0.clone() else { return };
        let mut is_healthy = false;
        while let Some(mut batch) = self.next_batch(&shared) {
            // A call that would miss its deadline behind a healthy store must not pass for an outage.
            let now = Instant::now();
            let is_late = |waiting: &mut Waiting| {
                is_healthy && now - waiting.since > waiting.call.deadline * 3 / 4
            };
            batch.extract_if(.., is_late).for_each(|late| drop(late.reply.send(Err(busy::<B>()))));
            batch.retain(|waiting| !waiting.reply.is_closed());
            batch.sort_by(|a, b| a.call.key.digest.cmp(&b.call.key.digest));

            let Some(deadline) = batch.iter().map(|waiting| waiting.call.deadline).max() else {
                continue;
            };
            let (calls, callers): (Vec<_>, Vec<_>) =
                batch.into_iter().map(|waiting| (waiting.call, waiting.reply)).unzip();
            let silent =
                |_| Err(StoreError::new(B::NAME, StoreErrorKind::Timeout, "a batch got no answer"));
            let replies = timeout(deadline.saturating_add(GRACE), shared.backend.send(&calls))
                .await
                .unwrap_or_else(silent);
            is_healthy = replies.is_ok() && now.elapsed() < deadline / 2;
            match replies {
                Ok(replies) => callers
                    .into_iter()
                    .zip(replies)
                    .for_each(|(caller, reply)| drop(caller.send(reply))),
                Err(error) => {
                    callers.into_iter().for_each(|caller| drop(caller.send(Err(error.clone()))))
                }
            }
        }
    }

    fn next_batch(&mut self, shared: &Shared<B>) -> Option<Vec<Waiting>> {
        let mut queue = lock(&shared.queue);
        if queue.waiting.is_empty() {
            self.0 = None;
            shared.leave(&mut queue);
            return None;
        }
        let size = queue.waiting.len().min(B::SIZE);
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
        if let Some(shared) = self.0.take() {
            shared.leave(&mut lock(&shared.queue));
        }
    }
}

impl<B> Clone for Batcher<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
