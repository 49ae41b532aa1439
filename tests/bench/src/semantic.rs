//! The semantic cache: its speed, and how often it is right.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::hint::black_box;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::Request;
use etcetera::BaseStrategy;
use ort::session::Session;
use ort::value::Tensor;
use tokio::runtime::Runtime;
use tower::{Layer, Service};
use weirgate_axum::{Quota, RateLimit};
use weirgate_semantic::{BoxError, CacheBuilder, Embedder, Lookup, Model, Route, SemanticCache};

use crate::timing::{Contender, heading, race, versus};

/// The library in PyPI's onnxruntime, whose folder `cargo xtask bench` puts on `PATH`.
fn onnx_runtime() -> PathBuf {
    let script = "import onnxruntime, glob; print(glob.glob(onnxruntime.__path__[0] + '/capi/libonnxruntime.*')[0])";
    let path = std::env::var_os("PATH").unwrap();
    let folder =
        std::env::split_paths(&path).find(|folder| folder.join("onnxruntime_test").is_file());
    let output =
        std::process::Command::new(folder.unwrap().join("python")).args(["-c", script]).output();
    String::from_utf8(output.unwrap().stdout).unwrap().trim().into()
}

fn repeat<'a>(times: usize, mut work: impl FnMut() + 'a) -> Contender<'a> {
    Box::new(move || {
        (0..times).for_each(|_| work());
        times
    })
}

fn embedding() {
    Model::default().weights("onnx/model.onnx").embed("fetch it").unwrap();
    let folder = etcetera::choose_base_strategy().unwrap().cache_dir();
    let folder = folder.join("weirgate/models/Xenova/all-MiniLM-L6-v2");
    let tokenizer = tokenizers::from_file(folder.join("tokenizer.json")).unwrap();
    let options = tokenizers::EncodeOptions::default().without_padding().without_truncation();
    let runtime = ort::init_from(onnx_runtime()).unwrap().with_telemetry(false).build().unwrap();
    let mut peer = Session::builder(&runtime).unwrap().with_intra_threads(1).unwrap();
    let mut peer = peer.commit_from_file(folder.join("onnx/model.onnx")).unwrap();

    let (model, question) =
        (Model::default(), "what is the best way to learn a new language as an adult? ");
    heading(&["µs to embed", "ONNX Runtime", "weirgate", "ratio"]);
    for text in ["hotels in mumbai", question, &question.repeat(10)] {
        let by_peer = || {
            let encoded = tokenizer.encode(text, &options).wait().unwrap();
            let ids: Vec<_> = encoded[0].ids().iter().map(|id| i64::from(*id)).collect();
            let tensor =
                |values: Vec<i64>| Tensor::from_array(([1, values.len()], values)).unwrap();
            let (ones, zeros) = (tensor(vec![1; ids.len()]), tensor(vec![0; ids.len()]));
            let inputs = ort::inputs!["input_ids" => tensor(ids), "attention_mask" => ones, "token_type_ids" => zeros];
            black_box(peer.run(inputs).unwrap());
        };
        let [peer, ours] = race([
            repeat(10, by_peer),
            repeat(10, || assert!(model.embed(text).unwrap().is_some())),
        ]);
        versus(
            &format!("embedding {} words", text.split_whitespace().count()),
            peer / 1e3,
            ours / 1e3,
        );
    }
}

/// Takes no time to speak of. Texts that end in one word are the same to it.
struct Instant;

impl Embedder for Instant {
    fn name(&self) -> &str {
        "instant"
    }

    fn embed(&self, text: &str) -> Result<Option<Vec<f32>>, BoxError> {
        let mut hasher = DefaultHasher::new();
        text.rsplit(' ').next().hash(&mut hasher);
        let mut random = fastrand::Rng::with_seed(hasher.finish());
        Ok(Some((0..384).map(|_| random.f32() - 0.5).collect()))
    }
}

