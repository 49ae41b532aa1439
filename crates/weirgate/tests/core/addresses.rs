//! Who is calling, behind proxies.

use weirgate::Proxies;

const PROXY: &str = "10.0.0.1";
const CLIENT: &str = "203.0.113.7";

#[track_caller]
fn check(proxies: &Proxies, peer: &str, cases: &[(&[&[u8]], &str)]) {
    for (lines, client) in cases {
        let found = proxies.client(peer.parse().ok(), lines.iter().copied());
        let lines: Vec<_> = lines.iter().map(|line| line.escape_ascii().to_string()).collect();
        assert_eq!(found, client.parse().ok(), "{lines:?}");
    }
}

#[test]
fn listed_proxies_are_walked_from_the_right() {
    let proxies = Proxies::networks(["10.0.0.0/8", "192.0.2.200"]).unwrap();
    let cases: &[(&[&[u8]], _)] = &[
        (&[b"192.0.2.9, 203.0.113.7"], CLIENT),
        (&[b"192.0.2.9, 203.0.113.7, 192.0.2.200,10.9.9.9"], CLIENT),
        (&[b"203.0.113.7:1111"], CLIENT),
        (&[b"203.0.113.7:2222"], CLIENT),
        (&[b"::ffff:203.0.113.7"], CLIENT),
        (&[b"[2001:db8::1]:443"], "2001:db8::1"),
        (&[b"fe80::1%eth0"], "fe80::1"),
        (&[b"192.0.2.9", b"203.0.113.7"], CLIENT),
        (&[b"203.0.113.7", b"10.0.0.2"], CLIENT),
        (&[b"\xff, 203.0.113.7"], CLIENT),
        (&[b"\", 203.0.113.7"], CLIENT),
        (&[b"203.0.113.7, junk"], PROXY),
        (&[b"203.0.113.7,"], PROXY),
        (&[b""], PROXY),
        (&[], PROXY),
        // What 6to4 embeds is the caller's choice, so it earns no trust.
        (&[b"192.0.2.9, 2002:a00:1::1"], "2002:a00:1::1"),
    ];
    check(&proxies, PROXY, cases);
    check(&proxies, "::ffff:10.0.0.1", cases);
    check(&proxies, "198.51.100.1", &[(cases[0].0, "198.51.100.1")]);
}

#[test]
fn a_hop_count_applies_only_from_near_peers() {
    let two = Proxies::hops(2).unwrap();
    let chain: &[&[u8]] = &[b"192.0.2.9, 203.0.113.7, 198.51.100.200"];
    for near in [PROXY, "127.0.0.1", "fd00::1", "a Unix socket"] {
        check(&two, near, &[(chain, CLIENT)]);
    }
    check(&two, "198.51.100.1", &[(chain, "198.51.100.1")]);
    check(&two.clone().and_peers(["198.51.100.0/24"]).unwrap(), "198.51.100.1", &[(chain, CLIENT)]);
    check(&two.and_any_peer(), "198.51.100.1", &[(chain, CLIENT)]);
}

#[test]
fn forwarded_is_read_as_rfc_7239_says() {
    let proxies = Proxies::hops(1).unwrap().header("Forwarded").unwrap();
    check(
        &proxies,
        PROXY,
        &[
            (&[b"for=192.0.2.9, proto=https;For=203.0.113.7;by=_x"], CLIENT),
            (&[b"for=\"[2001:db8::1]:4711\""], "2001:db8::1"),
            (&[b"for=\"203.0.113.7:_port\";host=\"a,b\\\";for=192.0.2.9\""], CLIENT),
            (&[b"for=\"192.0.2.9, for=203.0.113.7"], CLIENT),
            (&[b"for=192.0.2.9, for=unknown"], PROXY),
            (&[b"for=192.0.2.9, for=_hidden"], PROXY),
            (&[b"for=192.0.2.9, proto=https"], PROXY),
            (&[b"for=192.0.2.9;for=203.0.113.7"], PROXY),
        ],
    );
}

#[test]
fn platform_headers_are_read_in_their_own_syntax() {
    check(&Proxies::platform("CF-Connecting-IP").unwrap(), PROXY, &[(&[b"203.0.113.7"], CLIENT)]);
    check(
        &Proxies::platform("CloudFront-Viewer-Address").unwrap(),
        PROXY,
        &[(&[b"203.0.113.7:4711"], CLIENT), (&[b"2001:db8::1:4711"], "2001:db8::1")],
    );
}

#[test]
fn the_walk_is_bounded_whatever_the_header() {
    let proxies = Proxies::networks(["10.0.0.0/8"]).unwrap();
    let endless = std::iter::repeat(&b"10.0.0.2"[..]);
    assert_eq!(proxies.client(PROXY.parse().ok(), endless), "10.0.0.2".parse().ok());

    let huge = vec![b'1'; 10 << 20];
    let appended = [&huge[..], b",203.0.113.7"].concat();
    check(&proxies, PROXY, &[(&[&huge], PROXY), (&[&appended], CLIENT)]);
}

#[test]
fn nothing_that_a_caller_writes_spoils_what_the_proxy_appends() {
    let mut rng = fastrand::Rng::with_seed(7);
    let pieces: [&[u8]; 14] = [
        b"for=", b"\"", b"\\", b",", b";", b"[", b"]", b":", b"%", b" ", b"\xff", b"1.2.3.4",
        b"::", b"=",
    ];
    for (header, own) in [("x-forwarded-for", ", 203.0.113.7"), ("forwarded", ", for=203.0.113.7")]
    {
        let proxies = Proxies::hops(1).unwrap().header(header).unwrap();
        for _ in 0..5_000 {
            let junk: Vec<_> = (0..rng.u8(..12)).map(|_| pieces[rng.usize(..14)]).collect();
            let junk = junk.concat();
            assert!(proxies.client(PROXY.parse().ok(), [&*junk]).is_some());
            check(&proxies, PROXY, &[(&[&[&junk, own.as_bytes()].concat()], CLIENT)]);
        }
    }
}

#[test]
fn a_mapped_block_stands_for_its_ipv4_addresses() {
    check(
        &Proxies::networks(["::ffff:10.0.0.0/104"]).unwrap(),
        PROXY,
        &[(&[b"203.0.113.7"], CLIENT)],
    );
}
