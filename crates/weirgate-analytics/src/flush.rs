//! Moves counts from the recorders to the database and to `metrics`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::recorder::OUTCOMES;
use crate::{Error, Shared, database, lock};

/// The most rows of each kind that wait for a database that is not taking writes.
const ROOM: usize = 20_000;

/// How many of each list's keys are kept at each flush.
const KEPT: usize = 100;

/// The key in the clear if it is kept; its calls, and how many were limited.
type KeyTally = (Option<String>, [u64; 2]);

#[derive(Default)]
pub(crate) struct Backlog {
    /// By minute, rule and tier.
    pub(crate) counts: BTreeMap<(i64, &'static str, &'static str), [u64; 4]>,
    /// By hour, rule and digest.
    pub(crate) keys: BTreeMap<(i64, &'static str, String), KeyTally>,
    tidied: i64,
}

impl Shared {
    pub(crate) async fn flush(&self) -> Result<(), Error> {
        let (mut backlog, minute) = (self.backlog.lock().await, self.minute());
        self.collect(&mut backlog, minute);
        let is_untidy = backlog.tidied != minute && self.is_recording.load(Relaxed);
        if !is_untidy && backlog.counts.is_empty() && backlog.keys.is_empty() {
            return Ok(());
        }
        let oldest =
            is_untidy.then(|| minute - (self.retention.as_secs() / 60).min(1 << 40) as i64);
        database::write(&self.pool, &backlog, minute / 60, oldest).await?;
        *backlog = Backlog { tidied: minute, ..Backlog::default() };
        Ok(())
    }

    fn collect(&self, backlog: &mut Backlog, minute: i64) {
        let all = {
            let mut all = lock(&self.series);
            // One that only this list holds belongs to rules that have been replaced.
            let retired: Vec<_> =
                all.extract_if(.., |series| Arc::strong_count(series) == 1).collect();
            [retired, all.clone()].concat()
        };
        for series in all {
            let (counts, rule, tier) = (series.take_counts(), series.rule, series.tier);
            for (outcome, count) in counts.into_iter().enumerate().filter(|(_, count)| *count > 0) {
                backlog.counts.entry((minute, rule, tier)).or_default()[outcome] += count;
                metrics::counter!("weirgate_decisions_total", "rule" => rule, "tier" => tier, "outcome" => OUTCOMES[outcome]).increment(count);
            }
            let lists = std::mem::take(&mut *lock(&series.top));
            for (index, list) in lists.into_iter().enumerate() {
                for (key, count) in list.into_ranked().into_iter().take(KEPT) {
                    let entry =
                        backlog.keys.entry((minute / 60, rule, self.digest(&key))).or_default();
                    entry.0 = self.plain_keys.then(|| key.reveal().chars().take(200).collect());
                    entry.1[index] += count;
                }
            }
        }
        while backlog.counts.len() > ROOM {
            backlog.counts.pop_first();
        }
        while backlog.keys.len() > ROOM {
            backlog.keys.pop_first();
        }
    }
}
