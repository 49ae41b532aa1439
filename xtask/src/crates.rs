//! The published crates, and their features.

use crate::Result;
use crate::shell::{cargo, cargo_aside, read, root, run};

/// Each folder in `crates/` holds the crate of its name.
pub(crate) fn published() -> Result<Vec<String>> {
    let mut names: Vec<String> = std::fs::read_dir(root().join("crates"))?
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    Ok(names)
}

/// A build of the whole workspace joins everyone's features, which hides one that leans on another.
pub(crate) fn build_each_feature() -> Result {
    let mut failures = Vec::new();
    for name in published()? {
        let mut list =
            cargo("tree --locked --all-features --edges normal --depth 0 --format {f} --package");
        let features = read(list.arg(&name))?;
        for feature in [""].into_iter().chain(features.trim().split_terminator(',')) {
            let mut clippy = cargo_aside("clippy --locked --no-default-features");
            clippy.args(["--package", &name, "--features", feature, "--", "--deny", "warnings"]);
            failures.extend(run(&mut clippy).err().map(|error| error.to_string()));
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}
