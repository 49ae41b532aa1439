//! A stand-in for Qdrant, on its own server stubs. It refuses what Qdrant's API reference does not allow.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ::qdrant_client::qdrant::collections_server::{Collections, CollectionsServer};
use ::qdrant_client::qdrant::points_server::{Points, PointsServer};
use ::qdrant_client::qdrant::*;
use tonic::{Request, Response, Status};
use weirgate::ManualClock;
use weirgate_semantic::CacheBuilder;
use weirgate_tests::{eventually, free_address, until_listening};

use crate::support::{Fake, ask};

/// Points a builder at a collection of its own.
pub(crate) async fn on_qdrant() -> impl Fn(CacheBuilder) -> CacheBuilder {
    let url = match std::env::var("QDRANT_URL") {
        Ok(url) => url,
        Err(_) => StandIn::default().serve(free_address()).await,
    };
    let collection = format!("weirgate_test_{}", fastrand::u64(..));
    move |builder| builder.qdrant(&url).qdrant_collection(&collection)
}

#[derive(Clone, Default)]
struct StandIn(Arc<Mutex<HashMap<String, Collection>>>);

struct Collection {
    sizes: HashMap<String, VectorParams>,
    indexed: Vec<String>,
    points: HashMap<String, Point>,
}

struct Point {
    vectors: HashMap<String, Vec<f32>>,
    payload: HashMap<String, Value>,
}

impl StandIn {
    async fn serve(&self, address: SocketAddr) -> String {
        let server = tonic::transport::Server::builder()
            .add_service(CollectionsServer::new(self.clone()))
            .add_service(PointsServer::new(self.clone()));
        tokio::spawn(server.serve(address));
        until_listening(address).await;
        format!("http://{address}")
    }

    fn with<T>(
        &self,
        name: &str,
        work: impl FnOnce(&mut Collection) -> Option<T>,
    ) -> Result<T, Status> {
        let mut collections = self.0.lock().unwrap();
        let collection =
            collections.get_mut(name).ok_or(Status::not_found("no such collection"))?;
        work(collection).ok_or(Status::invalid_argument("the API does not allow this"))
    }

    fn exists(&self, request: CollectionExistsRequest) -> Result<CollectionExistsResponse, Status> {
        let exists = self.with(&request.collection_name, |_| Some(())).is_ok();
        Ok(CollectionExistsResponse {
            result: Some(CollectionExists { exists }),
            ..Default::default()
        })
    }

    fn add(&self, request: CreateCollection) -> Result<CollectionOperationResponse, Status> {
        let Some(vectors_config::Config::ParamsMap(sizes)) = request.vectors_config.unwrap().config
        else {
            return Err(Status::unimplemented("only named vectors"));
        };
        let mut collections = self.0.lock().unwrap();
        if collections.contains_key(&request.collection_name) {
            return Err(Status::already_exists("the collection exists"));
        }
        let collection =
            Collection { sizes: sizes.map, indexed: Vec::new(), points: HashMap::new() };
        collections.insert(request.collection_name, collection);
        Ok(Default::default())
    }

    fn index(
        &self,
        request: CreateFieldIndexCollection,
    ) -> Result<PointsOperationResponse, Status> {
        self.with(&request.collection_name, |collection| {
            collection.indexed.push(request.field_name);
            request.field_type.map(|_| Default::default())
        })
    }

    fn put(&self, request: UpsertPoints) -> Result<PointsOperationResponse, Status> {
        self.with(&request.collection_name, |collection| {
            for PointStruct { id, payload, vectors } in request.points {
                let vectors::VectorsOptions::Vectors(named) = vectors?.vectors_options? else {
                    return None;
                };
                let dense = |(name, vector): (String, Vector)| {
                    let vector::Vector::Dense(dense) = vector.vector? else { return None };
                    collection.fits(&name, &dense.data).then_some((name, dense.data))
                };
                let vectors = named.vectors.into_iter().map(dense).collect::<Option<_>>()?;
                collection.points.insert(uuid(id?)?, Point { vectors, payload });
            }
            Some(Default::default())
        })
    }

    fn fetch(&self, request: GetPoints) -> Result<GetResponse, Status> {
        self.with(&request.collection_name, |collection| {
            let ids = request.ids.into_iter().map(uuid).collect::<Option<Vec<_>>>()?;
            let points = ids.iter().filter_map(|id| collection.points.get(id));
            let retrieve = |point: &Point| RetrievedPoint {
                payload: point.payload.clone(),
                ..Default::default()
            };
            request.with_payload?;
            Some(GetResponse { result: points.map(retrieve).collect(), ..Default::default() })
        })
    }

