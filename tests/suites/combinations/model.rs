//! What the promises say, written the slow and obvious way. Time is in whole seconds.

use std::collections::HashMap;

use weirgate::Strategy;

pub(super) const LOCKOUT: u64 = 120;

#[derive(Clone, Debug)]
pub(super) struct Limit {
    /// What a refusal calls it.
    pub(super) name: String,
    /// Limits of one payer that have the same id share a count.
    pub(super) id: String,
    pub(super) units: u64,
    pub(super) period: u64,
    pub(super) strategy: Strategy,
    pub(super) is_shadow: bool,
}

/// A budget's name, and a key as `Key::reveal` writes it.
pub(super) type Payer = (&'static str, String);

#[derive(Clone, Debug)]
pub(super) struct Charge {
    pub(super) payer: Payer,
    pub(super) limits: Vec<Limit>,
    pub(super) cost: u64,
    pub(super) locks_out: bool,
}

/// One request's charge on one count.
#[derive(Clone)]
struct Hit {
    request: usize,
    /// The units that still count, times the period.
    weight: u64,
    expiry: u64,
}

#[derive(Clone, Default)]
struct Count {
    hits: Vec<Hit>,
    /// For GCRA: the weight that drains each second, oldest first.
    drain: u64,
}

#[derive(Clone, Copy, Default)]
struct Penalty {
    until: u64,
    /// 0 for an operator's block.
    lockouts: u32,
}

/// The open reservations under a lockout, and the highest cost that was refused meanwhile.
#[derive(Clone, Copy, Default)]
struct Unsettled {
    since: u64,
    units: u64,
    refused: u64,
}

#[derive(Clone, Default)]
pub(super) struct Model {
    pub(super) now: u64,
    counts: HashMap<(Payer, String), Count>,
    penalties: HashMap<Payer, Penalty>,
    unsettled: HashMap<Payer, Unsettled>,
}

impl Model {
    pub(super) fn advance(&mut self, seconds: u64) {
        self.now += seconds;
        for count in self.counts.values_mut() {
            let mut drain = count.drain * seconds;
            for hit in &mut count.hits {
                let drained = drain.min(hit.weight);
                (hit.weight, drain) = (hit.weight - drained, drain - drained);
            }
            count.hits.retain(|hit| hit.weight > 0 && self.now < hit.expiry);
        }
        self.unsettled.retain(|_, open| self.now < open.since + LOCKOUT);
    }

    pub(super) fn used(&self, payer: &Payer, limit: &Limit) -> u64 {
        let count = self.counts.get(&(payer.clone(), limit.id.clone()));
        count
            .iter()
            .flat_map(|count| &count.hits)
            .map(|hit| hit.weight)
            .sum::<u64>()
            .div_ceil(limit.period)
    }

    /// The limits that the cost does not fit: the enforced ones, or else the shadows.
    pub(super) fn exceeded(&self, charge: &Charge, shadows: bool) -> Vec<String> {
        let limits = charge.limits.iter().filter(|limit| limit.is_shadow == shadows);
        let exceeded =
            limits.filter(|limit| self.used(&charge.payer, limit) + charge.cost > limit.units);
        exceeded.map(|limit| limit.name.clone()).collect()
    }

    pub(super) fn is_barred(&self, payer: &Payer) -> bool {
        self.penalties.get(payer).is_some_and(|penalty| self.now < penalty.until)
    }

    pub(super) fn is_blocked(&self, payer: &Payer) -> bool {
        self.is_barred(payer) && self.penalties[payer].lockouts == 0
    }

    pub(super) fn fits(&self, charge: &Charge) -> bool {
        !self.is_barred(&charge.payer) && self.exceeded(charge, false).is_empty()
    }

    pub(super) fn spend(&mut self, request: usize, charge: &Charge, is_estimate: bool) {
        let shadowed = self.exceeded(charge, true);
        for limit in charge
            .limits
            .iter()
            .filter(|limit| !(limit.is_shadow && shadowed.contains(&limit.name)))
        {
            self.add(request, &charge.payer, limit, charge.cost);
        }
        if is_estimate && charge.locks_out {
            let fresh = Unsettled { since: self.now, ..Unsettled::default() };
            self.unsettled.entry(charge.payer.clone()).or_insert(fresh).units += charge.cost;
        }
    }

    /// Only what is spent for good earns a lockout.
    pub(super) fn refuse(&mut self, charge: &Charge) {
        let can_ever_fit =
            charge.limits.iter().all(|limit| limit.is_shadow || charge.cost <= limit.units);
        if !charge.locks_out || self.fits(charge) || self.is_barred(&charge.payer) || !can_ever_fit
        {
            return;
        }
        if !self.lock_out_if_over(charge, charge.cost)
            && let Some(open) = self.unsettled.get_mut(&charge.payer)
        {
            open.refused = open.refused.max(charge.cost);
        }
    }

    pub(super) fn settle(&mut self, request: usize, charge: &Charge, actual: u64) {
        for limit in &charge.limits {
            if actual > charge.cost {
                self.add(usize::MAX, &charge.payer, limit, actual - charge.cost);
            }
            let count = self.counts.entry((charge.payer.clone(), limit.id.clone())).or_default();
            for hit in count.hits.iter_mut().filter(|hit| hit.request == request) {
                hit.weight =
                    hit.weight.saturating_sub(charge.cost.saturating_sub(actual) * limit.period);
            }
        }
        let Some(open) = self.unsettled.get_mut(&charge.payer) else { return };
        open.units = open.units.saturating_sub(charge.cost);
        let mut open = *open;
        if open.refused > 0 && self.lock_out_if_over(charge, open.refused) {
            open.refused = 0;
        }
        self.unsettled.insert(charge.payer.clone(), open);
        self.unsettled.retain(|_, open| open.units > 0);
    }

    pub(super) fn block(&mut self, payer: Payer, seconds: u64) {
        self.unsettled.entry(payer.clone()).and_modify(|open| open.refused = 0);
        self.penalties.insert(payer, Penalty { until: self.now + seconds, lockouts: 0 });
    }

    fn add(&mut self, request: usize, payer: &Payer, limit: &Limit, units: u64) {
        let count = self.counts.entry((payer.clone(), limit.id.clone())).or_default();
        let expiry = match limit.strategy {
            Strategy::AlignedWindow => (self.now / limit.period + 1) * limit.period,
            Strategy::SlidingLog => self.now + limit.period,
            _ => {
                count.drain = limit.units;
                u64::MAX
            }
        };
        count.hits.push(Hit { request, weight: units * limit.period, expiry });
    }

    /// Returns whether `cost` would not fit even if every open reservation were given back.
    fn lock_out_if_over(&mut self, charge: &Charge, cost: u64) -> bool {
        let open = self.unsettled.get(&charge.payer).map_or(0, |open| open.units);
        let mut enforced = charge.limits.iter().filter(|limit| !limit.is_shadow);
        let is_over = enforced
            .any(|limit| self.used(&charge.payer, limit).saturating_sub(open) + cost > limit.units);
        if is_over && !self.is_barred(&charge.payer) {
            let last = self.penalties.entry(charge.payer.clone()).or_default();
            let repeats = if self.now < last.until + 16 * LOCKOUT { last.lockouts } else { 0 };
            *last =
                Penalty { until: self.now + (LOCKOUT << repeats.min(4)), lockouts: repeats + 1 };
        }
        is_over
    }
}
