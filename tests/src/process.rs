//! Programs that a test starts, and stops when it ends.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A loopback address that nothing listens on, below the ports that the system gives to clients.
pub fn free_address() -> SocketAddr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);

    let port = || 10_000 + (std::process::id() * 499 + TAKEN.fetch_add(1, Relaxed)) % 20_000;
    let mut addresses =
        std::iter::repeat_with(|| SocketAddr::from((Ipv4Addr::LOCALHOST, port() as u16)));
    addresses.find(|address| TcpListener::bind(address).is_ok()).unwrap()
}

/// Waits for something that another process or task is about to do.
pub async fn eventually(what: &str, mut is_done: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !is_done().await {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Waits for a server to start.
pub async fn until_listening(address: SocketAddr) {
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    eventually("the server listens", async || {
        tokio::net::TcpStream::connect(address).await.is_ok()
    })
    .await;
}

/// A running program. Dropping it kills it.
#[derive(Debug)]
pub struct Process(Child);

impl Process {
    /// Starts a program, with its output discarded.
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| {
            panic!("cannot run {command:?} (`cargo xtask test` fetches servers): {error}")
        }))
    }

    /// Starts a server, and waits until it listens at `address`.
    pub async fn serve(command: &mut Command, address: SocketAddr) -> Self {
        let mut process = Self::start(command);
        let is_up = async || {
            assert!(process.0.try_wait().unwrap().is_none(), "{command:?} has ended");
            tokio::net::TcpStream::connect(address).await.is_ok()
        };
        eventually("the server listens", is_up).await;
        process
    }

    /// Starts an example on a `PORT` of its own.
    pub async fn example(program: &str) -> (Self, SocketAddr) {
        let address = free_address();
        (
            Self::serve(Command::new(program).env("PORT", address.port().to_string()), address)
                .await,
            address,
        )
    }

    /// Kills it, and waits until it has gone.
    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// Asks it to end with a signal, and waits until it has.
    pub fn stop(&mut self, signal: &str) {
        if let Ok(None) = self.0.try_wait() {
            self.signal(signal);
            let _ = self.0.wait();
        }
    }

    /// Sends a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
