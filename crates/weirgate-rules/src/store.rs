//! Opens the store that the rules name.

use std::sync::Arc;

use weirgate::store::Store;
use weirgate::{ConfigError, EnforcerBuilder, MemoryStore};

/// Kept from one version of the rules to the next, and its counts with it.
#[derive(Clone, Default)]
pub(crate) struct Opened {
    url: String,
    memory: MemoryStore,
    remote: Option<Arc<dyn Store>>,
}

pub(crate) fn is_memory(url: &str) -> bool {
    matches!(url.split(':').next(), Some("" | "memory"))
}

impl Opened {
    pub(crate) async fn move_to(self, url: String) -> Result<Self, ConfigError> {
        let remote: Option<Arc<dyn Store>> = match url.split(':').next() {
            _ if url == self.url => self.remote,
            _ if is_memory(&url) => None,
            #[cfg(feature = "redis")]
            Some("redis" | "rediss") => Some(Arc::new(weirgate_redis::RedisStore::new(&*url)?)),
            #[cfg(feature = "sql")]
            Some("sqlite" | "postgres" | "postgresql" | "mysql" | "mariadb") => {
                Some(Arc::new(weirgate_sql::SqlStore::connect(&url).await?))
            }
            _ => {
                let rule = "write `memory`, or a Redis or SQL URL with the `redis` or `sql` feature of weirgate-rules";
                return Err(ConfigError::invalid("store", "(hidden)", rule));
            }
        };
        Ok(Self { url, remote, memory: self.memory })
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.remote.is_some()
    }

    pub(crate) fn give_to(&self, builder: EnforcerBuilder) -> EnforcerBuilder {
        let builder = builder.fallback(self.memory.clone());
        match &self.remote {
            Some(remote) => builder.store(remote.clone()),
            None => builder.store(self.memory.clone()),
        }
    }
}
