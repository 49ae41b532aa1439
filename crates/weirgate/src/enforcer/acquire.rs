//! Waiting for a turn, rather than being refused.

use std::time::Duration;

use super::Enforcer;
use super::reservation::Spent;
use crate::clock::micros;
use crate::key::Key;
use crate::store::Operation;
use crate::task::poll_once;
use crate::verdict::Verdict;

impl Enforcer {
    /// Waits until `cost` fits, and spends it: for outbound calls and jobs.
    ///
    /// The turn is booked in the store, so calls go in the order that they came, across processes too,
    /// and [`enforce`](Self::enforce) cannot jump the line. If the turn is more than `max_wait` away,
    /// the call is refused at once, uncharged and with no lockout.
    ///
    /// Dropping the future is safe. Its units are given back if it was last in line; otherwise its turn
    /// passes unused.
    pub async fn acquire<'k>(
        &self,
        key: impl Into<Key<'k>>,
        cost: u64,
        max_wait: Duration,
    ) -> Verdict {
        let (key, counters) = (key.into(), self.counters());
        let verdict = match cost {
            0 => Verdict::free(self.style()),
            _ => {
                self.run(
                    &key,
                    &counters,
                    Operation::Spend { cost, max_wait: micros(max_wait), lockout: None },
                )
                .await
            }
        };
        self.report(&key, cost, &verdict);

        let delay = verdict.delay();
        if delay > 0 {
            let spent =
                Spent { enforcer: self.clone(), key, counters, cost, verdict: verdict.clone() };
            let mut booking = Booking(Some(spent));
            self.shared.time.sleep(Duration::from_micros(delay)).await;
            booking.0 = None;
        }
        verdict
    }
}

/// Cancels a turn if it is dropped before the turn comes.
struct Booking<'k>(Option<Spent<'k>>);

impl Drop for Booking<'_> {
    fn drop(&mut self) {
        let Some(spent) = self.0.take().map(Spent::into_owned) else { return };
        let cancel = async move {
            let _ = spent.correct(0, Some(spent.verdict.at)).await;
        };
        // A drop cannot wait, so a remote store hears of it only from a runtime.
        #[cfg(feature = "tokio")]
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let mut cancel = Box::pin(cancel);
            if poll_once(&mut cancel).is_pending() {
                runtime.spawn(cancel);
            }
            return;
        }
        let _ = poll_once(cancel);
    }
}
