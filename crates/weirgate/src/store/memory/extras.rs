//! The extras of one segment's callers. They are kept apart from the counts, so no count can evict a block.

use std::collections::BTreeMap;

use crate::store::Record;

/// How many records are compared to find one to forget.
const SAMPLE: usize = 8;

/// Records by caller. Fingerprints are random, so a record's neighbours are a fair sample.
#[derive(Default)]
pub(super) struct Extras(BTreeMap<u64, Record>);

/// About what a record takes from the heap, its share of the map included.
pub(super) fn extras_bytes(record: &Record) -> usize {
    if record.expires() == 0 { 0 } else { 2 * size_of::<(u64, Record)>() + record.bytes() }
}

impl Extras {
    pub(super) fn take(&mut self, caller: u64) -> Record {
        self.0.remove(&caller).unwrap_or_default()
    }

    pub(super) fn put(&mut self, caller: u64, record: Record) {
        if record.expires() > 0 {
            self.0.insert(caller, record);
        }
    }

    /// Removes the soonest to expire of this caller's neighbours, if it does so by `time`.
    pub(super) fn evict_near(&mut self, caller: u64, time: u64) -> Option<Record> {
        let neighbours = self.0.range(caller..).chain(self.0.range(..caller));
        let others = neighbours.filter(|(other, _)| **other != caller).take(SAMPLE);
        let (expiry, soonest) = others.map(|(other, record)| (record.expires(), *other)).min()?;
        (expiry <= time).then(|| self.take(soonest))
    }

    pub(super) fn split_off(&mut self, moves: impl Fn(u64) -> bool) -> Self {
        Self(self.0.extract_if(.., |caller, _| moves(*caller)).collect())
    }

    #[cfg(feature = "testing")]
    pub(super) fn bytes(&self) -> usize {
        self.0.values().map(extras_bytes).sum()
    }
}
