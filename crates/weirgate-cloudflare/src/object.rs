//! The Durable Object itself.
#![allow(
    missing_docs,
    unsafe_code,
    reason = "both come from the bindings that `durable_object` generates"
)]

use std::time::Duration;

use serde_bytes::{ByteBuf, Bytes};
use weirgate::store::Call;
use worker::{
    Date, DurableObject, Env, Request, Response, Result, State, durable_object, wasm_bindgen,
};

use crate::durable::read;

const RECORD: &str = "record";

/// The class that [`DurableStore`](crate::DurableStore) talks to. It holds one caller's record, and deletes
/// it once it has expired.
#[durable_object]
pub struct RateLimitObject {
    state: State,
}

fn now() -> u64 {
    Date::now().as_millis() * 1_000
}

impl DurableObject for RateLimitObject {
    fn new(state: State, _: Env) -> Self {
        Self { state }
    }

    async fn fetch(&self, mut request: Request) -> Result<Response> {
        let (call, on_enforcer_clock): (Call, bool) = serde_json::from_str(&request.text().await?)?;
        // From here on only storage is awaited, so no other request gets in.
        let storage = self.state.storage();
        let before = storage.get::<ByteBuf>(RECORD).await?.map(ByteBuf::into_vec);
        let now = if on_enforcer_clock { call.now() } else { now() };

        if let Ok(record) = read(before.as_deref()) {
            let mut after = record.clone();
            after.apply(&call, now);
            if after != record && !call.operation().is_read_only() {
                storage.put(RECORD, Bytes::new(&after.to_bytes())).await?;
                if before.is_none() && !on_enforcer_clock {
                    self.wake_after(after.expires()).await?;
                }
            }
        }
        Response::from_json(&(now, before))
    }

    async fn alarm(&self) -> Result<Response> {
        let storage = self.state.storage();
        match read(storage.get::<ByteBuf>(RECORD).await?.map(ByteBuf::into_vec).as_deref()) {
            Ok(record) if record.expires() <= now() => storage.delete_all().await?,
            Ok(record) => self.wake_after(record.expires()).await?,
            // A newer version's record is its own to remove.
            Err(_) => {}
        }
        Response::empty()
    }
}

impl RateLimitObject {
    /// An alarm costs a write, so a busy caller gets at most one a minute.
    async fn wake_after(&self, time: u64) -> Result<()> {
        let wait = Duration::from_micros(time.saturating_sub(now()));
        self.state.storage().set_alarm(wait + Duration::from_secs(60)).await
    }
}
