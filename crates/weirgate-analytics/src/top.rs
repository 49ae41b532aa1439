//! The most frequent keys of a stream, in bounded memory.

use std::collections::HashMap;

use weirgate::Key;

const ROOM: usize = 512;

/// Counts up to 512 keys, by the Misra-Gries method. A count is exact until there are more keys than that,
/// and is then short by at most 1/256 of the total.
#[derive(Debug, Default)]
pub struct TopKeys(HashMap<Key<'static>, u64>);

impl TopKeys {
    /// Counts `key`, `weight` times.
    pub fn add(&mut self, key: &Key<'_>, weight: u64) {
        *self.0.entry(key.clone().into_owned()).or_default() += weight;
        if self.0.len() > ROOM {
            let mut counts: Vec<_> = self.0.values().copied().collect();
            let median = *counts.select_nth_unstable(ROOM / 2).1;
            self.0.retain(|_, count| {
                *count = count.saturating_sub(median);
                *count > 0
            });
        }
    }

    /// The keys and their counts, highest first.
    pub fn into_ranked(self) -> Vec<(Key<'static>, u64)> {
        let mut ranked: Vec<_> = self.0.into_iter().collect();
        ranked.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        ranked
    }
}
