//! Whatever a caller writes in a forwarding header, the client is the address that the proxy appended.

#![no_main]

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use arbitrary::Arbitrary;
use weirgate::Proxies;

const PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 1));

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    client: IpAddr,
    port: u16,
    /// What the caller sent.
    sent: &'a [u8],
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let Input { client, port, sent } = input;
    let socket = SocketAddr::new(client, port);
    let entries = [
        ("x-forwarded-for", client.to_string()),
        ("x-forwarded-for", socket.to_string()),
        ("forwarded", format!("for=\"{socket}\";proto=https")),
        ("cloudfront-viewer-address", format!("{client}:{port}")),
    ];
    for (header, entry) in entries {
        let joined = [sent, b", ", entry.as_bytes()].concat();
        for proxies in [Proxies::hops(1), Proxies::networks([PROXY.to_string()])] {
            let proxies = proxies.unwrap().header(header).unwrap();
            if client.to_canonical() != PROXY {
                let client = Some(client.to_canonical());
                assert_eq!(proxies.client(Some(PROXY), [&*joined]), client);
                assert_eq!(proxies.client(Some(PROXY), [sent, entry.as_bytes()]), client);
            }
            assert_eq!(proxies.client(Some(STRANGER), [sent]), Some(STRANGER));
        }

        // With too many hops the caller's own bytes are read, and must still give one plain address.
        let credulous = Proxies::hops(32).unwrap().header(header).unwrap();
        let found = credulous.client(Some(PROXY), [sent]).unwrap();
        assert_eq!(found, found.to_canonical());
    }
});