/// Whether it was a hit.
async fn ask(cache: &SemanticCache, scope: &str, text: &str) -> bool {
    let Lookup::Miss(miss) = cache.lookup(scope, text).await else { return true };
    miss.store("an answer").await;
    false
}

/// Each lookup is a new wording that hits, in one scope with all the entries.
fn lookups(runtime: &Runtime, builder: CacheBuilder, entries: usize) -> Contender<'_> {
    let cache = builder.model(Instant).max_questions(entries).max_bytes(1 << 30).build().unwrap();
    runtime.block_on(async {
        for number in 0..entries {
            assert!(!ask(&cache, "", &format!("hotels in city{number}")).await);
        }
    });
    let mut numbers = (0..entries).step_by(37);
    repeat(50, move || {
        let text = format!("the hotels in city{}", numbers.next().unwrap());
        assert!(runtime.block_on(ask(&cache, "", &text)));
    })
}

fn repeats(runtime: &Runtime, size: usize) -> Contender<'_> {
    let cache = SemanticCache::builder().model(Instant).build().unwrap();
    let route = Route::query("GET /api/search", "q").per_caller(|_| Some("alice".into()));
    let handler = tower::service_fn(move |_| async move {
        Ok::<_, BoxError>(axum::http::Response::new(Body::from("x".repeat(size))))
    });
    let mut service =
        cache.in_front_of(RateLimit::new(Quota::per_day(1)), [route]).unwrap().layer(handler);
    repeat(2_000, move || {
        let request =
            Request::get("/api/search?q=hotels+in+mumbai&page=1").header("host", "example.com");
        let request = request.extension(ConnectInfo(SocketAddr::from(([198, 18, 0, 1], 1))));
        assert_eq!(
            runtime.block_on(service.call(request.body(Body::empty()).unwrap())).unwrap().status(),
            200
        );
    })
}

pub fn speed() {
    embedding();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    heading(&["The cache, less the model", "µs"]);
    let cases = [
        "an exact repeat through the axum layer, of 1 KiB",
        "the same, of 1 MiB",
        "a new wording among 100,000 entries",
        "the same, under `similarity_alone`",
    ];
    let times = race([
        repeats(&runtime, 1 << 10),
        repeats(&runtime, 1_000_000),
        lookups(&runtime, SemanticCache::builder(), 100_000),
        lookups(&runtime, SemanticCache::builder().similarity_alone(), 100_000),
    ]);
    for (case, time) in cases.into_iter().zip(times) {
        println!("| {case} | {:.1} |", time / 1e3);
    }
}

/// Measures each file that `PAIRS` lists, as `PATH` would. A line is 1 or 0 (same meaning or not) and two
/// texts, with tabs between.
#[tokio::main]
pub async fn pairs() {
    let Some(files) = std::env::var_os("PAIRS") else { return };
    heading(&["Pairs", "rule", "recall", "wrong hits"]);
    let builder = || SemanticCache::builder().deadline(Duration::from_secs(60));
    for file in std::env::split_paths(&files) {
        for (rule, builder) in
            [("defaults", builder()), ("`similarity_alone`", builder().similarity_alone())]
        {
            let (cache, mut hits) = (builder.build().unwrap(), [Vec::new(), Vec::new()]);
            for line in std::fs::read_to_string(&file).unwrap().lines() {
                let [label, first, second] = line.split('\t').collect::<Vec<_>>()[..] else {
                    panic!("{line}")
                };
                ask(&cache, line, first).await;
                hits[usize::from(label == "1")]
                    .push(matches!(cache.lookup(line, second).await, Lookup::Hit(_)));
            }
            let [wrong, right] = hits.map(|hits| {
                let count = hits.iter().filter(|hit| **hit).count();
                format!(
                    "{:.2}% ({count} of {})",
                    100.0 * count as f64 / hits.len() as f64,
                    hits.len()
                )
            });
            println!("| {} | {rule} | {right} | {wrong} |", file.file_stem().unwrap().display());
        }
    }
}
