//! The future of `enforce`. Unlike an `async` block it is always inlined, so it lives in registers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::Enforcer;
use crate::key::Key;
use crate::task::BoxFuture;
use crate::verdict::Verdict;

pub(super) struct Enforcing<'a> {
    pub(super) enforcer: &'a Enforcer,
    pub(super) key: Key<'a>,
    pub(super) cost: u64,
    pub(super) remote: Option<BoxFuture<'a, Verdict>>,
}

impl Future for Enforcing<'_> {
    type Output = Verdict;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Verdict> {
        let Self { enforcer, key, cost, remote } = self.get_mut();
        if enforcer.is_in_memory() {
            return Poll::Ready(enforcer.enforce_in_memory(key, *cost));
        }
        if remote.is_none()
            && let Some(verdict) = enforcer.enforce_leased(key, *cost)
        {
            return Poll::Ready(verdict.by_value());
        }
        let remote = remote.get_or_insert_with(|| enforce_remotely(enforcer, key, *cost));
        Poll::Ready(ready!(remote.as_mut().poll(context)).by_value())
    }
}

fn enforce_remotely<'a>(
    enforcer: &'a Enforcer,
    key: &Key<'a>,
    cost: u64,
) -> BoxFuture<'a, Verdict> {
    let key = key.clone();
    Box::pin(async move {
        let verdict = enforcer.spend_unreported(&key, cost).await;
        enforcer.report(&key, cost, &verdict);
        verdict
    })
}
