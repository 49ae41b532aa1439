//! A job queue that calls a third party, who allows 5 calls in any second.

use std::error::Error;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use weirgate::{Enforcer, Quota, Strategy};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // The log never passes its limit in any span. The longer period allows for calls that arrive late.
    let quota = Quota::new(5, Duration::from_millis(1_500)).strategy(Strategy::SlidingLog);
    // With a shared store, all the workers of a fleet would wait in this one line.
    let partner = Enforcer::builder("partner").quota(quota).build()?;

    let (start, mut jobs) = (Instant::now(), JoinSet::new());
    for job in 1..=17 {
        let partner = partner.clone();
        jobs.spawn(async move {
            let verdict = partner.acquire("mail", 1, Duration::from_secs(4)).await;
            if verdict.allowed() {
                println!("{:>5} ms: job {job} sent", start.elapsed().as_millis());
            } else {
                println!("job {job} put back, as the line is too long");
            }
        });
    }
    jobs.join_all().await;
    Ok(())
}
