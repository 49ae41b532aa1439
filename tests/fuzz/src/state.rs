//! Runs operations on a stored record that is damaged in between.
//!
//! Random bytes would never hold a counter's id, so the damage is done to what real calls wrote.

#![no_main]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arbitrary::Arbitrary;
use futures_util::FutureExt;
use weirgate::store::{BoxFuture, Call, Record, Reply, Store};
use weirgate::{Enforcer, Fail, Lockout, ManualClock, Quota, StoreError, Strategy, Verdict};

#[derive(Arbitrary, Debug)]
struct Input {
    limits: [(u8, Number, Number); 2],
    lockout: Option<Number>,
    steps: Vec<Step>,
}

#[derive(Arbitrary, Debug)]
enum Step {
    Spend(Number),
    Acquire(Number, Number),
    Settle(Number, Number),
    Refund(Number),
    Block(Number),
    Reset,
    SetClock { millis: u32 },
    Overwrite { at: u8, with: Number },
    Append { keep: u8, bytes: Vec<u8> },
}

/// As likely to be small as huge.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Number(u64, u8);

impl Number {
    fn get(self) -> u64 {
        self.0 >> (self.1 % 64)
    }

    fn micros(self) -> Duration {
        Duration::from_micros(self.get())
    }
}

/// A store of one record.
struct Slot(Mutex<Vec<u8>>);

impl Store for Slot {
    fn name(&self) -> &'static str {
        "slot"
    }

    fn execute(&self, call: Call) -> BoxFuture<'_, Result<Reply, StoreError>> {
        let mut bytes = self.0.lock().unwrap();
        let reply = Record::from_bytes(self.name(), &bytes).map(|mut record| {
            let written = record.to_bytes();
            assert_eq!(written.len(), bytes.len(), "a record was misread");
            assert_eq!(Record::from_bytes(self.name(), &written).ok().as_ref(), Some(&record));
            let reply = record.apply(&call, call.now());
            *bytes = record.to_bytes();
            reply
        });
        Box::pin(std::future::ready(reply))
    }
}

fn quota((kind, limit, period): (u8, Number, Number)) -> Quota {
    let quota = Quota::new(limit.get(), period.micros());
    match kind % 8 {
        0 => quota,
        1 => quota.burst(kind.into()),
        2 => quota.refill_every(period.micros() / 2),
        3 => quota.strategy(Strategy::FixedWindow),
        4 => quota.strategy(Strategy::AlignedWindow),
        5 => quota.strategy(Strategy::SlidingWindow),
        6 => quota.strategy(Strategy::SlidingLog),
        _ => Quota::per_month(limit.get()),
    }
}

/// Takes one step, and says where the key then stands.
async fn take(step: Step, enforcer: &Enforcer, clock: &ManualClock, slot: &Slot) -> Verdict {
    match step {
        Step::Spend(cost) => return enforcer.enforce("key", cost.get()).await,
        // One that has to wait is dropped, with its turn booked.
        Step::Acquire(cost, wait) => {
            drop(enforcer.acquire("key", cost.get(), wait.micros()).now_or_never());
        }
        Step::Settle(estimate, actual) => {
            if let Ok(reservation) = enforcer.reserve("key", estimate.get()).await {
                return reservation.settle(actual.get()).await;
            }
        }
        Step::Refund(units) => drop(enforcer.refund("key", units.get()).await),
        Step::Block(span) => drop(enforcer.block("key", span.micros()).await),
        Step::Reset => drop(enforcer.reset("key").await),
        Step::SetClock { millis } => clock.set(START + Duration::from_millis(millis.into())),
        Step::Overwrite { at, with } => {
            let (mut bytes, at) = (slot.0.lock().unwrap(), usize::from(at));
            if let Some(field) = bytes.get_mut(at..at + 8) {
                field.copy_from_slice(&with.get().to_be_bytes());
            }
        }
        Step::Append { keep, bytes } => {
            let mut stored = slot.0.lock().unwrap();
            stored.truncate(keep.into());
            stored.extend(bytes);
        }
    }
    enforcer.peek("key").await
}

const START: Duration = Duration::from_secs(1_800_000_000);

libfuzzer_sys::fuzz_target!(|input: Input| {
    let clock = ManualClock::at(START);
    let slot = Arc::new(Slot(Record::default().to_bytes().into()));
    let [first, second] = input.limits.map(quota);
    let mut builder = Enforcer::builder("fuzz").limit("first", first).limit("second", second);
    if let Some(span) = input.lockout {
        builder = builder.lockout(Lockout::new(span.micros()).up_to(Duration::MAX));
    }
    let Ok(enforcer) = builder.store(slot.clone()).clock(clock.clone()).fail(Fail::Local).build()
    else {
        return;
    };

    let mut is_damaged = false;
    for step in input.steps {
        is_damaged |= matches!(step, Step::Overwrite { .. } | Step::Append { .. });
        let verdict = take(step, &enforcer, &clock, &slot).now_or_never().unwrap();
        assert!(is_damaged || verdict.error().is_none(), "its own record was refused");
        assert!(verdict.remaining() <= verdict.limit());
        assert!(verdict.headers().all(|(_, value)| value.parse::<u64>().is_ok()));
    }
});
