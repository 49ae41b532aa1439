//! Charges that can be corrected afterwards.

use std::cmp::Ordering;
use std::fmt;

use smallvec::SmallVec;

use super::Enforcer;
use super::plan::Counters;
use crate::key::Key;
use crate::store::Operation;
use crate::verdict::{Outcome, Verdict};

/// One attempt to spend, with what it takes to correct it.
pub(crate) struct Spent<'k> {
    pub(super) enforcer: Enforcer,
    pub(super) key: Key<'k>,
    pub(super) counters: Counters,
    pub(super) cost: u64,
    pub(super) verdict: Verdict,
}

impl Spent<'_> {
    pub(super) fn into_owned(self) -> Spent<'static> {
        let Self { enforcer, key, counters, cost, verdict } = self;
        Spent { enforcer, key: key.into_owned(), counters, cost, verdict }
    }

    /// Makes the charge come to `actual`, if it was made.
    pub(super) async fn correct(&self, actual: u64, turn: Option<u64>) -> Verdict {
        let Self { enforcer, key, counters, verdict, .. } = self;
        let charged = if verdict.outcome() == Outcome::Ok { self.cost } else { 0 };
        let operation = match actual.cmp(&charged) {
            Ordering::Equal => return verdict.clone(),
            Ordering::Greater => Operation::Charge { cost: actual - charged },
            Ordering::Less => {
                Operation::Refund { cost: charged - actual, receipts: verdict.receipts(), turn }
            }
        };
        match (&enforcer.shared.remote, verdict.error()) {
            // The store never saw this charge, so it must not see the refund.
            (Some(remote), Some(error)) if actual < charged => remote
                .run_locally(&enforcer.shared, key, counters, &operation)
                .with_error(error.clone()),
            _ => enforcer.run(key, counters, operation).await,
        }
    }
}

/// A charge for a cost that is known only afterwards, such as the tokens of an LLM's answer.
///
/// If it is dropped, the estimate stays charged.
///
/// ```
/// use weirgate::{Enforcer, Quota};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let tokens = Enforcer::new(Quota::per_day(10_000));
/// let reservation = tokens.reserve("user:42", 4_000).await.expect("the budget is fresh");
/// let after = reservation.settle(1_500).await;
/// assert_eq!(after.remaining(), Some(8_500));
/// # }
/// ```
#[must_use = "the estimate stays charged unless the reservation is settled"]
pub struct Reservation {
    parts: Vec<Spent<'static>>,
    verdict: Verdict,
}

impl Enforcer {
    /// Spends `estimate` as [`enforce`](Self::enforce) does, to be settled later. The error is the
    /// verdict that refused. An estimate of 0 is never refused, so reserve at least 1.
    pub async fn reserve<'k>(
        &self,
        key: impl Into<Key<'k>>,
        estimate: u64,
    ) -> Result<Reservation, Verdict> {
        let (key, counters) = (key.into(), self.counters());
        let verdict = self.spend(&key, &counters, estimate).await;
        self.report(&key, estimate, &verdict);
        if !verdict.allowed() {
            return Err(verdict);
        }
        let spent = Spent {
            enforcer: self.clone(),
            key,
            counters,
            cost: estimate,
            verdict: verdict.clone(),
        };
        Ok(Reservation::new(smallvec::smallvec![spent], verdict))
    }
}

impl Reservation {
    pub(crate) fn new(parts: SmallVec<[Spent<'_>; 2]>, verdict: Verdict) -> Self {
        Self { parts: parts.into_iter().map(Spent::into_owned).collect(), verdict }
    }

    pub(crate) fn take_in(&mut self, other: Option<Self>) {
        self.parts.extend(other.into_iter().flat_map(|other| other.parts));
    }

    /// The verdict that allowed the estimate.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// Makes the charge come to `actual`, and returns where the key then stands, as a peek would.
    ///
    /// Less than the estimate is refunded, except for what has already come back with time. More is
    /// charged even if it does not fit: GCRA and the token bucket work the debt off, and the other
    /// strategies carry it for as long as they remember any charge.
    pub async fn settle(self, actual: u64) -> Verdict {
        let mut standing = Verdict::free(self.verdict.style);
        for part in &self.parts {
            let mut verdict = part.correct(actual, None).await;
            verdict.restyle(standing.style);
            standing.merge(&verdict);
        }
        standing
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("verdict", &self.verdict).finish_non_exhaustive()
    }
}
