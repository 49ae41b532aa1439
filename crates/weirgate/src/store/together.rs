//! Spending on several keys, all or nothing.

use futures_util::future::join_all;

use super::{Call, Calls, Operation, Replies, Reply, Store, StoreError};

fn refuses(reply: &Result<Reply, StoreError>) -> bool {
    reply.as_ref().is_ok_and(|reply| !reply.fits)
}

/// Checks every key, then charges them all. Nothing else may change those keys meanwhile.
///
/// An operation that is refused is still applied, since it may earn a lockout.
pub(super) fn together<'a>(
    operations: impl ExactSizeIterator<Item = &'a Operation> + Clone,
    mut apply: impl FnMut(usize, &Operation) -> Result<Reply, StoreError>,
) -> Replies {
    let operations = operations.enumerate();
    if operations.len() == 1 {
        return operations.map(|(index, operation)| apply(index, operation)).collect();
    }
    let mut replies: Replies = operations
        .clone()
        .map(|(index, operation)| apply(index, &operation.to_read_only()))
        .collect();
    let all_fit = !replies.iter().any(refuses);
    for (index, operation) in operations {
        if !operation.is_read_only() && (all_fit || refuses(&replies[index])) {
            replies[index] = apply(index, operation);
        }
    }
    replies
}

/// [`Store::execute_all`] for a store that reaches one key at a time.
///
/// The calls that only read go first, together. The others go in order, and after a refusal they only ask.
/// So the last key, which callers are likeliest to share, is never charged for a request that is refused.
pub async fn one_by_one(store: &(impl Store + ?Sized), calls: Calls) -> Replies {
    let reads = calls.iter().filter(|call| call.operation.is_read_only());
    let reads = join_all(Vec::from_iter(reads.map(|call| store.execute(call.clone())))).await;
    let mut is_refused = reads.iter().any(refuses);

    let (mut reads, mut replies) = (reads.into_iter(), Replies::new());
    for call in calls {
        if call.operation.is_read_only() {
            replies.extend(reads.next());
            continue;
        }
        let operation = if is_refused { call.operation.to_read_only() } else { call.operation };
        let reply = store.execute(Call { operation, ..call }).await;
        is_refused |= refuses(&reply);
        replies.push(reply);
    }
    replies
}
