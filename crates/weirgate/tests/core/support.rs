//! What the tests share.

use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weirgate::gate::{Framework, Gate, Pass, Step};
use weirgate::store::{BoxFuture, Call, Reply, Store, StoreErrorKind};
use weirgate::{
    Enforcer, EnforcerBuilder, ManualClock, MemoryStore, Quota, Refusal, StoreError, Strategy,
    SyncEnforcer,
};

pub(crate) const STRATEGIES: [Strategy; 6] = [
    Strategy::Gcra,
    Strategy::TokenBucket,
    Strategy::FixedWindow,
    Strategy::AlignedWindow,
    Strategy::SlidingWindow,
    Strategy::SlidingLog,
];

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) fn api(quota: Quota) -> EnforcerBuilder {
    Enforcer::builder("api").quota(quota).clock(ManualClock::new())
}

pub(crate) fn sync(builder: EnforcerBuilder) -> SyncEnforcer {
    builder.build().unwrap().sync().unwrap()
}

/// A remote store that fails on demand.
#[derive(Default)]
pub(crate) struct Flaky {
    memory: MemoryStore,
    fault: Mutex<Option<StoreErrorKind>>,
    pub(crate) calls: AtomicUsize,
    pub(crate) last: Mutex<Option<Call>>,
}

impl Flaky {
    /// `Timeout` makes it hang.
    pub(crate) fn set(&self, fault: Option<StoreErrorKind>) {
        *self.fault.lock().unwrap() = fault;
    }
}

impl Store for Flaky {
    fn name(&self) -> &'static str {
        "flaky"
    }

    fn execute(&self, call: Call) -> BoxFuture<'_, Result<Reply, StoreError>> {
        self.calls.fetch_add(1, Relaxed);
        *self.last.lock().unwrap() = Some(call.clone());
        match *self.fault.lock().unwrap() {
            None => self.memory.execute(call),
            Some(StoreErrorKind::Timeout) => Box::pin(std::future::pending()),
            Some(kind) => Box::pin(async move { Err(StoreError::new("flaky", kind, "unplugged")) }),
        }
    }
}

/// The framework of no framework.
pub(crate) struct Plain;

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) peer: Option<IpAddr>,
    pub(crate) line: String,
    pub(crate) headers: Vec<(&'static str, Vec<u8>)>,
}

pub(crate) fn request(line: &str) -> Request {
    Request { peer: "198.51.100.1".parse().ok(), line: line.into(), headers: Vec::new() }
}

impl Request {
    pub(crate) fn from(self, peer: &str) -> Self {
        Self { peer: peer.parse().ok(), ..self }
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name, value.as_ref().to_vec()));
        self
    }
}

impl Framework for Plain {
    type Request<'r> = Request;
    type Status = u16;

    fn peer(request: &Request) -> Option<IpAddr> {
        request.peer
    }

    fn header_lines<'a>(
        request: &'a Self::Request<'_>,
        name: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        request.headers.iter().filter(move |(own, _)| *own == name).map(|(_, value)| &**value)
    }

    fn method<'a>(request: &'a Self::Request<'_>) -> &'a str {
        request.line.split_once(' ').unwrap().0
    }

    fn path<'a>(request: &'a Self::Request<'_>) -> &'a str {
        request.line.split_once(' ').unwrap().1
    }
}

pub(crate) fn gate(limit: u64) -> Gate<Plain> {
    Gate::new(api(Quota::per_hour(limit)).build().unwrap())
}

pub(crate) fn decide(gate: &Gate<Plain>, request: &Request) -> Result<Pass<Plain>, Refusal> {
    match gate.start(request) {
        Step::Done(result) => result,
        Step::Pending(_) => panic!("the memory store must not wait"),
    }
}

/// What is logged on this thread while it lives.
pub(crate) struct Log {
    lines: Lines,
    _guard: tracing::subscriber::DefaultGuard,
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(crate) fn capture() -> Self {
        // With only one subscriber alive, `tracing` lets a thread without any cache "never" for all.
        static BYSTANDER: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        BYSTANDER.get_or_init(|| tracing_subscriber::fmt().with_writer(io::sink).into());

        let lines = Lines::default();
        let writer = lines.clone();
        let subscriber =
            tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).finish();
        Self { lines, _guard: tracing::subscriber::set_default(subscriber) }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.lines.0.lock().unwrap()).lines().map(Into::into).collect()
    }
}

impl io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
