//! Keys, and hiding them.

use std::net::IpAddr;
use std::sync::Arc;

use weirgate::{Key, Keyer, Quota, hash_key};

use crate::support::{Flaky, api, sync};

fn address(text: &str) -> Key<'static> {
    text.parse::<IpAddr>().unwrap().into()
}

#[test]
fn hashes_match_rfc_4231() {
    let counting: Vec<u8> = (1..=25).collect();
    let cases: [(&[u8], &[u8], &str); 5] = [
        (
            &[0x0b; 20],
            b"Hi There",
            "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7",
        ),
        (
            b"Jefe",
            b"what do ya want for nothing?",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
        (
            &[0xaa; 20],
            &[0xdd; 50],
            "773ea91e36800e46854db8ebd09181a72959098b3ef8c122d9635514ced565fe",
        ),
        (
            &counting,
            &[0xcd; 50],
            "82558a389a443c0ea4cc819899f2083a85f0faa3e578f8077a2e3ff46729665b",
        ),
        (
            &[0xaa; 131],
            b"Test Using Larger Than Block-Size Key - Hash Key First",
            "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54",
        ),
    ];
    for (secret, key, digest) in cases {
        assert_eq!(hash_key(key, secret).unwrap(), digest);
        assert_eq!(Keyer::new(secret).unwrap().hash(key), digest);
    }
    assert!(hash_key("key", "").is_err());
}

#[test]
fn kinds_of_key_never_share_a_budget() {
    let enforcer = sync(api(Quota::per_hour(1)));
    let keys = [
        "192.0.2.1".into(),
        Key::header("192.0.2.1"),
        address("192.0.2.1"),
        address("::c000:201"),
        0xc000_0201_u32.into(),
        (-0xc000_0201_i64).into(),
        0.into(),
        "".into(),
        Key::global(),
        Key::anonymous(),
        ("ab", "c").into(),
        ("a", "bc").into(),
    ];
    assert!(keys.iter().all(|key| enforcer.enforce(key, 1).allowed()));
    assert!(keys.iter().all(|key| !enforcer.enforce(key, 1).allowed()));
}

#[test]
fn one_caller_is_one_key_however_the_address_is_written() {
    for (one, other, same) in [
        ("::ffff:192.0.2.1", "192.0.2.1", true),
        ("::ffff:192.0.2.1", "::ffff:192.0.2.2", false),
        ("64:ff9b::192.0.2.1", "192.0.2.1", true),
        ("2002:c000:201:7::9", "192.0.2.1", true),
        ("2001:db8:0:ff::1", "2001:db8::2", true),
        ("2001:db8:0:100::1", "2001:db8::1", false),
        ("::1", "0.0.0.1", false),
    ] {
        assert_eq!(address(one) == address(other), same, "{one} and {other}");
    }
}

#[tokio::test]
async fn a_remote_store_gets_a_digest_unless_plain_keys_are_chosen() {
    let store = Arc::new(Flaky::default());
    let builder = || api(Quota::per_hour(1)).store(store.clone());
    let mut seen = Vec::new();
    for builder in [builder(), builder().secret("pepper"), builder().plain_keys()] {
        let enforcer = builder.build().unwrap();
        let verdict = enforcer.enforce("sk-secret", 1).await;
        let call = store.last.lock().unwrap().take().unwrap();
        let debugged = format!("{call:?} {enforcer:?} {verdict:?} {:?}", Key::from("sk-secret"));
        assert!(!debugged.contains("secret") && !debugged.contains("pepper"), "{debugged}");
        seen.push((call.key().to_hex(), call.key().plain().map(str::to_owned)));
    }
    assert_ne!(seen[0].0, seen[1].0);
    let plain: Vec<_> = seen.iter().map(|(_, plain)| plain.as_deref()).collect();
    assert_eq!(plain, [None, None, Some("text:sk-secret")]);
}

#[test]
fn a_revealed_key_is_typed_back_or_refused() {
    let v6 = "2001:db8:1:2:3::4".parse().unwrap();
    let keys = [
        address("192.0.2.1"),
        "a:b".into(),
        Key::header("k"),
        (-7).into(),
        7.into(),
        Key::global(),
        Key::anonymous(),
    ];
    for key in keys.into_iter().chain([48, 56, 64, 96, 128].map(|bits| Key::address(v6, bits))) {
        assert_eq!(Key::typed(&key.reveal()), Ok(Some(key.clone())), "{}", key.reveal());
    }
    for text in [
        &Key::from(("a", "b")).reveal(),
        "digest:00",
        "ip:here",
        "integer:1.5",
        "10.0.0.0/8",
        "2001:db8::/32",
    ] {
        assert!(Key::typed(text).is_err(), "{text}");
    }
    assert_eq!(Key::typed("alice"), Ok(None));
}
