//! Rehearses a release: packages the crates, and has a newcomer use them. Nothing is published.

use std::path::Path;
use std::{env, fs, process};

use crate::shell::{aside, cargo_aside, command, root, run};
use crate::{Result, crates, newcomer};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn rehearse() -> Result {
    // Outside the checkout, so that none of its files or settings can fill a gap.
    let folder = env::temp_dir().join(format!("weirgate-package-{}", process::id()));
    fs::create_dir(&folder)?;
    // A failure leaves the folder, to be looked at.
    from_packages(&folder.join("packages"))?;
    from_git(&folder.join("git"))?;
    Ok(fs::remove_dir_all(folder)?)
}

fn from_packages(folder: &Path) -> Result {
    let unpacked = folder.join("crates");
    let patches = unpack(&unpacked)?;
    let workspace = format!("[workspace]\nresolver = \"3\"\nmembers = [\"weirgate*\"]\n{patches}");
    fs::write(unpacked.join("Cargo.toml"), workspace)?;
    run(cargo_aside("check --workspace --all-features").current_dir(&unpacked))?;

    newcomer::run_app(folder, &format!("weirgate-axum = \"{VERSION}\"\n{patches}"))?;
    newcomer::install_command(folder, &["--path", &format!("crates/weirgate-cli-{VERSION}")])
}

fn from_git(folder: &Path) -> Result {
    let url = format!("file://{}", root().display());
    newcomer::run_app(folder, &format!("weirgate-axum = {{ git = {url:?} }}"))?;
    newcomer::install_command(folder, &["--git", &url, "weirgate-cli"])
}

/// Unpacks every package into `folder`, and returns the table that puts them in the registry's place.
fn unpack(folder: &Path) -> Result<String> {
    let names = crates::published()?;
    // Cargo would verify each crate apart, with default features. One build of all is quicker, and covers more.
    run(cargo_aside("package --locked --no-verify")
        .args(names.iter().flat_map(|name| ["--package", name])))?;

    fs::create_dir_all(folder)?;
    let mut patches = String::from("[patch.crates-io]\n");
    for name in names {
        let archive = aside().join(format!("package/{name}-{VERSION}.crate"));
        // `-m` dates the files now, or cargo would take an earlier run's build for fresh.
        run(command("tar", "-xzmf").arg(archive).current_dir(folder))?;
        let path = folder.join(format!("{name}-{VERSION}"));
        for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
            if !path.join(file).is_file() {
                return Err(format!("the package of {name} has no {file}").into());
            }
        }
        patches += &format!("{name} = {{ path = {path:?} }}\n");
    }
    Ok(patches)
}