    fn nearest(&self, request: QueryPoints) -> Result<QueryResponse, Status> {
        self.with(&request.collection_name, |collection| {
            let query::Variant::Nearest(input) = request.query?.variant? else { return None };
            let vector_input::Variant::Dense(own) = input.variant? else { return None };
            let name = request.using.filter(|name| collection.fits(name, &own.data))?;
            let filter = request.filter.filter(|filter| collection.can_filter(filter))?;
            let score = |point: &Point| {
                let score = point
                    .vectors
                    .get(&name)?
                    .iter()
                    .zip(&own.data)
                    .map(|(one, two)| one * two)
                    .sum();
                let scored =
                    ScoredPoint { score, payload: point.payload.clone(), ..Default::default() };
                (point.passes(&filter) && Some(score) >= request.score_threshold).then_some(scored)
            };
            let mut result: Vec<_> = collection.points.values().filter_map(score).collect();
            result.sort_by(|one, two| two.score.total_cmp(&one.score));
            result.truncate(request.limit.unwrap_or(10) as usize);
            request.with_payload.map(|_| QueryResponse { result, ..Default::default() })
        })
    }

    fn remove(&self, request: DeletePoints) -> Result<PointsOperationResponse, Status> {
        self.with(&request.collection_name, |collection| {
            let points_selector::PointsSelectorOneOf::Filter(filter) =
                request.points?.points_selector_one_of?
            else {
                return None;
            };
            collection.points.retain(|_, point| !point.passes(&filter));
            collection.can_filter(&filter).then(Default::default)
        })
    }

    fn each_point(&self, change: impl Fn(&mut Point)) -> usize {
        let mut collections = self.0.lock().unwrap();
        collections
            .values_mut()
            .flat_map(|collection| collection.points.values_mut())
            .map(change)
            .count()
    }
}

impl Collection {
    fn fits(&self, name: &str, vector: &[f32]) -> bool {
        let fits = |own: &VectorParams| {
            own.size == vector.len() as u64 && own.distance() == Distance::Cosine
        };
        self.sizes.get(name).is_some_and(fits)
    }

    /// In strict mode, Qdrant filters only by indexed fields.
    fn can_filter(&self, filter: &Filter) -> bool {
        fields(filter).all(|field| self.indexed.contains(&field.key))
    }
}

