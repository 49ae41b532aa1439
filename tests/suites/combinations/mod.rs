//! Random combinations of options and rules, under concurrent requests and cancellations, against a plain model.
//!
//! Every decision must be the model's, which holds the promises: never more, never less, a refusal spends
//! nothing, a block lasts its time, what we say is true, and no setting is ignored. `SEEDS=n` runs more,
//! from `FIRST_SEED` on.

mod model;
mod setup;
mod store;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{BoxFuture, FutureExt};
use model::{Charge, Model, Payer};
use setup::{Place, Plain, Request, Setup};
use store::Distant;
use tokio::sync::oneshot;
use weirgate::gate::{Gate, Options, Pass};
use weirgate::{Enforcer, Key, ManualClock, Refusal, Verdict};
use weirgate_rules::{Action, Rules};

const MAX_WAIT: u64 = 90;
const STEPS: usize = 150;

/// The key that jobs wait for. Requests use it too.
const JOBS: &str = "ann";

#[tokio::test]
async fn every_combination_keeps_the_promises() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in number("FIRST_SEED", 0)..number("SEEDS", 600) {
        let mut world = World::new(seed).await;
        let context = format!("seed {seed}: {:?}", world.setup);
        let run = std::panic::AssertUnwindSafe(tokio::task::unconstrained(world.run()));
        assert!(run.catch_unwind().await.is_ok(), "{context}");
        seen.extend(world.seen);
    }
    let all =
        ["address", "allowed", "barred", "cancelled", "crowded", "in line", "limited", "waited"];
    assert_eq!(Vec::from_iter(seen), all, "each kind of outcome was met");
}

/// What a request is to be told.
#[derive(Debug, Default, PartialEq)]
struct Told {
    allowed: bool,
    violated: BTreeSet<String>,
    /// The units left if it is allowed, and otherwise the seconds to wait.
    number: Option<u64>,
}

impl Told {
    fn by(verdict: &Verdict) -> Self {
        let wait = verdict.retry_after().map(|wait| wait.as_secs_f64().ceil() as u64);
        let violated = verdict.violated().map(Into::into).collect();
        Self {
            allowed: verdict.allowed(),
            violated,
            number: if verdict.allowed() { verdict.remaining() } else { wait },
        }
    }
}

/// A request that has been decided, and is not yet over.
struct Open {
    id: usize,
    request: Request,
    told: Told,
    /// Whether it met a block, a lockout or a line, which leaves open which limits it is told of.
    is_barred: bool,
    stage: Stage,
}

enum Stage {
    Asking(BoxFuture<'static, Result<Pass<Plain>, Refusal>>, Vec<oneshot::Sender<()>>),
    Serving(Pass<Plain>),
}

struct World {
    rng: Rng,
    setup: Setup,
    model: Model,
    clock: ManualClock,
    store: Distant,
    gate: Gate<Plain>,
    enforcer: Enforcer,
    rules: Option<Rules>,
    open: Vec<Open>,
    jobs: Vec<(u64, BoxFuture<'static, Verdict>)>,
    /// The keys that `on_limited` was told of.
    limited: Arc<Mutex<Vec<String>>>,
    seen: BTreeSet<&'static str>,
}

impl World {
    async fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (setup, clock, store) =
            (Setup::random(&mut rng), ManualClock::new(), Distant::default());
        let (place, own_clock, own_store) = (setup.place, clock.clone(), store.clone());
        let each = move |builder: weirgate::EnforcerBuilder| {
            let builder = builder.clock(own_clock.clone());
            match place {
                Place::Memory => builder,
                Place::Distant => builder.store(own_store.clone()).deadline(Duration::MAX),
                Place::Leased => builder.store(own_store.clone()).lease(4, Duration::from_secs(20)),
            }
        };
        let (gate, enforcer, rules) = setup.build(&mut rng, each).await;
        let limited = Arc::<Mutex<Vec<_>>>::default();
        let heard = limited.clone();
        let gate = gate.on_limited(move |_, key, _, _| heard.lock().unwrap().push(key.reveal()));
        let (model, open, jobs, seen) = Default::default();
        Self { rng, setup, model, clock, store, gate, enforcer, rules, open, jobs, limited, seen }
    }

    async fn run(&mut self) {
        for id in 0..STEPS {
            let index = self.rng.usize(..self.open.len().max(1));
            match self.rng.u8(..40) {
                0..=16 => self.start(id),
                17..=28 if !self.open.is_empty() => self.go_on(index).await,
                29..=30 if !self.open.is_empty() => self.cancel(index).await,
                31..=34 => self.pass_time([1, 2, 5, 10, 30, 70][id % 6]),
                35 => self.block().await,
                36..=38 if self.setup.place != Place::Leased => self.queue_a_job(),
                39 if !self.jobs.is_empty() => {
                    drop(self.jobs.remove(self.rng.usize(..self.jobs.len())))
                }
                _ => {}
            }
            self.check_usage().await;
        }
    }

    fn job_payer(&self) -> Payer {
        (self.setup.budget(), Key::from(JOBS).reveal())
    }

