//! Keeps an address from flooding a plan lookup with invented credentials.
//!
//! A lookup counts as a guess until it finds an account. An address whose guesses are all under way waits for
//! one to end, since it may turn out to be none.

use std::collections::HashMap;
use std::sync::Mutex;

use event_listener::Event;

use super::directory::NAME;
use crate::clock::Time;
use crate::enforcer::{Enforcer, Reservation};
use crate::error::ConfigError;
use crate::key::Key;
use crate::quota::Quota;
use crate::store::{StoreError, StoreErrorKind};
use crate::task::{at_once, lock};

/// The most lookups that one address can have waiting or under way.
const MAX_QUEUE: usize = 1_000;

pub(super) struct Guesses {
    budget: Enforcer,
    queues: Mutex<HashMap<Key<'static>, Queue>>,
}

#[derive(Default)]
struct Queue {
    length: usize,
    under_way: usize,
    left: Event,
}

/// A lookup's place in its address's queue.
pub(super) struct Guess<'a> {
    guesses: &'a Guesses,
    address: Key<'static>,
    is_under_way: bool,
    reservation: Option<Reservation>,
}

impl Guesses {
    pub(super) fn new(quota: Quota, time: &Time) -> Result<Self, ConfigError> {
        let budget =
            Enforcer::builder("credential-guesses").quota(quota).time(time.clone()).build()?;
        Ok(Self { budget, queues: Mutex::default() })
    }

    /// Whether a credential that was tried before may be tried again. Repeats have a budget of their own, so a
    /// revoked key that keeps calling uses up no guesses.
    pub(super) fn may_repeat(&self, address: &Key<'_>) -> bool {
        at_once(self.budget.enforce((address, "repeats"), 1)).allowed()
    }

    /// Waits for leave to look a new credential up. `None` if the address is out of guesses.
    pub(super) async fn take(
        &self,
        address: Key<'static>,
    ) -> Result<Option<Guess<'_>>, StoreError> {
        let length = self.with_queue(&address, |queue| {
            queue.length += 1;
            queue.length
        });
        let mut guess = Guess { guesses: self, address, is_under_way: false, reservation: None };
        if length > MAX_QUEUE {
            return Err(StoreError::new(
                NAME,
                StoreErrorKind::Busy,
                "too many lookups are waiting",
            ));
        }
        loop {
            let next_to_leave = self.with_queue(&guess.address, |queue| {
                guess.reservation = at_once(self.budget.reserve(&guess.address, 1)).ok();
                guess.is_under_way = guess.reservation.is_some();
                queue.under_way += usize::from(guess.is_under_way);
                (!guess.is_under_way && queue.under_way > 0).then(|| queue.left.listen())
            });
            match next_to_leave {
                Some(left) => left.await,
                None => return Ok(Some(guess).filter(|guess| guess.is_under_way)),
            }
        }
    }

    fn with_queue<R>(&self, address: &Key<'static>, change: impl FnOnce(&mut Queue) -> R) -> R {
        let mut queues = lock(&self.queues);
        let queue = queues.entry(address.clone()).or_default();
        let result = change(queue);
        if queue.length == 0 {
            queues.remove(address);
        }
        result
    }
}

impl Guess<'_> {
    /// The credential was known, so its lookup was no guess.
    pub(super) fn give_back(mut self) {
        let _ = self.reservation.take().map(|reservation| at_once(reservation.settle(0)));
    }
}

impl Drop for Guess<'_> {
    fn drop(&mut self) {
        self.guesses.with_queue(&self.address, |queue| {
            queue.length -= 1;
            queue.under_way -= usize::from(self.is_under_way);
            queue.left.notify_additional(1);
        });
    }
}
