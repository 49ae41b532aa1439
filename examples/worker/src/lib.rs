//! Five requests a minute for each address: `/` on a Durable Object, `/kv` on KV, and `/binding` on the
//! rate-limit binding. `wrangler.toml` declares all three.
#![allow(missing_docs, unsafe_code, reason = "both come from the bindings that `event` generates")]

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use weirgate_cloudflare::{
    BindingStore, DurableStore, Enforcer, EnforcerBuilder, KvStore, Quota, RateLimit, Strategy,
};
use worker::{Context, Env, Request, Response, event};

struct Limits {
    durable: RateLimit,
    kv: RateLimit,
    binding: RateLimit,
}

fn limits(env: &Env) -> Result<Limits, Box<dyn Error>> {
    let (quota, secret) = (Quota::per_minute(5), env.secret("RATE_LIMIT_SECRET")?.to_string());
    let limit = |builder: EnforcerBuilder| builder.secret(&secret).build().map(RateLimit::new);
    let api = || Enforcer::builder("api");
    Ok(Limits {
        durable: limit(
            api().quota(quota).store(DurableStore::new(env.durable_object("OBJECTS")?)),
        )?,
        kv: limit(
            api()
                .quota(quota.strategy(Strategy::AlignedWindow))
                .store(KvStore::new(env.kv("COUNTS")?)),
        )?,
        binding: limit(
            BindingStore::new(env.rate_limiter("LIMITER")?, 5, Duration::from_secs(60))?
                .enforcer("api"),
        )?,
    })
}

#[event(fetch)]
async fn fetch(request: Request, env: Env, _: Context) -> worker::Result<Response> {
    // Built once for each isolate, which keeps what it has counted between requests.
    static LIMITS: OnceLock<Result<Limits, String>> = OnceLock::new();
    let limits = LIMITS
        .get_or_init(|| limits(&env).map_err(|error| error.to_string()))
        .as_ref()
        .map_err(String::clone)?;

    let limit = match request.path().as_str() {
        "/kv" => &limits.kv,
        "/binding" => &limits.binding,
        _ => &limits.durable,
    };
    limit.run(request, async |_, _| Response::ok("Hello, world!\n")).await
}
