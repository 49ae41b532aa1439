//! One connection to one server, made when it is needed and replaced when it is in doubt.
//!
//! The `redis` crate's own managers send a command again after a failure, which could charge twice.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use redis::aio::MultiplexedConnection;
use redis::sentinel::SentinelClient;
use redis::{AsyncConnectionConfig, Client, RedisResult};
use weirgate::{Clock, SystemClock};

/// After this long unused, a connection may have died unnoticed, so it must answer a ping first.
const IDLE: Duration = Duration::from_secs(2);
const PING: Duration = Duration::from_millis(150);
const CONNECTING: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) enum Source {
    Server(Arc<Client>),
    Sentinel(Arc<tokio::sync::Mutex<SentinelClient>>),
}

pub(crate) struct Link {
    pub(crate) source: Source,
    state: Mutex<State>,
    /// Held while connecting or pinging, so that one batch does it for all.
    repair: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// With when it last worked.
    connection: Option<(MultiplexedConnection, Duration)>,
    is_failing: bool,
}

impl Link {
    pub(crate) fn new(source: Source) -> Self {
        Self { source, state: Mutex::default(), repair: tokio::sync::Mutex::new(()) }
    }

    /// Whether the last thing tried did not work.
    pub(crate) fn is_failing(&self) -> bool {
        self.state().is_failing
    }

    /// The extra time for a first connection, or one that has been idle. An outage gets none.
    pub(crate) fn warm_up(&self) -> Duration {
        let state = self.state();
        if state.is_failing || state.fresh().is_some() { Duration::ZERO } else { CONNECTING }
    }

    /// Runs `exchange` on a live connection, which is given up unless it ends well.
    pub(crate) async fn with<T, F: Future<Output = RedisResult<T>>>(
        &self,
        exchange: impl FnOnce(MultiplexedConnection) -> F,
    ) -> RedisResult<T> {
        let attempt = Attempt(self);
        let value = exchange(self.connection().await?).await?;
        std::mem::forget(attempt);

        let mut state = self.state();
        state.is_failing = false;
        state.connection.iter_mut().for_each(|(_, used)| *used = SystemClock.now());
        Ok(value)
    }

    async fn connection(&self) -> RedisResult<MultiplexedConnection> {
        if let Some(connection) = self.open() {
            return Ok(connection);
        }
        let _repair = self.repair.lock().await;
        if let Some(connection) = self.open() {
            return Ok(connection);
        }
        let mut old = self.state().connection.take().map(|(connection, _)| connection);
        if let Some(connection) = &mut old
            && !matches!(
                tokio::time::timeout(PING, redis::cmd("PING").exec_async(connection)).await,
                Ok(Ok(()))
            )
        {
            old = None;
        }
        let connection = match old {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        self.state().connection = Some((connection.clone(), SystemClock.now()));
        Ok(connection)
    }

    /// The connection, if it worked lately and has not been closed since.
    fn open(&self) -> Option<MultiplexedConnection> {
        let (mut connection, used) = self.state().fresh()?.clone();
        // A closed one fails at once. On an open one, a command that nobody waits for is not sent.
        let is_busy = SystemClock.now().saturating_sub(used) < Duration::from_millis(1);
        let is_open = is_busy
            || redis::cmd("PING")
                .exec_async(&mut connection)
                .now_or_never()
                .is_none_or(|pong| pong.is_ok());
        is_open.then_some(connection)
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        // rustls panics unless a provider is chosen. One that the app has chosen stays.
        #[cfg(feature = "tls")]
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

        let info = match &self.source {
            Source::Server(client) => client.get_connection_info().clone(),
            Source::Sentinel(sentinel) => {
                sentinel.lock().await.async_get_client().await?.get_connection_info().clone()
            }
        };
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        // The batch has a time limit of its own.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        Client::open(info.set_tcp_settings(tcp))?
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn fresh(&self) -> Option<&(MultiplexedConnection, Duration)> {
        self.connection.as_ref().filter(|(_, used)| SystemClock.now().saturating_sub(*used) < IDLE)
    }
}

/// Marks the link as failing if it is dropped, as it is by an error or a time limit.
struct Attempt<'a>(&'a Link);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        *self.0.state() = State { connection: None, is_failing: true };
    }
}
