//! Keeps a request in flight for as long as the connection that it upgrades, such as a WebSocket.
//!
//! hyper hands an upgraded connection straight to the handler, and has no way to wrap one. But it will upgrade
//! any connection that it serves. So the handler gets the upgrade of a make-believe one, which owns the
//! permits and relays to the real one.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use http::{Extensions, Response, StatusCode};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::upgrade::{OnUpgrade, Upgraded};
use weirgate::gate::Permits;

const HANDSHAKE: &[u8] = b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: relay\r\n\r\n";

pub(crate) fn keep_in_flight(extensions: &mut Extensions, permits: &Permits) {
    let Some(real) = extensions.get::<OnUpgrade>().cloned() else { return };
    let (handshake, ours) = (Arc::new(()), Cell::new(None));
    let relay = Relay {
        handshake: Arc::downgrade(&handshake),
        unread: HANDSHAKE,
        real: Err(real),
        waiting: Vec::new(),
        _permits: permits.clone(),
    };
    let accept = hyper::service::service_fn(|request| {
        ours.set(Some(hyper::upgrade::on(request)));
        let mut response = Response::new(String::new());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        ready(Ok::<_, Infallible>(response))
    });
    let served =
        hyper::server::conn::http1::Builder::new().serve_connection(relay, accept).with_upgrades();
    if let Poll::Ready(Ok(())) = pin!(served).poll(&mut Context::from_waker(Waker::noop()))
        && let Some(upgrade) = ours.take()
    {
        extensions.insert(upgrade);
    }
}

struct Relay {
    /// While this lives, the relay reads the handshake and discards the answer.
    handshake: std::sync::Weak<()>,
    unread: &'static [u8],
    /// The real connection, or the wait for it.
    real: Result<Upgraded, OnUpgrade>,
    /// A reader and a writer may both wait, and hyper wakes only the last.
    waiting: Vec<Waker>,
    _permits: Permits,
}

impl Relay {
    /// `None` during the handshake.
    fn poll_real(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Pin<&mut Upgraded>>>> {
        if let (Err(upgrade), 0) = (&mut self.real, self.handshake.strong_count()) {
            let Poll::Ready(result) = Pin::new(&mut *upgrade).poll(context) else {
                self.waiting.retain(|other| !other.will_wake(context.waker()));
                self.waiting.push(context.waker().clone());
                return Poll::Pending;
            };
            self.waiting.drain(..).for_each(Waker::wake);
            // A finished upgrade must not be polled again. This one fails every time.
            *upgrade = hyper::upgrade::on(http::Request::new(()));
            self.real = Ok(result.map_err(io::Error::other)?);
        }
        Poll::Ready(Ok(self.real.as_mut().ok().map(Pin::new)))
    }
}

impl Read for Relay {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(real) = ready!(self.poll_real(context))? {
            return real.poll_read(context, buffer);
        }
        let (now, later) = self.unread.split_at(self.unread.len().min(buffer.remaining()));
        buffer.put_slice(now);
        self.unread = later;
        if now.is_empty() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

impl Write for Relay {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_real(context))?
            .map_or(Poll::Ready(Ok(bytes.len())), |real| real.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_real(context))?
            .map_or(Poll::Ready(Ok(())), |real| real.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_real(context))?
            .map_or(Poll::Ready(Ok(())), |real| real.poll_shutdown(context))
    }
}
