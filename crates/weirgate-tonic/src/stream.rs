//! Charges for each message of a stream.

use std::pin::Pin;

use futures_util::{Stream, StreamExt, stream};
use tonic::Status;
use weirgate::{Enforcer, Key, Refusal};

/// Charges `key` for each message of a stream, incoming or outgoing. At the first message that does not
/// fit, the stream ends with the refusal's status.
///
/// ```
/// use futures_util::TryStreamExt;
/// use tonic::{Request, Status, Streaming};
/// use weirgate_tonic::{Enforcer, limits, per_message};
///
/// async fn upload(request: Request<Streaming<String>>, bytes: &Enforcer) -> Result<Vec<String>, Status> {
///     let caller = limits(&request)?.client_key();
///     per_message(request.into_inner(), bytes, caller, |line| line.len() as u64 + 1).try_collect().await
/// }
/// ```
pub fn per_message<'k, T: Send + 'static>(
    messages: impl Stream<Item = Result<T, Status>> + Send + 'static,
    enforcer: &Enforcer,
    key: impl Into<Key<'k>>,
    cost: impl Fn(&T) -> u64 + Send + 'static,
) -> Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>> {
    let priced = messages.map(move |message| (message.as_ref().map_or(0, &cost), message)).boxed();
    let open = Some((priced, enforcer.clone(), key.into().into_owned()));
    let charged = stream::unfold(open, |open| async {
        let (mut priced, enforcer, key) = open?;
        let (cost, message) = priced.next().await?;
        let verdict = enforcer.enforce(&key, cost).await;
        Some(match verdict.allowed() {
            true => (message, Some((priced, enforcer, key))),
            false => (Err(crate::status(&Refusal::new(&verdict))), None),
        })
    });
    charged.fuse().boxed()
}
