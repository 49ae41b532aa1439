//! The suite on the memory store, and proof that it can fail.

use std::sync::Arc;

use weirgate::store::{BoxFuture, Call, Reply, Store};
use weirgate::{MemoryStore, StoreError};
use weirgate_testkit::check;

#[tokio::test]
async fn the_memory_store_passes() {
    assert_eq!(check(MemoryStore::new()).await.skipped, [""; 0]);
}

#[tokio::test]
async fn the_memory_store_passes_through_the_store_trait() {
    assert_eq!(check(Arc::new(MemoryStore::new())).await.skipped, [""; 0]);
}

#[tokio::test]
#[should_panic = "a_limit_of_one_passes_one"]
async fn a_store_that_forgets_fails() {
    struct Forgetful;

    impl Store for Forgetful {
        fn name(&self) -> &'static str {
            "forgetful"
        }

        fn supports(&self, ability: weirgate::store::Ability) -> bool {
            matches!(ability, weirgate::store::Ability::Strategy(_))
        }

        fn execute(&self, call: Call) -> BoxFuture<'_, Result<Reply, StoreError>> {
            Box::pin(async { MemoryStore::new().execute(call).await })
        }
    }
    check(Forgetful).await;
}
