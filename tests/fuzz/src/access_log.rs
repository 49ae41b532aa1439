//! No line upsets the log parser, and no field that a caller chooses changes the address or the time.

#![no_main]

// The command line is a program, so its parser cannot be imported.
#[path = "../../../crates/weirgate-cli/src/log.rs"]
mod log;

use log::{Log, Parser};
use weirgate::gate::Framework;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = |parser: &mut Parser, line| {
        parser
            .parse(line)
            .map(|entry| (Log::peer(&entry), entry.time, Log::path(&entry).to_owned()))
    };
    // As nginx and Apache do, which write neither a bare quote nor a control character.
    let chosen = bytes.escape_ascii();
    let line = format!(
        r#"203.0.113.7 - {chosen} [01/Jan/1970:00:01:00 +0000] "GET /a?{chosen} HTTP/1.1" 200 5 "{chosen}""#
    );

    let mut parser = Parser::default();
    for line in bytes.split(|byte| *byte == b'\n') {
        assert_eq!(read(&mut parser, line), read(&mut Parser::default(), line));
    }
    let (client, time, path) = read(&mut parser, line.as_bytes()).unwrap();
    assert_eq!((client, time.as_secs(), &*path), (Some([203, 0, 113, 7].into()), 60, "/a"));
});
