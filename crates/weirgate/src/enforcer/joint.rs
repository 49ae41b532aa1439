//! Spending on several keys, all or nothing.

use smallvec::SmallVec;

use super::Enforcer;
use super::reservation::Spent;
use crate::headers::Headers;
use crate::key::Key;
use crate::name::Name;
use crate::store::Operation;
use crate::verdict::{Style, Verdict};

/// One part of a call to [`enforce_all`].
#[derive(Debug)]
#[must_use = "nothing is spent until this is passed to `enforce_all`"]
pub struct Charge<'a> {
    enforcer: &'a Enforcer,
    key: Key<'a>,
    cost: u64,
}

impl Enforcer {
    /// Describes a cost to a key, for [`enforce_all`].
    pub fn charge<'a>(&'a self, key: impl Into<Key<'a>>, cost: u64) -> Charge<'a> {
        Charge { enforcer: self, key: key.into(), cost }
    }
}

/// Spends on several keys, each with its own enforcer and cost, or on none of them.
///
/// The charges are made in order, and given back if one is refused. So no limit is ever passed, but a
/// concurrent call may meet a charge that is about to be given back: put the likeliest refusal first.
/// The verdict names every violated limit, and has the longest wait. Each enforcer's hooks get it.
///
/// ```
/// use weirgate::{Enforcer, Quota, enforce_all};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), weirgate::ConfigError> {
/// let requests = Enforcer::builder("requests").quota(Quota::per_minute(60)).build()?;
/// let tokens = Enforcer::builder("tokens").quota(Quota::per_day(2_000)).build()?;
///
/// let verdict = enforce_all([requests.charge("alice", 1), tokens.charge("acme", 3_000)]).await;
/// assert_eq!(verdict.violated().collect::<Vec<_>>(), ["tokens"]);
/// assert_eq!(requests.peek("alice").await.remaining(), Some(60));
/// # Ok(()) }
/// ```
pub fn enforce_all<'a>(
    charges: impl IntoIterator<Item = Charge<'a>>,
) -> impl Future<Output = Verdict> + Send + 'a {
    let charges: Vec<_> = charges.into_iter().collect();
    async move {
        let (verdict, parts) = spend_jointly(&charges).await;
        for part in parts {
            part.enforcer.report(&part.key, part.cost, &verdict);
        }
        verdict
    }
}

/// Spends, and leaves it to the caller to report.
pub(crate) async fn spend_jointly<'a>(
    charges: &'a [Charge<'_>],
) -> (Verdict, SmallVec<[Spent<'a>; 2]>) {
    let mut parts = SmallVec::<[Spent<'a>; 2]>::new();
    let mut spent = 0;
    for Charge { enforcer, key, cost } in charges {
        let (counters, cost) = (enforcer.counters(), *cost);
        // After a refusal the rest are only asked, to learn their waits.
        let verdict = if spent == parts.len() || cost == 0 {
            enforcer.spend(key, &counters, cost).await
        } else {
            enforcer.run(key, &counters, Operation::Peek { cost }).await
        };
        spent += usize::from(spent == parts.len() && verdict.allowed());
        parts.push(Spent {
            enforcer: (*enforcer).clone(),
            key: key.into(),
            counters,
            cost,
            verdict,
        });
    }

    let refused = spent < parts.len();
    let nameless = Style { name: Name::DEFAULT, headers: Headers::default() };
    let mut joint = Verdict::free(parts.first().map_or(nameless, |part| part.verdict.style));
    for (index, part) in parts.iter().enumerate() {
        if refused && index < spent {
            let _ = part.correct(0, None).await;
            joint.merge(&part.verdict.clone().less_used(part.cost));
        } else {
            joint.merge(&part.verdict);
        }
    }
    (joint, parts)
}
