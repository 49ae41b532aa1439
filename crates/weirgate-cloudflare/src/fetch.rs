//! The wrapper for a `fetch` handler.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use weirgate::gate::{Admission, Answer, Framework, Gate, Options};
use weirgate::{Enforcer, FieldMap, Refusal};
use worker::{Headers, Request, Response};

/// Limits each `CF-Connecting-IP`, unless its [`Options`] say otherwise. Clones share one budget.
#[derive(Clone, Debug)]
pub struct RateLimit(Gate<Workers>);

impl RateLimit {
    /// Takes an [`Enforcer`], or a [`Quota`](weirgate::Quota) to count in this isolate alone.
    #[track_caller]
    pub fn new(enforcer: impl Into<Enforcer>) -> Self {
        Self(Gate::new(enforcer.into()))
    }

    /// Refuses the request, or runs `handler` and adds the quota to its response. The handler gets
    /// [`Limits`] unless they are hidden, and a request is in flight until it returns.
    pub async fn run<E: Into<Halt>>(
        &self,
        request: Request,
        handler: impl AsyncFnOnce(Request, Option<Limits>) -> Result<Response, E>,
    ) -> worker::Result<Response> {
        let (method, path) = (request.inner().method(), request.path());
        let head = Rc::new(Head { method, path, headers: request.headers().entries().collect() });
        let mut pass = match self.0.admit(&head).await {
            Ok(pass) => pass,
            Err(refusal) => return refuse(refusal),
        };
        let limits = pass.admission(|| None).map(|admission| Limits { admission, head });
        let (response, is_refusal) = match handler(request, limits).await.map_err(E::into) {
            Ok(response) => (response, false),
            Err(Halt::Refused(refusal)) => (refuse(refusal)?, true),
            Err(Halt::Failed(error)) => return Err(error),
        };
        pass.settle(response.status_code(), is_refusal).await;
        // An upgrade's headers cannot be changed.
        if response.status_code() == 101 {
            return Ok(response);
        }
        let mut fields = Fields(response.headers().entries().collect());
        pass.write_headers(&mut fields);
        Ok(response.with_headers(fields.into_headers()?))
    }
}

impl Options for RateLimit {
    type Framework = Workers;

    fn gate_mut(&mut self) -> &mut Gate<Workers> {
        &mut self.0
    }
}

/// The error of a handler that can refuse a request itself.
#[derive(Debug)]
pub enum Halt {
    /// It becomes the response.
    Refused(Refusal),
    /// It is passed on.
    Failed(worker::Error),
}

impl From<worker::Error> for Halt {
    fn from(error: worker::Error) -> Self {
        Self::Failed(error)
    }
}

/// What the limiter has to tell the handler.
pub struct Limits {
    admission: Admission<Workers>,
    head: Rc<Head>,
}

impl Limits {
    /// Takes the result of `enforce` or `reserve`, and turns a denial into this limiter's refusal, for `?`.
    pub fn check<A: Answer>(&self, answer: A) -> Result<A::Allowed, Halt> {
        self.judge(Some(&self.head), answer).map_err(Halt::Refused)
    }
}

/// Leaves the request out, since its headers may hold credentials.
impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.admission.fmt(f)
    }
}

impl Deref for Limits {
    type Target = Admission<Workers>;

    fn deref(&self) -> &Admission<Workers> {
        &self.admission
    }
}

fn refuse(refusal: Refusal) -> worker::Result<Response> {
    let mut fields =
        Fields(refusal.added_headers().map(|(name, value)| (name.into(), value.into())).collect());
    refusal.write_headers(&mut fields);
    let response =
        Response::builder().with_status(refusal.status_code()).with_headers(fields.into_headers()?);
    Ok(response.fixed(refusal.into_body().into_bytes()))
}

/// A copy of a response's fields, since those of a fetched response are read-only.
struct Fields(Vec<(String, String)>);

impl Fields {
    fn into_headers(self) -> worker::Result<Headers> {
        let headers = Headers::new();
        self.0.iter().try_for_each(|(name, value)| headers.append(name, value)).map(|()| headers)
    }
}

impl FieldMap for Fields {
    fn get(&self, name: &'static str) -> Option<&[u8]> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_bytes())
    }

    fn set(&mut self, name: &'static str, value: Cow<'static, str>) {
        self.0.retain(|(own, _)| own != name);
        self.0.push((name.into(), value.into()));
    }
}

/// What closures get of a request, copied out of JavaScript.
#[non_exhaustive]
pub struct Head {
    /// The method.
    pub method: String,
    /// The path.
    pub path: String,
    /// The headers, with names in lower case.
    pub headers: Vec<(String, String)>,
}

/// Marks a gate as a Worker's.
#[derive(Debug)]
pub enum Workers {}

impl Framework for Workers {
    type Request<'r> = Head;
    type Status = u16;

    const NO_PEER_ADVICE: &'static str = "the request has no `CF-Connecting-IP`";

    /// Cloudflare overwrites this header, so a caller cannot choose it.
    fn peer(head: &Head) -> Option<IpAddr> {
        str::from_utf8(Self::header_lines(head, "cf-connecting-ip").next()?).ok()?.parse().ok()
    }

    fn header_lines<'a>(
        head: &'a Self::Request<'_>,
        name: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        head.headers.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_bytes())
    }

    fn method<'a>(head: &'a Self::Request<'_>) -> &'a str {
        &head.method
    }

    fn path<'a>(head: &'a Self::Request<'_>) -> &'a str {
        &head.path
    }
}
