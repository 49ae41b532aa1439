//! However a path is respelt, one of its readings still finds the route that its plain form does.

#![no_main]

use weirgate::gate::Routes;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let path = lines.next().unwrap_or_default();
    let mut routes = Routes::default();
    for pattern in lines {
        // A pattern that is refused must leave the others working.
        let _ = routes.insert("route", pattern, pattern);
    }
    let readings = |path: &str| Vec::from_iter(routes.readings("GET", path));

    for pattern in readings(path).into_iter().flatten() {
        let mut alone = Routes::default();
        alone.insert("route", pattern, ()).unwrap();
        assert!(alone.readings("HEAD", path).any(|found| found.is_some()));
    }

    let segments: Vec<_> =
        path.split(['/', '%']).filter(|segment| !matches!(*segment, "" | "." | "..")).collect();
    let plain = format!("/{}", segments.join("/"));
    let Some(route) = readings(&plain).pop() else { return };
    let encoded: String = plain[1..].bytes().map(|byte| format!("%{byte:02x}")).collect();
    for respelt in [
        format!("{plain}/"),
        format!("/{encoded}"),
        format!("/x/%2e%2E{plain}"),
        plain.replace('/', "//"),
        plain.replace('/', "/./"),
    ] {
        assert!(readings(&respelt).contains(&route), "{respelt}");
    }
});
