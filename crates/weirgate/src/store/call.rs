//! What a store is asked, and what it answers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::Counter;
use crate::key::hex;
use crate::name::Name;
use crate::quota::Lockout;
use crate::strategy::{NEVER, Receipt};

/// One operation on the counters of one caller key.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) enforcer: Name,
    pub(crate) key: StoreKey,
    pub(crate) counters: Arc<[Counter]>,
    pub(crate) operation: Operation,
    pub(crate) now: u64,
    pub(crate) deadline: Duration,
}

impl Call {
    /// The enforcer's name.
    pub fn enforcer(&self) -> &'static str {
        self.enforcer.as_str()
    }

    /// Whose counters these are.
    pub fn key(&self) -> &StoreKey {
        &self.key
    }

    /// The limits, in the order that the reply must follow. An unlimited plan has none. Calls under one
    /// plan share the allocation.
    pub fn counters(&self) -> &Arc<[Counter]> {
        &self.counters
    }

    /// What to do.
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// The time on the enforcer's clock, for a store that has none of its own.
    pub fn now(&self) -> u64 {
        self.now
    }

    /// A call that asks whether a cost of 1 would fit the same counters.
    #[must_use]
    pub fn to_peek(&self) -> Self {
        Self { operation: Operation::Peek { cost: 1 }, ..self.clone() }
    }

    /// How long the caller waits for the reply, any [warm-up](super::Store::warm_up) included.
    pub fn deadline(&self) -> Duration {
        self.deadline
    }
}

/// An enforcer's name and a caller key, in the form that may leave the process.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct StoreKey {
    pub(crate) digest: [u8; 32],
    pub(crate) plain: Option<Box<str>>,
}

impl StoreKey {
    /// HMAC-SHA-256 of the name and the key if the enforcer has a secret, else their SHA-256.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest
    }

    /// The digest, as 64 hex characters.
    pub fn to_hex(&self) -> String {
        hex(&self.digest)
    }

    /// The key as [`Key::reveal`](crate::Key::reveal) writes it, if the enforcer opted in to plain keys
    /// and it is at most 200 characters.
    pub fn plain(&self) -> Option<&str> {
        self.plain.as_deref()
    }
}

impl fmt::Debug for StoreKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreKey").finish_non_exhaustive()
    }
}

/// What a [`Call`] does. All but `Spend` then answer as a `Peek` does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Operation {
    /// Spends on every counter if the cost fits them all, and otherwise on none.
    Spend {
        /// The units to spend, at least 1.
        cost: u64,
        /// How far ahead the call may book its turn.
        max_wait: u64,
        /// The penalty for a denial.
        lockout: Option<Lockout>,
    },
    /// Tells whether a cost would fit, and changes nothing.
    Peek {
        /// The units to ask about.
        cost: u64,
    },
    /// Spends whether or not the cost fits.
    Charge {
        /// The units to spend.
        cost: u64,
    },
    /// Gives units back.
    Refund {
        /// The units to give back.
        cost: u64,
        /// For each counter, the charge to undo, or `None` if it was not charged. If the list is
        /// empty, the latest charges are undone.
        receipts: Vec<Option<Receipt>>,
        /// A booked turn: refund only if it is still to come, and nobody has booked a later one.
        turn: Option<u64>,
    },
    /// Forgets the counters, and lifts any hold.
    Reset,
    /// Refuses the key for a time, in place of any earlier hold.
    Block {
        /// How long for. 0 lifts the hold.
        duration: u64,
    },
}

impl Operation {
    /// The units that the operation is about, or 0.
    pub fn cost(&self) -> u64 {
        match *self {
            Self::Spend { cost, .. }
            | Self::Peek { cost }
            | Self::Charge { cost }
            | Self::Refund { cost, .. } => cost,
            Self::Reset | Self::Block { .. } => 0,
        }
    }
}

/// A store's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The time on the store's clock.
    pub now: u64,
    /// Whether the cost was spent or, for a peek, would fit now.
    pub admitted: bool,
    /// When the cost fits: `now`, a booked turn, a time to retry at, or [`Reply::NEVER`].
    pub fits_at: u64,
    /// When the hold that refused the call ends, or 0.
    pub held_until: u64,
    /// One for each of the call's counters.
    pub decisions: SmallVec<[Decision; 2]>,
}

impl Reply {
    /// The time at which a cost above the limit fits.
    pub const NEVER: u64 = NEVER;

    /// Whether the arithmetic that follows can trust these numbers not to overflow.
    pub(crate) fn is_sound(&self, counters: usize) -> bool {
        let is_small = |number: u64| number < 1 << 55;
        let or_unknown = |number| is_small(number) || number == u64::MAX;
        let is_sound =
            |d: &Decision| is_small(d.until) && or_unknown(d.used) && or_unknown(d.retry_at);
        is_small(self.now)
            && is_small(self.held_until)
            && (is_small(self.fits_at) || (self.fits_at == NEVER && !self.admitted))
            && self.decisions.len() == counters
            && self.decisions.iter().all(is_sound)
    }
}

/// Where one counter stands after a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// The units in use, or [`Decision::UNKNOWN`].
    pub used: u64,
    /// When the whole budget is back.
    pub until: u64,
    /// 0 if the cost fitted this counter; else when it will, or [`Reply::NEVER`].
    pub retry_at: u64,
}

impl Decision {
    /// Stands for a use that the store cannot tell.
    pub const UNKNOWN: u64 = u64::MAX;
}
