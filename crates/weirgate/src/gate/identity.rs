//! Works out who is calling.

use std::net::IpAddr;
use std::sync::Arc;

use super::Framework;
use super::charge::Who;
use super::lookup::Directory;
use super::mistakes::{Mistake, Mistakes};
use crate::enforcer::{Enforcer, Plan};
use crate::error::ConfigError;
use crate::ip::{Proxies, Route, X_FORWARDED_FOR, is_private};
use crate::key::{DEFAULT_IPV6_PREFIX, Key};
use crate::quota::Quota;

pub(super) type KeyReader<F> =
    Arc<dyn for<'a> Fn(&'a <F as Framework>::Request<'_>) -> Option<Key<'a>> + Send + Sync>;

pub(super) struct Identity<F: Framework> {
    /// Overrides `source` when set.
    pub(super) reader: Option<KeyReader<F>>,
    pub(super) source: Source,
    pub(super) proxies: Option<Proxies>,
    pub(super) ipv6_prefix: u8,
    mistakes: Arc<Mistakes>,
}

#[derive(Clone)]
pub(super) enum Source {
    Address,
    Global,
    VerifiedHeader(Box<str>),
    /// With the limit for the address, if it differs from the key's.
    Header(Box<str>, Option<AddressLimit>),
    Lookup(Arc<Directory>),
}

/// What all the keys from one address may spend together.
#[derive(Clone)]
pub(super) struct AddressLimit {
    pub(super) quota: Quota,
    pub(super) enforcer: Enforcer,
}

impl AddressLimit {
    pub(super) fn new(enforcer: &Enforcer, quota: Quota) -> Result<Self, ConfigError> {
        Ok(Self {
            quota,
            enforcer: enforcer.with_lasting_quota(Plan::new().limit("address", quota))?,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Client {
    pub(super) address: Option<IpAddr>,
    /// Whether a caller could have made the address come out as a proxy's.
    doubtful: bool,
}

impl Client {
    /// The address, if it is sure enough to earn an exemption.
    #[inline(always)]
    pub(super) fn vouched(self) -> Option<IpAddr> {
        self.address.filter(|_| !self.doubtful)
    }
}

impl<F: Framework> Identity<F> {
    pub(super) fn new() -> Self {
        Self {
            reader: None,
            source: Source::Address,
            proxies: None,
            ipv6_prefix: DEFAULT_IPV6_PREFIX,
            mistakes: Arc::default(),
        }
    }

    pub(super) fn lookup(&self) -> Option<&Directory> {
        if let Source::Lookup(directory) = &self.source { Some(directory) } else { None }
    }

    #[inline(always)]
    pub(super) fn client(&self, request: &F::Request<'_>) -> Client {
        let peer = F::peer(request).map(|peer| peer.to_canonical());
        match &self.proxies {
            None => Client { address: peer, doubtful: false },
            Some(proxies) => self.trace(request, proxies, peer),
        }
    }

    fn trace(&self, request: &F::Request<'_>, proxies: &Proxies, peer: Option<IpAddr>) -> Client {
        let (address, route) = proxies.trace(peer, F::header_lines(request, proxies.header_name()));
        match route {
            Route::Direct => self.watch_for(request, Mistake::UntrustedPeer, proxies.header_name()),
            Route::Silent => self.watch_for(request, Mistake::OtherHeader, X_FORWARDED_FOR),
            Route::Forwarded | Route::CutShort => {}
        }
        Client {
            address,
            doubtful: route == Route::CutShort || (route == Route::Silent && F::DROPS_HEADERS),
        }
    }

    #[inline(always)]
    pub(super) fn who<'a>(
        &'a self,
        request: &'a F::Request<'_>,
        client: Option<IpAddr>,
    ) -> Who<'a> {
        let address = || self.address_key(request, client);
        if let Some(key) = self.reader.as_ref().and_then(|read| read(request)) {
            return Who::Key(key);
        }
        match &self.source {
            Source::Address => Who::Key(address()),
            Source::Global => Who::Key(Key::global()),
            Source::VerifiedHeader(name) => match credential::<F>(request, name) {
                Some(value) if F::header_lines(request, name).nth(1).is_none() => {
                    Who::Key(Key::header(value))
                }
                // What was verified may be another line.
                Some(value) => Who::Claimed { key: Key::header(value), address: address() },
                None => Who::Key(address()),
            },
            Source::Header(name, _) => match credential::<F>(request, name) {
                Some(value) => Who::Claimed { key: Key::header(value), address: address() },
                None => Who::Key(address()),
            },
            Source::Lookup(directory) => {
                match credential::<F>(request, &directory.header).and_then(Directory::accept) {
                    Some(credential) => Who::Unchecked { credential, address: address() },
                    None => Who::Key(address()),
                }
            }
        }
    }

    #[inline(always)]
    fn address_key(&self, request: &F::Request<'_>, client: Option<IpAddr>) -> Key<'static> {
        let Some(address) = client else {
            self.mistakes.report(Mistake::NoPeer, F::NO_PEER_ADVICE);
            return Key::anonymous();
        };
        if self.proxies.is_none() && is_private(address) {
            self.watch_for(request, Mistake::UnconfiguredProxy, X_FORWARDED_FOR);
            self.watch_for(request, Mistake::UnconfiguredProxy, "forwarded");
        }
        Key::address(address, self.ipv6_prefix)
    }

    /// Whether the peer looks like a proxy that nobody has vouched for, whose exemption all would share.
    pub(super) fn is_unknown_proxy(&self, request: &F::Request<'_>) -> bool {
        let is_sent = |header| F::header_lines(request, header).next().is_some();
        self.proxies.is_none() && (is_sent(X_FORWARDED_FOR) || is_sent("forwarded"))
    }

    #[inline(never)]
    fn watch_for(&self, request: &F::Request<'_>, mistake: Mistake, header: &str) {
        if self.mistakes.should_look_for(mistake)
            && F::header_lines(request, header).next().is_some()
        {
            self.mistakes.report(mistake, header);
        }
    }
}

/// The header's first value, which is the one that frameworks hand to apps.
fn credential<'a, F: Framework>(request: &'a F::Request<'_>, name: &'a str) -> Option<&'a [u8]> {
    let mut value = F::header_lines(request, name).next()?.trim_ascii();
    // Each spelling of `Bearer ` would otherwise be a fresh budget.
    if name == "authorization"
        && let Some(space) = value.iter().position(u8::is_ascii_whitespace)
    {
        value = value[space..].trim_ascii();
    }
    (!value.is_empty()).then_some(value)
}

impl<F: Framework> Clone for Identity<F> {
    fn clone(&self) -> Self {
        Self {
            reader: self.reader.clone(),
            source: self.source.clone(),
            proxies: self.proxies.clone(),
            ipv6_prefix: self.ipv6_prefix,
            mistakes: self.mistakes.clone(),
        }
    }
}
