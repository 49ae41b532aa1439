//! What a newcomer does first: runs the README's app, and installs the command line.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use crate::Result;
use crate::shell::{aside, cargo_aside, command, root, run};

const ADDRESS: &str = "127.0.0.1:3000";
const MANIFEST: &str = r#"[package]
name = "newcomer"
edition = "2024"

[dependencies]
axum = "0.8"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
"#;

/// `dependency` ends the app's manifest, and says where `weirgate-axum` comes from.
pub(crate) fn run_app(folder: &Path, dependency: &str) -> Result {
    let readme = fs::read_to_string(root().join("README.md"))?;
    let source = readme
        .split("```")
        .filter_map(|block| block.strip_prefix("rust")?.split_once('\n'))
        .find_map(|(_, code)| code.contains(ADDRESS).then_some(code))
        .ok_or(format!("README.md has no app that listens on {ADDRESS}"))?;
    let free = TcpListener::bind("127.0.0.1:0")?.local_addr()?;

    let app = folder.join("app");
    fs::create_dir_all(app.join("src"))?;
    fs::write(app.join("Cargo.toml"), format!("{MANIFEST}{dependency}"))?;
    fs::write(app.join("src/main.rs"), source.replace(ADDRESS, &free.to_string()))?;
    run(cargo_aside("build").current_dir(&app))?;

    let mut server = command(aside().join("debug/newcomer"), "").current_dir(&app).spawn()?;
    let result = call_until_refused(free);
    server.kill()?;
    server.wait()?;
    result
}

/// `source` tells `cargo install`, run in `folder`, where the command line comes from.
pub(crate) fn install_command(folder: &Path, source: &[&str]) -> Result {
    run(cargo_aside("install --debug --root").arg(folder).args(source).current_dir(folder))?;
    run(&mut command(folder.join("bin/weirgate"), "check examples/full/weirgate.toml"))
}

fn call_until_refused(address: SocketAddr) -> Result {
    for _ in (0..100).take_while(|_| TcpStream::connect(address).is_err()) {
        thread::sleep(Duration::from_millis(100));
    }
    for allowed in 0..1_000 {
        match status(address)?.as_str() {
            "200" => {}
            "429" if allowed > 0 => {
                eprintln!("the app allowed {allowed} requests, and then answered 429");
                return Ok(());
            }
            other => return Err(format!("after {allowed} requests, the app gave {other:?}").into()),
        }
    }
    Err("the app refused nothing".into())
}

fn status(address: SocketAddr) -> Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(line.split(' ').nth(1).unwrap_or_default().into())
}