    fn job(&self, cost: u64) -> Charge {
        Charge { payer: self.job_payer(), limits: self.setup.limits(false), cost, locks_out: false }
    }

    fn is_estimate(&self) -> bool {
        self.setup.reserves || self.setup.counts_failures
    }

    fn start(&mut self, id: usize) {
        let request = Request::random(&mut self.rng);
        let (told, is_barred) = self.decide(id, &request);
        *self.store.delayed.lock().unwrap() = (self.setup.place == Place::Distant).then(Vec::new);
        let (gate, sent) = (self.gate.clone(), request.clone());
        let mut asking = async move { gate.admit(&sent).await }.boxed();
        self.limited.lock().unwrap().clear();
        let answer = (&mut asking).now_or_never();
        let delayed = self.store.delayed.lock().unwrap().take().unwrap_or_default();
        assert!(delayed.len() <= 1, "a request's charges travel together");
        let open = Open { id, request, told, is_barred, stage: Stage::Asking(asking, delayed) };
        match answer {
            Some(answer) => self.hear(open, answer),
            None => self.open.push(open),
        }
    }

    /// Decides in the model.
    fn decide(&mut self, id: usize, request: &Request) -> (Told, bool) {
        let in_flight = Vec::from_iter(
            self.open.iter().flat_map(|open| self.setup.keys_in_flight(&open.request)),
        );
        let is_full = |key: &String| {
            Some(in_flight.iter().filter(|other| *other == key).count() as u64)
                == self.setup.in_flight
        };
        if self.setup.keys_in_flight(request).iter().any(is_full) {
            self.seen.insert("crowded");
            return (
                Told { allowed: false, violated: ["in-flight".into()].into(), number: Some(1) },
                false,
            );
        }

        let (charges, blockable) =
            (self.setup.charges(request), self.setup.blockable_keys(request));
        let is_blocked =
            |model: &Model| blockable.iter().any(|key| model.is_blocked(&("default", key.clone())));
        let passes =
            |model: &Model| !is_blocked(model) && charges.iter().all(|charge| model.fits(charge));
        let line = (!self.jobs.is_empty()).then(|| self.job_payer());
        let is_in_line = |charge: &Charge| Some(&charge.payer) == line.as_ref();
        if passes(&self.model) && !charges.iter().any(is_in_line) {
            let is_estimate = self.is_estimate();
            charges.iter().for_each(|charge| self.model.spend(id, charge, is_estimate));
            let enforced = charges.iter().flat_map(|charge| {
                let limits = charge.limits.iter().filter(|limit| !limit.is_shadow);
                limits.map(|limit| limit.units - self.model.used(&charge.payer, limit))
            });
            return (Told { allowed: true, number: enforced.min(), ..Told::default() }, false);
        }

        let violated =
            charges.iter().flat_map(|charge| self.model.exceeded(charge, false)).collect();
        let is_barred = is_blocked(&self.model)
            || charges.iter().any(|charge| self.model.is_barred(&charge.payer));
        charges
            .iter()
            .filter(|charge| !is_in_line(charge))
            .for_each(|charge| self.model.refuse(charge));
        if charges.iter().any(is_in_line) {
            self.seen.insert("in line");
            return (Told::default(), true);
        }
        // The first second at which the same request would pass.
        let (mut too_soon, mut wait) = (0, 100_000);
        while wait - too_soon > 1 {
            let (middle, mut later) = ((too_soon + wait) / 2, self.model.clone());
            later.advance(middle);
            *if passes(&later) { &mut wait } else { &mut too_soon } = middle;
        }
        (Told { allowed: false, violated, number: Some(wait) }, is_barred)
    }

    /// Holds an answer to what the model said.
    fn hear(&mut self, open: Open, answer: Result<Pass<Plain>, Refusal>) {
        let Open { request, told, is_barred, .. } = &open;
        let verdict = match &answer {
            Ok(pass) => pass.admission(|| None).unwrap().verdict().clone(),
            Err(refusal) => refusal.verdict().clone(),
        };
        let mut heard = Told::by(&verdict);
        if *is_barred {
            assert!(
                verdict.is_blocked() || self.setup.place == Place::Leased,
                "{request:?}: {verdict:?}"
            );
            heard.violated.clone_from(&told.violated);
            heard.number = told.number.and(heard.number);
        }
        // A lease does not see later refunds.
        if self.setup.place == Place::Leased {
            assert!(
                heard.violated.is_subset(&told.violated) && heard.number <= told.number,
                "{request:?}: {verdict:?}"
            );
            heard = Told { violated: told.violated.clone(), number: told.number, ..heard };
        }
        assert_eq!(heard, *told, "{request:?}: {verdict:?}");

        let limited = std::mem::take(&mut *self.limited.lock().unwrap());
        assert_eq!(limited.is_empty(), told.allowed, "{request:?}");
        if !is_barred
            && !told.allowed
            && told.violated.iter().all(|name| name.starts_with("address"))
        {
            assert_eq!(limited, [request.address()]);
            self.seen.insert("address");
        }
        self.seen.insert(if told.allowed {
            "allowed"
        } else if *is_barred {
            "barred"
        } else {
            "limited"
        });
        if let Ok(pass) = answer {
            self.open.push(Open { stage: Stage::Serving(pass), ..open });
        }
    }

