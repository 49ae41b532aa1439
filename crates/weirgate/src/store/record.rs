//! All of one caller's state, as one value.
//!
//! The bytes are `w1`, then for the hold (id 0) and each counter: its id, `until`, `major` and `minor`
//! in eight bytes each, a count in four, and that many hits of twice eight bytes. All are big-endian.

use super::{Call, Reply, State, StoreError, StoreErrorKind};

const FORMAT: &[u8] = b"w1";
const HOLD: u64 = 0;

/// All of one caller's state, for a store that keeps it under one key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record(Vec<(u64, State)>);

impl Record {
    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Anything else is an error that names `backend`.
    pub fn from_bytes(backend: &'static str, bytes: &[u8]) -> Result<Self, StoreError> {
        let cause = "it is damaged, foreign, or from a newer version";
        decode(bytes).ok_or_else(|| StoreError::new(backend, StoreErrorKind::BadState, cause))
    }

    /// The record in its stored format, which carries a version.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = FORMAT.to_vec();
        for (id, state) in &self.0 {
            bytes.extend(
                [*id, state.until, state.major, state.minor].map(u64::to_be_bytes).as_flattened(),
            );
            bytes.extend((state.hits.len() as u32).to_be_bytes());
            bytes.extend(
                state.hits.iter().flat_map(|hit| [hit.0, hit.1]).flat_map(u64::to_be_bytes),
            );
        }
        bytes
    }

    /// Applies `call` at `now`. If that changes the record, save it until it [`expires`](Self::expires).
    pub fn apply(&mut self, call: &Call, now: u64) -> Reply {
        let ids = || std::iter::once(HOLD).chain(call.counters.iter().map(|counter| counter.id));
        let mut states: smallvec::SmallVec<[State; 3]> = ids().map(|id| self.take(id)).collect();
        let (hold, counts) = states.split_at_mut(1);
        let reply = call.apply(&mut hold[0], counts, now);

        self.0.retain(|(_, state)| now < state.until);
        self.0.extend(ids().zip(states).filter(|(_, state)| state.until > 0));
        self.0.sort_unstable_by_key(|(id, _)| *id);
        reply
    }

    /// When the record is worth no more than an empty one.
    pub fn expires(&self) -> u64 {
        self.0.iter().map(|(_, state)| state.until).max().unwrap_or(0)
    }

    fn take(&mut self, id: u64) -> State {
        let index = self.0.iter().position(|(own, _)| *own == id);
        index.map(|index| self.0.swap_remove(index).1).unwrap_or_default()
    }
}

fn decode(bytes: &[u8]) -> Option<Record> {
    fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
        rest.split_off(..N)?.try_into().ok()
    }
    let number =
        |rest: &mut &[u8]| take(rest).map(u64::from_be_bytes).filter(|number| *number < 1 << 53);

    let (rest, mut states) = (&mut bytes.strip_prefix(FORMAT)?, Vec::new());
    while !rest.is_empty() {
        let id = u64::from_be_bytes(take(rest)?);
        let (until, major, minor) = (number(rest)?, number(rest)?, number(rest)?);
        let hits =
            (0..u32::from_be_bytes(take(rest)?)).map(|_| Some((number(rest)?, number(rest)?)));
        states.push((id, State { until, major, minor, hits: hits.collect::<Option<_>>()? }));
    }
    Some(Record(states))
}
