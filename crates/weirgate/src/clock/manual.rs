//! A clock for tests.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Clock;
use crate::task::{BoxFuture, lock};

/// A clock that moves only when told to. Clones share one time.
///
/// ```
/// use std::time::Duration;
/// use weirgate::{Enforcer, ManualClock, Quota};
///
/// let clock = ManualClock::new();
/// let enforcer = Enforcer::builder("test").quota(Quota::per_second(1)).clock(clock.clone());
/// let enforcer = enforcer.build()?.sync()?;
/// assert!(enforcer.enforce("key", 1).allowed());
/// assert!(!enforcer.enforce("key", 1).allowed());
/// clock.advance(Duration::from_secs(1));
/// assert!(enforcer.enforce("key", 1).allowed());
/// # Ok::<(), weirgate::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Mutex<Dial>>);

#[derive(Debug, Default)]
struct Dial {
    now: Duration,
    sleepers: BTreeMap<u64, Waker>,
    next_sleeper: u64,
}

impl ManualClock {
    /// Starts at 2024-01-01 00:00 UTC, a Monday, where minutes, days, weeks and months all begin.
    pub fn new() -> Self {
        Self::at(Duration::from_secs(1_704_067_200))
    }

    /// Starts at a given time since the Unix epoch.
    pub fn at(now: Duration) -> Self {
        Self(Arc::new(Mutex::new(Dial { now, ..Dial::default() })))
    }

    /// Moves forward, and wakes whatever sleeps on this clock.
    pub fn advance(&self, duration: Duration) {
        self.turn(|now| now.saturating_add(duration));
    }

    /// Jumps to a time since the Unix epoch, which may be an earlier one.
    pub fn set(&self, now: Duration) {
        self.turn(|_| now);
    }

    fn turn(&self, to: impl FnOnce(Duration) -> Duration) {
        let mut dial = lock(&self.0);
        dial.now = to(dial.now);
        let sleepers = std::mem::take(&mut dial.sleepers);
        drop(dial);
        sleepers.into_values().for_each(Waker::wake);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Duration {
        lock(&self.0).now
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let mut dial = lock(&self.0);
        dial.next_sleeper += 1;
        let until = dial.now.saturating_add(duration);
        Box::pin(Sleep { clock: self.clone(), id: dial.next_sleeper, until })
    }
}

struct Sleep {
    clock: ManualClock,
    id: u64,
    until: Duration,
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut dial = lock(&self.clock.0);
        if dial.now >= self.until {
            return Poll::Ready(());
        }
        dial.sleepers.insert(self.id, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _waker = lock(&self.clock.0).sleepers.remove(&self.id);
    }
}
