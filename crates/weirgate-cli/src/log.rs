//! Reads access logs in the common and combined formats.

use std::net::IpAddr;
use std::time::Duration;

use memchr::memchr;
use weirgate::gate::Framework;

/// One request of a log.
pub(crate) struct Entry<'a> {
    client: Option<IpAddr>,
    method: &'a str,
    path: &'a str,
    pub(crate) time: Duration,
}

/// Remembers the last time that it read, since most lines share it.
#[derive(Default)]
pub(crate) struct Parser {
    last: (Vec<u8>, Duration),
}

impl Parser {
    /// Reads `client identity user [time] "request" ...`.
    pub(crate) fn parse<'a>(&mut self, line: &'a [u8]) -> Result<Entry<'a>, &'static str> {
        let (client, rest) = cut(line, b' ').ok_or("it has no fields")?;
        // A caller chooses the user, and may put brackets there, but not an unescaped quote.
        let mut quotes = memchr::memchr_iter(b'"', rest);
        let opening =
            quotes.find(|at| rest[..*at].ends_with(b"] ")).ok_or("it has no time and request")?;
        let (before, request) = (&rest[..opening - 2], &rest[opening + 1..]);
        let time =
            self.time(&before[memchr::memrchr(b'[', before).ok_or("it has no time")? + 1..])?;

        let (method, rest) = cut(request, b' ')
            .filter(|(method, _)| method.iter().all(u8::is_ascii_uppercase))
            .ok_or("its request is not HTTP")?;
        let target = &rest[..memchr(b' ', rest).ok_or("its request is cut short")?];
        let text = |bytes| str::from_utf8(bytes).map_err(|_| "its request is not UTF-8");
        let client = match text(client)? {
            "unix:" => None,
            client => Some(client.parse().map_err(|_| "it does not start with an address")?),
        };
        Ok(Entry {
            client,
            method: text(method)?,
            path: path_of(text(target)?.trim_end_matches('"')),
            time,
        })
    }

    fn time(&mut self, text: &[u8]) -> Result<Duration, &'static str> {
        if text != self.last.0 || text.is_empty() {
            let time = jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text)
                .ok()
                .and_then(|time| time.as_duration().try_into().ok());
            self.last.1 = time.ok_or("its time is not like `10/Oct/2026:13:55:36 +0000`")?;
            text.clone_into(&mut self.last.0);
        }
        Ok(self.last.1)
    }
}

fn cut(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr(separator, bytes).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

/// The path of a request's target, which may be a whole URL.
pub(crate) fn path_of(target: &str) -> &str {
    let target = &target[..memchr(b'?', target.as_bytes()).unwrap_or(target.len())];
    match target.starts_with('/') {
        true => target,
        false => target
            .split_once("://")
            .map_or(target, |(_, rest)| rest.find('/').map_or("/", |at| &rest[at..])),
    }
}

/// Marks a gate as a log's.
pub(crate) enum Log {}

impl Framework for Log {
    type Request<'r> = Entry<'r>;
    type Status = u16;

    const NO_PEER_ADVICE: &'static str = "the log has requests from a Unix socket";

    fn peer(entry: &Entry<'_>) -> Option<IpAddr> {
        entry.client
    }

    fn header_lines<'a>(
        _: &'a Self::Request<'_>,
        _: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        std::iter::empty()
    }

    fn method<'a>(entry: &'a Self::Request<'_>) -> &'a str {
        entry.method
    }

    fn path<'a>(entry: &'a Self::Request<'_>) -> &'a str {
        entry.path
    }
}