    /// Delivers a request's reply, or else ends it with a response.
    async fn go_on(&mut self, index: usize) {
        let mut open = self.open.remove(index);
        let mut pass = match open.stage {
            Stage::Asking(ref mut asking, ref mut delayed) => {
                delayed.clear();
                let answer = asking.await;
                return self.hear(open, answer);
            }
            Stage::Serving(pass) => pass,
        };
        let (status, is_refusal) =
            self.rng.choice([(200, false), (200, false), (401, false), (429, true)]).unwrap();
        let counts = if self.setup.counts_failures { status == 401 } else { !is_refusal };
        let mut actual = (!counts).then_some(0);
        if self.setup.reserves && self.rng.bool() {
            let reservation = pass.admission(|| None).unwrap().reservation().unwrap();
            let _ = reservation.settle(*actual.insert(self.rng.u64(..5))).await;
        }
        if pass.needs_settling(is_refusal) {
            pass.settle(status, is_refusal).await;
        }
        drop(pass);
        self.settle(open.id, &open.request, actual);
    }

    /// A request that is cancelled stays charged.
    async fn cancel(&mut self, index: usize) {
        let Open { id, request, told, stage, .. } = self.open.remove(index);
        drop(stage);
        tokio::task::yield_now().await;
        self.limited.lock().unwrap().clear();
        self.seen.insert("cancelled");
        if told.allowed {
            self.settle(id, &request, None);
        }
    }

    fn settle(&mut self, id: usize, request: &Request, actual: Option<u64>) {
        for charge in self.setup.charges(request) {
            self.model.settle(id, &charge, actual.unwrap_or(charge.cost));
        }
    }

    fn pass_time(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.model.advance(1);
            self.clock.advance(Duration::from_secs(1));
            self.poll_jobs();
        }
    }

    async fn block(&mut self) {
        let typed = self
            .rng
            .choice(["ip:192.0.2.1", "header:one", "text:ann", "text:ann", "text:acme"])
            .unwrap();
        let seconds = self.rng.choice([0, 0, 3, 40]).unwrap();
        let span = Duration::from_secs(seconds);
        match &self.rules {
            Some(rules) => drop(rules.current().act(typed, Action::Block(span)).await.unwrap()),
            None => self.enforcer.block(Key::typed(typed).unwrap().unwrap(), span).await.unwrap(),
        }
        let mut at_its_end = self.model.clone();
        for budget in [self.setup.budget(), "login"] {
            self.model.block((budget, typed.into()), seconds);
        }
        // Cutting a block short ends the line, and its jobs have no place until they wake and join again.
        at_its_end.advance(seconds);
        if typed == self.job_payer().1 && at_its_end.is_barred(&self.job_payer()) {
            self.pass_time(MAX_WAIT + 1);
            assert!(self.jobs.is_empty(), "a job outstayed its wait");
        }
    }

    fn queue_a_job(&mut self) {
        let (enforcer, cost) = (self.enforcer.clone(), self.rng.u64(1..=4));
        let must_go = self.jobs.is_empty() && self.model.fits(&self.job(cost));
        let job = async move { enforcer.acquire(JOBS, cost, Duration::from_secs(MAX_WAIT)).await };
        self.jobs.push((cost, job.boxed()));
        assert!(self.poll_jobs() > 0 || !must_go, "a job with quota was kept waiting");
    }

    /// Returns how many went.
    fn poll_jobs(&mut self) -> usize {
        let mut went = 0;
        for (cost, mut job) in std::mem::take(&mut self.jobs) {
            match (&mut job).now_or_never() {
                None => self.jobs.push((cost, job)),
                Some(verdict) if verdict.allowed() => {
                    assert!(self.model.fits(&self.job(cost)), "a job went past a limit or a block");
                    self.model.spend(usize::MAX, &self.job(cost), false);
                    self.seen.insert("waited");
                    went += 1;
                }
                Some(_) => {}
            }
        }
        went
    }

    /// The usage of any key is what was admitted and not given back.
    async fn check_usage(&mut self) {
        let request = Request::random(&mut self.rng);
        let is_own = |charge: &Charge| {
            charge.payer.0 == self.setup.budget() && !charge.payer.1.starts_with("ip:")
        };
        let Some(charge) = self.setup.charges(&request).into_iter().find(is_own) else { return };
        if self.setup.place == Place::Leased
            || (!self.jobs.is_empty() && charge.payer == self.job_payer())
        {
            return;
        }
        let usage =
            self.enforcer.usage(Key::typed(&charge.payer.1).unwrap().unwrap()).await.unwrap();
        for (usage, limit) in usage.iter().zip(&charge.limits) {
            assert_eq!(usage.used(), Some(self.model.used(&charge.payer, limit)), "{charge:?}");
        }
    }
}
