//! Real database servers.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use weirgate_sql::SqlStore;

use crate::{Process, eventually, free_address};

const NOBODY: u32 = 65_534;

/// A server with an empty database. Dropping it stops it.
#[derive(Debug)]
pub struct Database {
    /// Where it is.
    pub url: String,
    process: Process,
    command: Command,
    /// What stops it at once, with its children.
    signal: &'static str,
    _folder: TempDir,
}

impl Database {
    /// PostgreSQL, with `fsync` `"on"` or `"off"`.
    pub async fn postgres(fsync: &str) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_address().port());
        prepare(
            unprivileged("initdb", &folder)
                .args("--auth trust --no-sync --username postgres -D data".split(' ')),
        );
        let mut command = unprivileged("postgres", &folder);
        command.args(
            format!("-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync={fsync}")
                .split(' '),
        );
        Self::start(
            format!("postgres://postgres@127.0.0.1:{port}/postgres"),
            command,
            "QUIT",
            folder,
        )
        .await
    }

    /// MariaDB.
    pub async fn mariadb() -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_address().port());
        let data = ["--no-defaults".into(), format!("--datadir={}/data", folder.path().display())];
        prepare(
            unprivileged("mariadb-install-db", &folder)
                .args(&data)
                .arg("--auth-root-authentication-method=normal"),
        );
        let mut command = unprivileged("mariadbd", &folder);
        let options = format!(
            "--bind-address=127.0.0.1 --port={port} --socket=socket --innodb-flush-log-at-trx-commit=2"
        );
        command.args(data).args(options.split(' '));
        Self::start(format!("mysql://root@127.0.0.1:{port}/test"), command, "KILL", folder).await
    }

    /// Ends it with no warning.
    pub fn crash(&mut self) {
        self.process.stop(self.signal);
    }

    /// Starts it again after a crash.
    pub async fn restart(&mut self) {
        self.process = Process::start(&mut self.command);
        self.until_ready().await;
    }

    async fn start(
        url: String,
        mut command: Command,
        signal: &'static str,
        folder: TempDir,
    ) -> Self {
        let process = Process::start(command.stderr(Stdio::null()));
        let database = Self { url, process, command, signal, _folder: folder };
        database.until_ready().await;
        database
    }

    async fn until_ready(&self) {
        let answers = async || match SqlStore::connect(&self.url).await.unwrap().limited(1).await {
            Ok(_) => true,
            Err(error) => error.to_string().contains("is missing"),
        };
        eventually("the database answers", answers).await;
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.crash();
    }
}

/// Database servers refuse to run as root.
fn unprivileged(program: &str, folder: &TempDir) -> Command {
    let mut command = Command::new(program);
    if [0, NOBODY].contains(&folder.path().metadata().unwrap().uid()) {
        chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).env("LC_ALL", "C");
    command
}

fn prepare(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
