//! The strategies written the slow and obvious way, to check the real ones against.

use weirgate::Strategy;

#[derive(Clone, Debug)]
pub(crate) struct Limit {
    pub(crate) strategy: Strategy,
    pub(crate) limit: u64,
    pub(crate) burst: Option<u64>,
    pub(crate) period: u64,
    pub(crate) shadow: bool,
    /// The time and units of each charge that still counts.
    pub(crate) hits: Vec<(u64, u64)>,
    /// When the fixed window opened.
    pub(crate) opened: u64,
    /// For the buckets: units times the period, and how much of that drains in a tick.
    pub(crate) level: u128,
    pub(crate) drain: u128,
}

/// What a refund needs to know of a charge.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charged {
    at: u64,
    empty_at: u64,
}

impl Limit {
    pub(crate) fn capacity(&self) -> u64 {
        self.burst.unwrap_or(self.limit)
    }

    fn is_bucket(&self) -> bool {
        matches!(self.strategy, Strategy::Gcra | Strategy::TokenBucket)
    }

    /// When a charge made `at` is forgotten.
    fn expiry(&self, at: u64) -> u64 {
        let window = at - at % self.period;
        match self.strategy {
            Strategy::FixedWindow => self.opened + self.period,
            Strategy::AlignedWindow => window + self.period,
            Strategy::SlidingWindow => window + 2 * self.period,
            _ => at + self.period,
        }
    }

    pub(crate) fn advance(&mut self, now: u64, ticks: u64) {
        self.level = self.level.saturating_sub(self.drain * u128::from(ticks));
        self.hits =
            self.hits.iter().copied().filter(|(at, _)| now + ticks < self.expiry(*at)).collect();
    }

    pub(crate) fn used(&self, now: u64) -> u64 {
        let weighed = self.hits.iter().map(|(at, units)| {
            let overlap = match self.strategy {
                Strategy::SlidingWindow => self.period.min(self.expiry(*at) - now),
                _ => self.period,
            };
            u128::from(*units) * u128::from(overlap)
        });
        (self.level + weighed.sum::<u128>()).div_ceil(self.period.into()) as u64
    }

    pub(crate) fn fits(&self, cost: u64, now: u64) -> bool {
        self.used(now) + cost <= self.capacity()
    }

    pub(crate) fn charge(&mut self, units: u64, now: u64) -> Charged {
        if self.is_bucket() {
            self.level += u128::from(units) * u128::from(self.period);
            self.drain = self.limit.into();
        } else {
            self.opened = if self.hits.is_empty() { now } else { self.opened };
            self.hits.push((now, units));
        }
        Charged { at: now, empty_at: now + self.level.div_ceil(self.drain.max(1)) as u64 }
    }

    /// Takes back part of one charge, or else of the latest ones.
    pub(crate) fn refund(&mut self, mut units: u64, of: Option<Charged>, now: u64) {
        let undrained =
            of.map_or(u128::MAX, |of| u128::from(of.empty_at.saturating_sub(now)) * self.drain);
        let credit = undrained.min(u128::from(units) * u128::from(self.period));
        self.level = self.level.saturating_sub(credit);

        for (at, charged) in self.hits.iter_mut().rev() {
            let credit = if of.is_none_or(|of| of.at == *at) { units.min(*charged) } else { 0 };
            (*charged, units) = (*charged - credit, units - credit);
        }
        self.hits.retain(|(_, units)| *units > 0);
    }
}

/// One caller under several limits.
#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) now: u64,
    pub(crate) limits: Vec<Limit>,
    /// The first lockout, which doubles up to 16 times that.
    pub(crate) lockout: Option<u64>,
    pub(crate) free_at: u64,
    pub(crate) strikes: u32,
}

impl Model {
    pub(crate) fn advance(&mut self, ticks: u64) {
        self.limits.iter_mut().for_each(|limit| limit.advance(self.now, ticks));
        self.now += ticks;
    }

    pub(crate) fn fits_after(&self, ticks: u64, cost: u64) -> bool {
        let mut later = self.clone();
        later.advance(ticks);
        later.now >= later.free_at && later.enforced().all(|limit| limit.fits(cost, later.now))
    }

    pub(crate) fn can_ever_fit(&self, cost: u64) -> bool {
        self.enforced().all(|limit| cost <= limit.capacity())
    }

    pub(crate) fn spend(&mut self, cost: u64) -> Option<Vec<Option<Charged>>> {
        let now = self.now;
        if self.fits_after(0, cost) {
            let charge = |limit: &mut Limit| limit.fits(cost, now).then(|| limit.charge(cost, now));
            return Some(self.limits.iter_mut().map(charge).collect());
        }
        if let Some(first) = self.lockout.filter(|_| now >= self.free_at && self.can_ever_fit(cost))
        {
            self.strikes = if now < self.free_at + 16 * first { self.strikes } else { 0 };
            self.free_at = now + (first << self.strikes.min(4));
            self.strikes += 1;
        }
        None
    }

    fn enforced(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(|limit| !limit.shadow)
    }
}
