//! Gets the programs that tests need: from `PATH`, else into `target/`, else from the system's packages.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use Source::{Conda, Pip, System};

use crate::{Result, run};

pub(crate) struct Program {
    name: &'static str,
    sources: &'static [Source],
}

enum Source {
    Conda(&'static str),
    Pip(&'static str),
    System { apt: &'static str, brew: &'static str },
}

const REDIS: Program = Program {
    name: "redis-server",
    sources: &[Conda("redis-server=7"), System { apt: "redis-server", brew: "redis" }],
};

pub(crate) const FOR_TESTS: &[Program] = &[
    REDIS,
    Program {
        name: "valkey-server",
        sources: &[Conda("valkey-server"), System { apt: "valkey-server", brew: "valkey" }],
    },
    Program {
        name: "nginx",
        sources: &[Conda("nginx"), System { apt: "nginx-light", brew: "nginx" }],
    },
    Program { name: "haproxy", sources: &[System { apt: "haproxy", brew: "haproxy" }] },
    Program {
        name: "grpcurl",
        sources: &[Conda("grpcurl"), System { apt: "grpcurl", brew: "grpcurl" }],
    },
    Program { name: "cargo-lambda", sources: &[Pip("cargo-lambda")] },
];

pub(crate) const FOR_BENCHMARKS: &[Program] = &[REDIS];

/// Returns a `PATH` that holds them all.
pub(crate) fn provide(programs: &[Program], home: &Path) -> Result<OsString> {
    let mut path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    path.push("/usr/sbin".into());
    for Program { name, sources } in programs {
        let prefix = home.join(name);
        path.extend([prefix.join("bin"), prefix.join("sbin")]);
        for source in sources.iter().take_while(|_| find(name, &path).is_none()) {
            eprintln!("{name} is missing: installing it");
            if let Err(error) = source.install(&prefix, &path) {
                eprintln!("{error}");
            }
        }
        let found = find(name, &path)
            .ok_or(format!("could not get {name}: install it, and put it on PATH"))?;
        eprintln!("using {}", found.display());
    }
    Ok(env::join_paths(path)?)
}

fn find(name: &str, path: &[PathBuf]) -> Option<PathBuf> {
    path.iter().map(|folder| folder.join(name)).find(|file| file.is_file())
}

impl Source {
    fn install(&self, prefix: &Path, path: &[PathBuf]) -> Result {
        match self {
            Conda(package) => run(Command::new("micromamba")
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--channel",
                    "conda-forge",
                    package,
                    "--prefix",
                ])
                .arg(prefix)),
            Pip(package) => {
                run(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
                run(Command::new(prefix.join("bin/pip")).args(["install", "--quiet", package]))
            }
            System { brew, .. } if find("brew", path).is_some() => {
                run(Command::new("brew").args(["install", brew]))
            }
            System { apt, .. } => {
                let is_root = Command::new("id").arg("-u").output()?.stdout == b"0\n";
                let script = format!(
                    "apt-get update -qq && apt-get install -qqy --no-install-recommends {apt}"
                );
                run(Command::new(if is_root { "env" } else { "sudo" }).args([
                    "DEBIAN_FRONTEND=noninteractive",
                    "sh",
                    "-c",
                    &script,
                ]))
            }
        }
    }
}
