//! The index in Qdrant. A point is a question: its vector, if it has one, and the entry as payload.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use qdrant_client::qdrant::{
    Condition, CreateCollectionBuilder, CreateFieldIndexCollectionBuilder, DeletePointsBuilder,
    Distance, FieldType, Filter, GetPointsBuilder, PointId, PointStruct, QueryPointsBuilder, Range,
    UpsertPointsBuilder, Value, VectorParamsBuilder, VectorsConfigBuilder,
};
use qdrant_client::{Payload, QdrantError};
use weirgate::ConfigError;

use super::{Entry, Index, PROPOSALS, Pending, Place};
use crate::BoxError;
use crate::digest::Digest;
use crate::embed::Workers;

const VERSION: i64 = 1;
const VECTOR: &str = "question";
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const PORTS: &str = "Qdrant speaks gRPC on port 6334, and 6333 is its REST port";

#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) url: Option<String>,
    pub(crate) api_key: Option<String>,
    pub(crate) collection: Option<String>,
}

struct Qdrant {
    client: qdrant_client::Qdrant,
    collection: String,
    workers: Arc<Workers>,
    /// Cleared by any failure, in case the collection has gone.
    is_set_up: AtomicBool,
    next_sweep: AtomicU64,
}

impl Settings {
    pub(crate) fn open(
        self,
        workers: &Arc<Workers>,
    ) -> Result<Option<Box<dyn Index>>, ConfigError> {
        let Some(url) = self.url else { return Ok(None) };
        // Whatever comes before an `@` may be a password.
        let invalid =
            |rule: &str| ConfigError::invalid("qdrant", url.rsplit('@').next().unwrap_or(""), rule);
        let uri = url.trim().parse::<http::Uri>().ok();
        let uri = uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.ok_or_else(|| invalid("a URL is like `http://127.0.0.1:6334`"))?;
        if uri.port_u16() == Some(6333) {
            return Err(invalid(PORTS));
        }
        let client = qdrant_client::Qdrant::from_url(url.trim()).api_key(self.api_key);
        Ok(Some(Box::new(Qdrant {
            client: client
                .skip_compatibility_check()
                .build()
                .map_err(|error| invalid(&error.to_string()))?,
            collection: self.collection.unwrap_or(format!("weirgate_cache_v{VERSION}")),
            workers: workers.clone(),
            is_set_up: AtomicBool::new(false),
            next_sweep: AtomicU64::new(0),
        })))
    }
}

impl Qdrant {
    /// Runs a request, after setting the collection up if need be.
    fn call<'a, T>(
        &'a self,
        request: impl Future<Output = Result<T, QdrantError>> + Send + 'a,
    ) -> Pending<'a, T> {
        Box::pin(async move {
            if !self.is_set_up.load(Relaxed) {
                self.set_up().await?;
            }
            let result = request.await;
            self.is_set_up.store(result.is_ok(), Relaxed);
            Ok(result.map_err(|error| format!("Qdrant failed: {error}"))?)
        })
    }

    /// Every step may be repeated, and may race with another process.
    async fn set_up(&self) -> Result<(), BoxError> {
        let exists = || self.client.collection_exists(&self.collection);
        if !exists().await.map_err(|error| format!("cannot reach Qdrant ({PORTS}): {error}"))? {
            let size = self.workers.dimensions().await? as u64;
            let mut vectors = VectorsConfigBuilder::default();
            vectors
                .add_named_vector_params(VECTOR, VectorParamsBuilder::new(size, Distance::Cosine));
            let create = CreateCollectionBuilder::new(&self.collection).vectors_config(vectors);
            if let Err(error) = self.client.create_collection(create).await
                && !exists().await?
            {
                return Err(error.into());
            }
        }
        for (field, kind) in [("group", FieldType::Keyword), ("expires", FieldType::Integer)] {
            let index = CreateFieldIndexCollectionBuilder::new(&self.collection, field, kind);
            self.client.create_field_index(index.wait(true)).await?;
        }
        Ok(())
    }

    async fn sweep_if_due(&self, now: Duration) -> Result<(), QdrantError> {
        let next = |due| (due <= now.as_secs()).then(|| (now + SWEEP_EVERY).as_secs());
        if self.next_sweep.fetch_update(Relaxed, Relaxed, next).is_ok() {
            let expired = Range { lte: Some(millis(now) as f64), ..Range::default() };
            let expired = Filter::must([Condition::range("expires", expired)]);
            self.client
                .delete_points(DeletePointsBuilder::new(&self.collection).points(expired))
                .await?;
        }
        Ok(())
    }
}

impl Index for Qdrant {
    fn prepare(&self) -> Pending<'_, ()> {
        self.call(async { Ok(()) })
    }

    fn get(&self, id: Digest, now: Duration) -> Pending<'_, Option<Arc<Entry>>> {
        self.call(async move {
            let get = GetPointsBuilder::new(&self.collection, [point_id(id)]).with_payload(true);
            let points = self.client.get_points(get).await?.result;
            Ok(points.iter().find_map(|point| entry(&point.payload, now)))
        })
    }

    fn may_hold(&self, _: &Digest) -> bool {
        true
    }

    fn nearest<'a>(
        &'a self,
        place: Place<'a>,
        threshold: f32,
        now: Duration,
    ) -> Pending<'a, Vec<Arc<Entry>>> {
        let fresh = Range { gt: Some(millis(now) as f64), ..Range::default() };
        let conditions =
            [Condition::matches("group", hex(&place.group)), Condition::range("expires", fresh)];
        let query = QueryPointsBuilder::new(&self.collection)
            .query(place.vector.to_vec())
            .using(VECTOR)
            .filter(Filter::must(conditions))
            .score_threshold(threshold)
            .limit(PROPOSALS as u64)
            .with_payload(true);
        self.call(async move {
            let points = self.client.query(query).await?.result;
            Ok(points.iter().filter_map(|point| entry(&point.payload, now)).collect())
        })
    }

    fn put<'a>(
        &'a self,
        id: Digest,
        entry: &'a Entry,
        place: Option<Place<'a>>,
        now: Duration,
    ) -> Pending<'a, ()> {
        let (mut payload, mut vectors) = (Payload::new(), HashMap::new());
        payload.insert("version", VERSION);
        payload.insert("text", &*entry.text);
        payload.insert("answer", BASE64_STANDARD.encode(&entry.answer));
        payload.insert("expires", millis(entry.expires));
        if let Some(Place { group, vector }) = place {
            payload.insert("group", hex(&group));
            vectors.insert(VECTOR.to_owned(), vector.to_vec());
        }
        let point = PointStruct::new(point_id(id), vectors, payload);
        self.call(async move {
            let upsert = UpsertPointsBuilder::new(&self.collection, [point]).wait(true);
            self.client.upsert_points(upsert).await?;
            self.sweep_if_due(now).await
        })
    }
}

/// What is expired, foreign or of another version is a miss.
fn entry(payload: &HashMap<String, Value>, now: Duration) -> Option<Arc<Entry>> {
    let expires = Duration::from_millis(payload.get("expires")?.as_integer()?.try_into().ok()?);
    if payload.get("version")?.as_integer()? != VERSION || expires <= now {
        return None;
    }
    let answer = BASE64_STANDARD.decode(payload.get("answer")?.as_str()?).ok()?.into();
    Some(Arc::new(Entry { text: payload.get("text")?.as_str()?.as_str().into(), answer, expires }))
}

/// A UUID, as Qdrant takes no other text for an id.
fn point_id(id: Digest) -> PointId {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&id[part])).join("-").into()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}
