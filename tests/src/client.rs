//! An HTTP client that sends exactly what it is told, from the address that it is told.

use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpSocket;

/// A request, which goes on a connection of its own.
#[derive(Clone, Debug)]
pub struct Call {
    request: Request<Full<Bytes>>,
    source: Ipv4Addr,
}

/// A whole response, with any trailers among its fields.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The status.
    pub status: u16,
    /// The headers and trailers.
    pub fields: HeaderMap,
    /// The body.
    pub body: String,
}

/// A GET from 127.0.0.1.
pub fn get(path: &str) -> Call {
    Call { request: Request::get(path).body(Full::default()).unwrap(), source: Ipv4Addr::LOCALHOST }
}

/// A POST from 127.0.0.1.
pub fn post(path: &str, body: impl Into<Bytes>) -> Call {
    let mut call = get(path).method("POST");
    *call.request.body_mut() = Full::new(body.into());
    call
}

impl Call {
    /// Changes the method.
    pub fn method(mut self, method: &str) -> Self {
        *self.request.method_mut() = method.parse().unwrap();
        self
    }

    /// Adds a header line.
    pub fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.request
            .headers_mut()
            .append(http::HeaderName::try_from(name).unwrap(), value.as_ref().try_into().unwrap());
        self
    }

    /// Calls from 127.0.0.`host`.
    pub fn from(self, host: u8) -> Self {
        Self { source: Ipv4Addr::new(127, 0, 0, host), ..self }
    }

    /// Sends it over HTTP/1.1.
    pub async fn send(self, server: SocketAddr) -> Reply {
        let (mut sender, connection) = http1::handshake(self.connect(server).await).await.unwrap();
        tokio::spawn(connection);
        read(sender.send_request(self.with("host", "localhost").request).await.unwrap()).await
    }

    /// Sends it over HTTP/2.
    pub async fn send_h2(mut self, server: SocketAddr) -> Reply {
        let (mut sender, connection) =
            http2::handshake(TokioExecutor::new(), self.connect(server).await).await.unwrap();
        tokio::spawn(connection);
        *self.request.uri_mut() =
            format!("http://localhost{}", self.request.uri()).parse().unwrap();
        read(sender.send_request(self.request).await.unwrap()).await
    }

    async fn connect(&self, server: SocketAddr) -> TokioIo<tokio::net::TcpStream> {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((self.source, 0).into()).unwrap();
        TokioIo::new(
            socket.connect((server.ip().to_canonical(), server.port()).into()).await.unwrap(),
        )
    }
}

async fn read(response: http::Response<hyper::body::Incoming>) -> Reply {
    let (mut head, body) = response.into_parts();
    let body = body.collect().await.unwrap();
    head.headers.extend(body.trailers().cloned().unwrap_or_default());
    Reply {
        status: head.status.as_u16(),
        fields: head.headers,
        body: String::from_utf8_lossy(&body.to_bytes()).into(),
    }
}

impl Reply {
    /// A field's lines, joined, or nothing.
    pub fn field(&self, name: &str) -> String {
        self.fields
            .get_all(name)
            .iter()
            .map(|value| value.to_str().unwrap())
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// The status, then the limit, the remainder, the reset and `Retry-After`, as far as they were sent.
    pub fn summary(&self) -> String {
        let fields = ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset", "retry-after"];
        format!("{} {}", self.status, fields.map(|name| self.field(name)).join(" "))
            .trim_end()
            .into()
    }
}
