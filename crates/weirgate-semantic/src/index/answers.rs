//! The answers that this process holds, by the exact question.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use super::Entry;
use crate::digest::Digest;

/// What an entry costs beside its text and its answer.
const OVERHEAD: usize = 256;

pub(crate) struct Answers(Mutex<Cache<Digest, Held, BySize>>);

enum Held {
    Own(Arc<Entry>),
    /// Another wording of a question that is held, so that its answer is counted once.
    Wording(Weak<Entry>),
}

struct BySize;

impl Weighter<Digest, Held> for BySize {
    fn weight(&self, _: &Digest, held: &Held) -> u64 {
        match held {
            Held::Own(entry) => (entry.text.len() + entry.answer.len() + OVERHEAD) as u64,
            Held::Wording(_) => OVERHEAD as u64,
        }
    }
}

impl Answers {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self(Mutex::new(Cache::with_weighter(max_bytes as u64, BySize)))
    }

    pub(crate) fn get(&self, id: &Digest, now: Duration) -> Option<Arc<Entry>> {
        let mut entries = self.0.lock();
        let entry = match entries.get(id)? {
            Held::Own(entry) => Some(entry.clone()),
            Held::Wording(entry) => entry.upgrade(),
        };
        let fresh = entry.filter(|entry| entry.expires > now);
        if fresh.is_none() {
            entries.remove(id);
        }
        fresh
    }

    pub(crate) fn insert(&self, id: Digest, entry: Arc<Entry>) {
        self.0.lock().insert(id, Held::Own(entry));
    }

    /// Remembers what a search found. An entry that nothing else holds came from another process.
    pub(crate) fn add_wording(&self, id: Digest, entry: &Arc<Entry>) {
        let held = match Arc::strong_count(entry) {
            1 => Held::Own(entry.clone()),
            _ => Held::Wording(Arc::downgrade(entry)),
        };
        let mut entries = self.0.lock();
        // These very words may have been answered during the search.
        if !entries.contains_key(&id) {
            entries.insert(id, held);
        }
    }
}
