//! One charge of a request, with the receipt that it takes to correct it.

use std::sync::Arc;

use super::remote::Lease;
use super::run::{Answer, Ask, run_in_memory};
use super::{Charge, Mode};
use crate::store::{Ability, Operation, Receipt};
use crate::verdict::{Outcome, Verdict};

/// A charge, and what came of it.
pub(super) struct Part<'a> {
    pub(super) charge: Charge<'a>,
    pub(super) verdict: Verdict,
    /// `None` unless the cost is spent, and not yet settled.
    pub(super) payment: Option<Payment>,
}

pub(super) enum Payment {
    /// The store took it. This has each counter's [`Receipt::refunded`], unless all are 0.
    Store(Vec<u64>),
    /// This process counted it during an outage, so the store must not see it given back.
    Local,
    Lease(Arc<Lease>),
}

impl Part<'_> {
    pub(super) fn record(&mut self, answer: Answer) {
        self.verdict =
            answer.verdict(&self.charge.limits).with_error(self.verdict.error().cloned());
        self.payment = answer.reply.filter(|reply| reply.is_spent).map(|reply| {
            let refunded = reply.counters.iter().map(|counter| counter.refunded);
            match answer.error {
                Some(_) => Payment::Local,
                None if refunded.clone().all(|total| total == 0) => Payment::Store(Vec::new()),
                None => Payment::Store(refunded.collect()),
            }
        });
    }

    pub(super) fn record_lease(&mut self, verdict: Verdict, lease: Option<Arc<Lease>>) {
        self.verdict = verdict.with_error(self.verdict.error().cloned());
        self.payment = lease.map(Payment::Lease);
    }

    /// Decides by the shortest path in memory, if this charge allows it.
    #[inline]
    pub(super) fn try_spend(&mut self) -> bool {
        let Charge { limits, key, cost, mode } = &self.charge;
        let is_plain = *mode == Mode::Spend && self.verdict.error().is_none();
        let spent = is_plain.then(|| limits.try_spend(limits.core.caller(key), *cost)).flatten();
        let Some((counter, reply, now)) = spent else { return false };
        self.verdict = Verdict::sole(limits.core.style, counter, &reply, now);
        self.payment = self.verdict.allowed().then(|| Payment::Store(Vec::new()));
        true
    }

    pub(super) fn can_give_back(&self) -> bool {
        self.payment.is_some() && self.charge.limits.core.supports(Ability::Adjustments)
    }

    pub(super) fn is_unsettled(&self) -> bool {
        self.charge.mode == Mode::Reserve
            && self.payment.is_some()
            && self.charge.limits.core.lockout.is_some()
    }

    /// Makes the charge come to `actual`, and returns where the key then stands.
    pub(super) async fn settle(&mut self, actual: u64) -> Verdict {
        let mut lockout = self.charge.limits.core.lockout.filter(|_| self.is_unsettled());
        let payment = self.payment.take();
        let Charge { limits, key, cost, .. } = &self.charge;
        let charged = if payment.is_some() { *cost } else { 0 };
        if actual == charged && lockout.is_none() {
            return self.verdict.clone();
        }
        let receipts = match &payment {
            Some(Payment::Lease(lease))
                if actual < charged && lease.take_back(charged - actual) =>
            {
                return self.verdict.clone().less_used(charged - actual);
            }
            Some(Payment::Lease(lease)) => lease.receipts(),
            Some(Payment::Store(refunded)) => self.receipts(refunded),
            Some(Payment::Local) | None => self.receipts(&[]),
        };
        let was_local = matches!(payment, Some(Payment::Local));
        lockout.take_if(|_| was_local && actual > charged);
        let ask = Ask::new(limits, key, Operation::Settle { charged, actual, receipts, lockout });
        if was_local && actual <= charged {
            return run_in_memory(&[ask])[0]
                .verdict(limits)
                .with_error(self.verdict.error().cloned());
        }
        ask.run().await.verdict(limits)
    }

    /// The proof of the charge on each counter, but for a shadow limit that it did not fit.
    fn receipts(&self, refunded: &[u64]) -> Vec<Option<Receipt>> {
        let (at, cost) = (self.verdict.at, self.charge.cost);
        let usage = self.verdict.usage().iter().filter(|_| self.verdict.outcome() == Outcome::Ok);
        let receipts = usage.enumerate().map(|(index, usage)| {
            let refunded = refunded.get(index).copied().unwrap_or(0);
            let receipt = Receipt { at, cost, until: at + usage.reset, used: usage.used, refunded };
            (!usage.is_exceeded()).then_some(receipt)
        });
        receipts.collect()
    }
}
