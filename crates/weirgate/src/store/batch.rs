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

/// The fewest calls that are worth a batch of their own.
const SPLIT: usize = 8;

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
    in_flight: usize,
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
    pub fn execute(
        &self,
        call: Call,
    ) -> impl Future<Output = Result<Reply, StoreError>> + Send + use<B> {
        let queued = self.enqueue(call);
        async { queued?.await.unwrap_or_else(|_| Err(unavailable::<B>("its runtime has stopped"))) }
    }

    fn enqueue(
        &self,
        call: Call,
    ) -> Result<oneshot::Receiver<Result<Reply, StoreError>>, StoreError> {
        let (reply, receiver) = oneshot::channel();
        let waiting = Waiting { call, since: Instant::now(), reply };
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
                pace.is_some_and(|pace| {
                    now - waiting.since + pace + pace / 4 > waiting.call.deadline
                })
            };
            batch.extract_if(.., is_late).for_each(|late| drop(late.reply.send(Err(busy::<B>()))));
            batch.retain(|waiting| !waiting.reply.is_closed());
            batch.sort_by_key(|waiting| waiting.call.key.digest);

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
            let is_alive = |reply: &Result<Reply, StoreError>| {
                reply.as_ref().err().is_none_or(|error| error.kind() == StoreErrorKind::Busy)
            };
            pace = Some(now.elapsed())
                .filter(|pace| *pace < deadline / 2 && replies.iter().flatten().any(is_alive));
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
