//! A store whose replies wait until the test lets them go.

use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;
use weirgate::store::{BoxFuture, Call, Calls, Replies, Reply, Store};
use weirgate::{MemoryStore, StoreError};

#[derive(Clone, Default)]
pub(super) struct Distant {
    memory: MemoryStore,
    /// While this is `Some`, each reply waits for its sender here to be dropped.
    pub(super) delayed: Arc<Mutex<Option<Vec<oneshot::Sender<()>>>>>,
}

impl Store for Distant {
    fn name(&self) -> &'static str {
        "distant"
    }

    fn execute(&self, call: Call) -> BoxFuture<'_, Result<Reply, StoreError>> {
        self.memory.execute(call)
    }

    fn execute_all(&self, calls: Calls) -> BoxFuture<'_, Replies> {
        let (sender, released) = oneshot::channel();
        self.delayed
            .lock()
            .unwrap()
            .iter_mut()
            .zip([sender])
            .for_each(|(delayed, sender)| delayed.push(sender));
        Box::pin(async {
            let replies = self.memory.execute_all(calls).await;
            let _ = released.await;
            replies
        })
    }

    fn id(&self) -> Option<usize> {
        Some(Arc::as_ptr(&self.delayed).addr())
    }
}
