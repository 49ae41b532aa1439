//! The table's rows.

use std::time::{Duration, SystemTime};

use weirgate::store::{Change, Reply};

/// A row to write. Its fields are in the order of [`COLUMNS`].
pub(crate) struct Row {
    pub(crate) limiter: &'static str,
    pub(crate) caller: Option<String>,
    pub(crate) limit_name: Option<&'static str>,
    pub(crate) used: i64,
    pub(crate) capacity: i64,
    pub(crate) limited_until: i64,
    pub(crate) expires_at: i64,
    pub(crate) state: Vec<u8>,
    /// One more than the row had when it was read.
    pub(crate) revision: i64,
    pub(crate) digest: String,
    pub(crate) is_new: bool,
}

pub(crate) const COLUMNS: [&str; 10] = [
    "limiter",
    "caller",
    "limit_name",
    "used",
    "capacity",
    "limited_until",
    "expires_at",
    "state",
    "revision",
    "digest",
];

impl Row {
    pub(crate) fn new(Change { call, before, after, now, .. }: &Change<'_>) -> Self {
        let standing = after.clone().apply(&call.to_peek(1), *now);
        let enforced = call
            .counters()
            .iter()
            .zip(&standing.counters)
            .filter(|(counter, _)| !counter.is_shadow());
        let tightest = enforced
            .min_by_key(|(counter, own)| counter.quota().capacity().saturating_sub(own.used));
        let millis = |micros: u64| micros.div_ceil(1_000) as i64;
        Self {
            limiter: call.enforcer(),
            caller: call.key().plain().map(Into::into),
            limit_name: tightest.map(|(counter, _)| counter.name()),
            used: tightest.map_or(0, |(_, own)| own.used as i64),
            capacity: tightest.map_or(0, |(counter, _)| counter.quota().capacity() as i64),
            limited_until: match standing.fits_at {
                _ if standing.fits => 0,
                Reply::NEVER => millis(after.expires()),
                time => millis(time),
            },
            expires_at: millis(after.expires()),
            state: after.to_bytes(),
            // A new row starts at random, so that it cannot pass for one that was swept.
            revision: before.as_ref().map_or_else(
                || fastrand::i64(0..1 << 62),
                |before| before.revision.saturating_add(1),
            ),
            digest: call.key().to_hex(),
            is_new: before.is_none(),
        }
    }
}

/// A caller who is out of quota, locked out or blocked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limited {
    /// The enforcer's name.
    pub limiter: String,
    /// The key, if the enforcer stores plain keys; else its digest.
    pub caller: String,
    /// The units in use on the tightest limit, as of the last write.
    pub used: u64,
    /// That limit's size.
    pub limit: u64,
    /// When a cost of 1 will pass.
    pub until: SystemTime,
}

pub(crate) type LimitedRow = (String, String, i64, i64, i64);

impl Limited {
    pub(crate) fn new((limiter, caller, used, limit, until): LimitedRow) -> Self {
        let number = |number: i64| number.clamp(0, 1 << 53) as u64;
        let until = SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_millis(number(until)))
            .unwrap_or(SystemTime::UNIX_EPOCH);
        Self { limiter, caller, used: number(used), limit: number(limit), until }
    }
}
