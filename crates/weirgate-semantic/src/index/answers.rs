//! The answers that this process holds, by the exact question.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use super::Entry;
use crate::digest::Digest;

/// What an entry costs beside its text and its answer.
const OVERHEAD: usize = 256;

pub(crate) struct Answers(Mutex<Cache<Digest, Arc<Entry>, BySize>>);

struct BySize;

impl Weighter<Digest, Arc<Entry>> for BySize {
    fn weight(&self, _: &Digest, entry: &Arc<Entry>) -> u64 {
        (entry.text.len() + entry.answer.len() + OVERHEAD) as u64
    }
}

impl Answers {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self(Mutex::new(Cache::with_weighter(max_bytes as u64, BySize)))
    }

    pub(crate) fn get(&self, id: &Digest, now: Duration) -> Option<Arc<Entry>> {
        let mut entries = self.0.lock();
        let fresh = Some(entries.get(id)?.clone()).filter(|entry| entry.expires > now);
        if fresh.is_none() {
            entries.remove(id);
        }
        fresh
    }

    pub(crate) fn insert(&self, id: Digest, entry: Arc<Entry>) {
        self.0.lock().insert(id, entry);
    }
}
