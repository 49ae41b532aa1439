//! Packs a batch for the script, and works out the replies from what it returns.

use std::sync::{Arc, LazyLock};

use redis::{Cmd, Script, Value};
use weirgate::StoreError;
use weirgate::store::{Call, Counter, Operation, Record, Reply, Shape, StoreErrorKind, by_key};

use crate::{NAME, Settings};

const SOURCE: &str = concat!(
    include_str!("lua/arithmetic.lua"),
    include_str!("lua/bucket.lua"),
    include_str!("lua/window.lua"),
    include_str!("lua/sliding.lua"),
    include_str!("lua/log.lua"),
    include_str!("lua/record.lua"),
    include_str!("lua/operations.lua"),
    include_str!("lua/shortcut.lua"),
    include_str!("lua/main.lua"),
);

/// More than any limit, and still exact in the script.
const HUGE: u64 = 1 << 52;

/// The numbers that `main.lua` knows the operations by.
enum Code {
    Peek,
    Spend,
    Book,
    Charge,
    Refund,
    Reset,
    Block,
}

/// Calls that one run of the script can take: on a cluster, those on one key.
pub(crate) struct Request<'a> {
    pub(crate) calls: &'a [Call],
    pub(crate) settings: &'a Settings,
}

impl Request<'_> {
    /// Names the script by its digest, or sends it whole, which also caches it on that server.
    pub(crate) fn command(&self, with_source: bool) -> Cmd {
        static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

        let keys = by_key(self.calls).count();
        let mut command = Cmd::with_capacity(keys + 5, 256 + keys * 80);
        command
            .arg(if with_source { ("EVAL", SOURCE) } else { ("EVALSHA", SCRIPT.get_hash()) })
            .arg(keys);

        let (mut plans, mut packed) = (Plans::default(), Vec::with_capacity(keys * 32));
        for calls in by_key(self.calls) {
            command.arg(self.settings.key(calls[0].key()));
            let mut runs = calls.chunk_by(can_merge).peekable();
            while let Some(run) = runs.next() {
                pack_run(&mut packed, run, plans.number(run[0].counters()), runs.peek().is_none());
            }
        }
        command.arg(plans.packed).arg(packed).arg(
            self.calls.iter().map(Call::now).max().filter(|_| self.settings.on_enforcer_clock),
        );
        command
    }

    /// Replays each call on the state that the script started from.
    pub(crate) fn replies(
        &self,
        answer: Value,
    ) -> Result<Vec<Result<Reply, StoreError>>, StoreError> {
        let senseless =
            || StoreError::new(NAME, StoreErrorKind::BadState, "its reply makes no sense");
        let Value::Array(answer) = answer else { return Err(senseless()) };
        let (now, values) = match &answer[..] {
            [Value::Int(time @ 0..), Value::Array(values)] if *time as u64 <= HUGE => {
                (*time as u64, values)
            }
            _ => return Err(senseless()),
        };
        let mut replies = Vec::with_capacity(self.calls.len());
        for (calls, value) in by_key(self.calls).zip(values) {
            let mut record = match value {
                Value::BulkString(bytes) => Record::from_bytes(NAME, bytes),
                Value::Nil => Ok(Record::default()),
                _ => Err(senseless()),
            };
            replies.extend(calls.iter().map(|call| {
                record.as_mut().map(|record| record.apply(call, now)).map_err(|error| error.clone())
            }));
        }
        if replies.len() == self.calls.len() { Ok(replies) } else { Err(senseless()) }
    }
}

#[derive(Default)]
struct Plans<'a> {
    seen: Vec<&'a Arc<[Counter]>>,
    packed: Vec<u8>,
}

impl<'a> Plans<'a> {
    /// The plan's place in the script's list, from 1.
    fn number(&mut self, plan: &'a Arc<[Counter]>) -> usize {
        if let Some(index) = self.seen.iter().position(|seen| Arc::ptr_eq(seen, plan)) {
            return index + 1;
        }
        self.packed.push(plan.len() as u8);
        for counter in plan.iter() {
            let (shape, [a, b, c]) = match counter.shape() {
                Shape::Bucket { unit, drip, step } => (1, [unit, drip, step]),
                Shape::Fixed { period } => (2, [period, 0, 0]),
                Shape::Aligned { period, lead } => (3, [period, lead, 0]),
                Shape::Months { count } => (4, [count.into(), 0, 0]),
                Shape::Sliding { period } => (5, [period, 0, 0]),
                Shape::Log { period } => (6, [period, 0, 0]),
            };
            self.packed.extend(counter.id().to_be_bytes());
            self.packed.extend([shape, counter.is_shadow().into()]);
            self.packed
                .extend([counter.quota().capacity(), a, b, c].map(u64::to_be_bytes).as_flattened());
        }
        self.seen.push(plan);
        self.seen.len()
    }
}

fn pack_run(packed: &mut Vec<u8>, run: &[Call], plan: usize, is_last: bool) {
    let micros = |span: std::time::Duration| span.as_micros().min(HUGE.into()) as u64;
    let operation = run[0].operation();
    let (code, count, numbers) = match *operation {
        Operation::Peek { .. } => (Code::Peek, 1, [0; 3]),
        Operation::Spend { cost, max_wait: 0, lockout } => {
            let [first, ceiling] =
                lockout.map_or([0; 2], |lockout| [lockout.first(), lockout.ceiling()].map(micros));
            (Code::Spend, run.len(), [cost, first, ceiling])
        }
        Operation::Spend { cost, max_wait, .. } => (Code::Book, 1, [cost, max_wait, 0]),
        Operation::Charge { cost } => (Code::Charge, 1, [cost, 0, 0]),
        Operation::Refund { cost, ref receipts, turn } => {
            (Code::Refund, receipts.len(), [cost, turn.unwrap_or(0), 0])
        }
        Operation::Reset => (Code::Reset, 1, [0; 3]),
        Operation::Block { duration } => (Code::Block, 1, [duration, 0, 0]),
    };
    packed.extend([code as u8, is_last.into()]);
    packed.extend([plan, count].map(|count| (count as u16).to_be_bytes()).as_flattened());
    packed.extend(numbers.map(|number| number.min(2 * HUGE).to_be_bytes()).as_flattened());
    if let Operation::Refund { receipts, .. } = operation {
        let numbers = receipts
            .iter()
            .flat_map(|receipt| receipt.map_or([0, 0], |receipt| [receipt.until, receipt.used]));
        packed.extend(numbers.flat_map(u64::to_be_bytes));
    }
}

fn can_merge(a: &Call, b: &Call) -> bool {
    matches!(a.operation(), Operation::Spend { max_wait: 0, .. })
        && a.operation() == b.operation()
        && Arc::ptr_eq(a.counters(), b.counters())
}
