//! Load, apply and commit: the driver for every store that can write on a condition.

use std::hash::BuildHasher;
use std::time::Duration;

use tokio::time::Instant;

use super::{Batch, Call, Operation, Record, Reply, StoreError, StoreErrorKind, StoreKey, by_key};
use crate::clock::micros;

const ATTEMPTS: u32 = 64;

/// Records that can be read, and replaced if nobody else has. Wrap one in [`Optimistic`].
pub trait Ledger: Send + Sync + 'static {
    /// What to call the store in errors.
    const NAME: &'static str;
    /// The most calls in a batch.
    const SIZE: usize;

    /// The most batches in flight.
    fn lanes(&self) -> usize;

    /// Reads these keys.
    fn load(&self, keys: &[&StoreKey]) -> impl Future<Output = Result<Loaded, StoreError>> + Send;

    /// Makes each change whose key still holds what was loaded, and says of each whether it did. A write
    /// whose result is unknown must be an error.
    fn commit(
        &self,
        changes: &[Change<'_>],
    ) -> impl Future<Output = Result<Vec<Result<bool, StoreError>>, StoreError>> + Send;
}

/// What a [`Ledger`] read.
#[derive(Debug)]
pub struct Loaded {
    /// The time on the store's clock, if it has one.
    pub now: Option<u64>,
    /// What each key holds, in order.
    pub values: Vec<Result<Option<Stored>, StoreError>>,
}

/// What one key holds.
#[derive(Clone, Debug)]
pub struct Stored {
    /// A [`Record`]'s bytes.
    pub bytes: Vec<u8>,
    /// For a ledger that tells writes apart by a number rather than by their bytes.
    pub revision: i64,
}

/// One write.
#[derive(Debug)]
pub struct Change<'a> {
    /// The last of the calls that led to it.
    pub call: &'a Call,
    /// What the key must still hold.
    pub before: Option<Stored>,
    /// What it is to hold.
    pub after: Record,
    /// When the calls were applied.
    pub now: u64,
}

/// Runs batches on a [`Ledger`]. A key that others keep changing is tried for a quarter of the deadline and
/// then refused as busy, so that contention never passes for an outage.
#[derive(Debug)]
pub struct Optimistic<L>(pub L);

type Replies = Vec<Result<Reply, StoreError>>;

/// The calls on one key, and their replies once they are settled.
struct Group<'a> {
    calls: &'a [Call],
    replies: Option<Replies>,
}

impl Group<'_> {
    fn fail(&mut self, error: &StoreError) {
        self.replies.get_or_insert_with(|| vec![Err(error.clone()); self.calls.len()]);
    }
}

impl<L: Ledger> Optimistic<L> {
    async fn attempt(&self, groups: &mut [Group<'_>]) -> Result<(), StoreError> {
        let open: Vec<_> = groups.iter_mut().filter(|group| group.replies.is_none()).collect();
        let loaded =
            self.0.load(&Vec::from_iter(open.iter().map(|group| group.calls[0].key()))).await?;

        let (mut changes, mut hopes) = (Vec::new(), Vec::new());
        for (group, value) in open.into_iter().zip(loaded.values) {
            let read = |stored: &Stored| Record::from_bytes(L::NAME, &stored.bytes);
            let (record, before) =
                match value.and_then(|value| Ok((value.as_ref().map(read).transpose()?, value))) {
                    Ok((record, before)) => (record.unwrap_or_default(), before),
                    Err(error) => {
                        group.fail(&error);
                        continue;
                    }
                };
            let (mut after, call) = (record.clone(), &group.calls[group.calls.len() - 1]);
            let now = loaded.now.map_or(call.now, |now| micros(Duration::from_micros(now)));
            let replies = group.calls.iter().map(|call| Ok(after.apply(call, now))).collect();
            if after == record
                || group.calls.iter().all(|call| matches!(call.operation, Operation::Peek { .. }))
            {
                group.replies = Some(replies);
            } else {
                changes.push(Change { call, before, after, now });
                hopes.push((group, replies));
            }
        }
        let outcomes =
            if changes.is_empty() { Vec::new() } else { self.0.commit(&changes).await? };
        for ((group, replies), outcome) in hopes.into_iter().zip(outcomes) {
            match outcome {
                Ok(is_written) => group.replies = is_written.then_some(replies),
                Err(error) => group.fail(&error),
            }
        }
        Ok(())
    }
}

impl<L: Ledger> Batch for Optimistic<L> {
    const NAME: &'static str = L::NAME;
    const SIZE: usize = L::SIZE;

    fn lanes(&self) -> usize {
        self.0.lanes()
    }

    async fn send(&self, calls: &[Call]) -> Result<Replies, StoreError> {
        let patience = calls.iter().map(Call::deadline).min().unwrap_or_default() / 4;
        let mut groups: Vec<_> =
            by_key(calls).map(|calls| Group { calls, replies: None }).collect();
        let (start, mut failure) = (Instant::now(), None);
        for attempt in 0..ATTEMPTS {
            let began = Instant::now();
            failure = self.attempt(&mut groups).await.err();
            if failure.is_some()
                || groups.iter().all(|group| group.replies.is_some())
                || start.elapsed() > patience
            {
                break;
            }
            // A random share of an attempt's length, so that rivals fall out of step.
            let share = std::hash::RandomState::new().hash_one(attempt) as u32 % 8;
            if attempt > 0 && share > 0 {
                tokio::time::sleep(began.elapsed() * share / 4).await;
            }
        }
        let replies = groups.into_iter().flat_map(|mut group| {
            if group.replies.is_none() {
                let busy = || {
                    StoreError::new(L::NAME, StoreErrorKind::Busy, "others keep changing this key")
                };
                group.fail(&failure.clone().unwrap_or_else(busy));
            }
            group.replies.unwrap_or_default()
        });
        Ok(replies.collect())
    }
}