impl Point {
    fn passes(&self, filter: &Filter) -> bool {
        fields(filter).all(|field| {
            match (self.payload.get(&field.key), &field.r#match, field.range) {
                (Some(value), Some(wanted), _) => {
                    wanted.match_value == value.as_str().cloned().map(r#match::MatchValue::Keyword)
                }
                (Some(value), _, Some(Range { gt, lte, .. })) => {
                    value.as_integer().is_some_and(|value| {
                        gt.is_none_or(|gt| value as f64 > gt)
                            && lte.is_none_or(|lte| value as f64 <= lte)
                    })
                }
                _ => false,
            }
        })
    }
}

fn fields(filter: &Filter) -> impl Iterator<Item = &FieldCondition> {
    filter.must.iter().map(|condition| match &condition.condition_one_of {
        Some(condition::ConditionOneOf::Field(field)) => field,
        other => panic!("the stand-in does not know {other:?}"),
    })
}

fn uuid(id: PointId) -> Option<String> {
    let point_id::PointIdOptions::Uuid(id) = id.point_id_options? else { return None };
    let is_hex = id.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    (is_hex && id.split('-').map(str::len).eq([8, 4, 4, 4, 12])).then_some(id)
}

macro_rules! serve {
    ($service:ident { $($name:ident($request:ty) -> $response:ty = $method:ident;)* }
     $($unused:ident($unused_request:ty) -> $unused_response:ty;)*) => {
        #[tonic::async_trait]
        impl $service for StandIn {
            $(async fn $name(&self, request: Request<$request>) -> Result<Response<$response>, Status> {
                self.$method(request.into_inner()).map(Response::new)
            })*
            $(async fn $unused(&self, _: Request<$unused_request>) -> Result<Response<$unused_response>, Status> {
                Err(Status::unimplemented(stringify!($unused)))
            })*
        }
    };
}

serve! {
    Collections {
        create(CreateCollection) -> CollectionOperationResponse = add;
        collection_exists(CollectionExistsRequest) -> CollectionExistsResponse = exists;
    }
    get(GetCollectionInfoRequest) -> GetCollectionInfoResponse;
    list(ListCollectionsRequest) -> ListCollectionsResponse;
    update(UpdateCollection) -> CollectionOperationResponse;
    delete(DeleteCollection) -> CollectionOperationResponse;
    update_aliases(ChangeAliases) -> CollectionOperationResponse;
    list_collection_aliases(ListCollectionAliasesRequest) -> ListAliasesResponse;
    list_aliases(ListAliasesRequest) -> ListAliasesResponse;
    collection_cluster_info(CollectionClusterInfoRequest) -> CollectionClusterInfoResponse;
    update_collection_cluster_setup(UpdateCollectionClusterSetupRequest) -> UpdateCollectionClusterSetupResponse;
    create_shard_key(CreateShardKeyRequest) -> CreateShardKeyResponse;
    delete_shard_key(DeleteShardKeyRequest) -> DeleteShardKeyResponse;
    list_shard_keys(ListShardKeysRequest) -> ListShardKeysResponse;
}

serve! {
    Points {
        upsert(UpsertPoints) -> PointsOperationResponse = put;
        delete(DeletePoints) -> PointsOperationResponse = remove;
        get(GetPoints) -> GetResponse = fetch;
        create_field_index(CreateFieldIndexCollection) -> PointsOperationResponse = index;
        query(QueryPoints) -> QueryResponse = nearest;
    }
    update_vectors(UpdatePointVectors) -> PointsOperationResponse;
    delete_vectors(DeletePointVectors) -> PointsOperationResponse;
    set_payload(SetPayloadPoints) -> PointsOperationResponse;
    overwrite_payload(SetPayloadPoints) -> PointsOperationResponse;
    delete_payload(DeletePayloadPoints) -> PointsOperationResponse;
    clear_payload(ClearPayloadPoints) -> PointsOperationResponse;
    delete_field_index(DeleteFieldIndexCollection) -> PointsOperationResponse;
    create_vector_name(CreateVectorNameRequest) -> PointsOperationResponse;
    delete_vector_name(DeleteVectorNameRequest) -> PointsOperationResponse;
    search(SearchPoints) -> SearchResponse;
    search_batch(SearchBatchPoints) -> SearchBatchResponse;
    search_groups(SearchPointGroups) -> SearchGroupsResponse;
    scroll(ScrollPoints) -> ScrollResponse;
    recommend(RecommendPoints) -> RecommendResponse;
    recommend_batch(RecommendBatchPoints) -> RecommendBatchResponse;
    recommend_groups(RecommendPointGroups) -> RecommendGroupsResponse;
    discover(DiscoverPoints) -> DiscoverResponse;
    discover_batch(DiscoverBatchPoints) -> DiscoverBatchResponse;
    count(CountPoints) -> CountResponse;
    update_batch(UpdateBatchPoints) -> UpdateBatchResponse;
    query_batch(QueryBatchPoints) -> QueryBatchResponse;
    query_groups(QueryPointGroups) -> QueryGroupsResponse;
    facet(FacetCounts) -> FacetResponse;
    search_matrix_pairs(SearchMatrixPoints) -> SearchMatrixPairsResponse;
    search_matrix_offsets(SearchMatrixPoints) -> SearchMatrixOffsetsResponse;
}

#[tokio::test]
async fn expired_points_are_deleted() {
    let (qdrant, clock) = (StandIn::default(), ManualClock::new());
    let builder = Fake::bag_of_words().cache().qdrant(qdrant.serve(free_address()).await);
    let cache = builder.clock(clock.clone()).time_to_live(Duration::from_hours(1)).build().unwrap();
    for (text, points) in [("first", 1), ("second", 2), ("third", 2)] {
        ask(&cache, "", text).await;
        assert_eq!(qdrant.each_point(|_| ()), points);
        clock.advance(Duration::from_mins(40));
    }
}

#[tokio::test]
async fn points_of_a_newer_version_are_misses() {
    let qdrant = StandIn::default();
    let url = qdrant.serve(free_address()).await;
    let [one, two] = [(); 2].map(|()| Fake::bag_of_words().cache().qdrant(&url).build().unwrap());
    ask(&one, "", "hotels in mumbai").await;
    assert_eq!(
        qdrant.each_point(|point| drop(point.payload.insert("version".into(), 2.into()))),
        1
    );
    assert_eq!(ask(&two, "", "hotels in mumbai").await, None);
}

#[tokio::test]
async fn a_qdrant_that_is_down_or_emptied_is_a_miss_until_it_is_back() {
    let (qdrant, address) = (StandIn::default(), free_address());
    let cache = Fake::bag_of_words().cache().qdrant(format!("http://{address}")).build().unwrap();
    assert!(cache.ready().await.unwrap_err().to_string().contains("6334"));
    assert_eq!(ask(&cache, "", "hotels in mumbai").await, None);
    assert!(ask(&cache, "", "hotels in mumbai").await.is_some());

    qdrant.serve(address).await;
    for _ in 0..2 {
        let hits = async || {
            let scope = fastrand::u64(..).to_string();
            ask(&cache, &scope, "hotels in mumbai").await;
            ask(&cache, &scope, "mumbai hotels").await.is_some()
        };
        eventually("it hits", hits).await;
        qdrant.0.lock().unwrap().clear();
    }
}
