//! How much a caller may spend, and how it is counted.

mod lockout;
mod parse;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

pub use lockout::Lockout;
pub use parse::parse_duration;

const DAY: u128 = 86_400_000_000;

/// How spending is counted against a [`Quota`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Strategy {
    /// The budget comes back smoothly. A fresh caller gets the burst *plus* the rate, so up to twice
    /// the limit in the first period unless [`Quota::burst`] is lowered.
    #[default]
    Gcra,
    /// The same as `Gcra`, unless it refills in steps: see [`Quota::refill_every`].
    TokenBucket,
    /// A window that opens at the caller's first hit. Twice the limit can pass around its end.
    FixedWindow,
    /// A window on the UTC clock: minutes start at :00, weeks on Monday, months on the 1st.
    AlignedWindow,
    /// An estimate of the last period's use, from this aligned window and the one before.
    SlidingWindow,
    /// Never more than the limit in any span of one period. It keeps each hit, so the limit is at
    /// most 10,000.
    SlidingLog,
}

/// The time over which a [`Quota`] applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Period {
    /// A fixed length, from 1 µs to 10 years.
    Span(Duration),
    /// Calendar months in UTC, for [`Strategy::AlignedWindow`].
    Months(u32),
}

/// A number of units per period. It is checked when an enforcer is built.
///
/// A quota of under a day is a *rate*: its budget comes back smoothly, by [`Strategy::Gcra`]. A quota of a
/// day or more is an *allowance*: what is used stays used until the period ends. Days, weeks and months
/// follow the UTC calendar, and any other period starts at the caller's first hit. A
/// [`strategy`](Self::strategy) or a [`burst`](Self::burst) overrides this.
///
/// ```
/// use weirgate::Quota;
///
/// assert_eq!("100/min".parse(), Ok(Quota::per_minute(100)));
/// assert_eq!("10 per second".parse(), Ok(Quota::per_second(10)));
/// assert_eq!("10,000 / Month".parse(), Ok(Quota::per_month(10_000)));
/// ```
#[derive(Clone, Copy, Debug, Eq)]
pub struct Quota {
    pub(crate) limit: u64,
    pub(crate) period: Period,
    /// `None` leaves the choice to [`Quota::counted_by`].
    pub(crate) strategy: Option<Strategy>,
    pub(crate) burst: Option<u64>,
    pub(crate) step: Option<Duration>,
}

impl Quota {
    /// `limit` units in each `period`. A limit of 0 denies everything that has a cost.
    pub const fn new(limit: u64, period: Duration) -> Self {
        Self { limit, period: Period::Span(period), strategy: None, burst: None, step: None }
    }

    /// `limit` units a second.
    pub const fn per_second(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(1))
    }

    /// `limit` units a minute.
    pub const fn per_minute(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(60))
    }

    /// `limit` units an hour.
    pub const fn per_hour(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(3_600))
    }

    /// `limit` units in each UTC day.
    pub const fn per_day(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(86_400))
    }

    /// `limit` units in each UTC calendar month.
    pub const fn per_month(limit: u64) -> Self {
        Self { period: Period::Months(1), ..Self::per_day(limit) }
    }

    /// The same quota with another number. Swapping it in keeps what callers have used.
    #[must_use]
    pub const fn with_limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// Chooses how spending is counted. The default depends on the period: see [`Quota`].
    #[must_use]
    pub const fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy: Some(strategy), ..self }
    }

    /// Sets how much can be spent at once, for GCRA and the token bucket. The default is the limit.
    #[must_use]
    pub const fn burst(self, burst: u64) -> Self {
        Self { burst: Some(burst), ..self }
    }

    /// Makes this a token bucket that refills in steps: 60 a minute, every 10 s, adds 10 at a time.
    /// Each step must add a whole number of units.
    #[must_use]
    pub const fn refill_every(self, step: Duration) -> Self {
        Self { strategy: Some(Strategy::TokenBucket), step: Some(step), ..self }
    }

    /// The units per period.
    pub const fn limit(&self) -> u64 {
        self.limit
    }

    /// The period.
    pub const fn period(&self) -> Period {
        self.period
    }

    /// The strategy in use.
    pub const fn counted_by(&self) -> Strategy {
        match (self.strategy, self.period) {
            (Some(strategy), _) => strategy,
            (None, Period::Months(_)) => Strategy::AlignedWindow,
            (None, Period::Span(span)) => match span.as_micros() {
                micros if micros < DAY || self.burst.is_some() => Strategy::Gcra,
                micros if micros == DAY || micros == 7 * DAY => Strategy::AlignedWindow,
                _ => Strategy::FixedWindow,
            },
        }
    }

    /// The most that a caller can have left: the burst if one is set, else the limit.
    pub const fn capacity(&self) -> u64 {
        match self.burst {
            Some(burst) if self.limit > 0 => burst,
            _ => self.limit,
        }
    }
}

impl Quota {
    /// What decides, whether the strategy was chosen or implied.
    fn meaning(&self) -> (u64, Period, Strategy, Option<u64>, Option<Duration>) {
        (self.limit, self.period, self.counted_by(), self.burst, self.step)
    }
}

impl PartialEq for Quota {
    fn eq(&self, other: &Self) -> bool {
        self.meaning() == other.meaning()
    }
}

impl Hash for Quota {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.meaning().hash(hasher);
    }
}

/// Writes the limit and the period, as they are parsed: `100/1m`.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period {
            // In days, since months and years would read back as calendar time.
            Period::Span(span) if span > Duration::from_secs(28 * 86_400) => {
                let days = span.as_secs() / 86_400;
                let rest = span - Duration::from_secs(days * 86_400);
                write!(f, "{}/{days}days", self.limit)?;
                if rest.is_zero() {
                    Ok(())
                } else {
                    write!(f, " {}", humantime::format_duration(rest))
                }
            }
            Period::Span(span) => write!(f, "{}/{}", self.limit, humantime::format_duration(span)),
            Period::Months(1) => write!(f, "{}/month", self.limit),
            Period::Months(months) => write!(f, "{}/{months}months", self.limit),
        }
    }
}
