//! Fetches a model's files, once.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use etcetera::BaseStrategy;
use ureq::tls::{RootCerts, TlsConfig};

use crate::BoxError;

/// Where the file is kept. It appears there whole, or not at all.
pub(super) fn fetch(model: &str, file: &str) -> Result<PathBuf, BoxError> {
    let relative = Path::new(model).join(file);
    if !relative.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err("a name is `owner/model`; for a path, use `Model::folder`".into());
    }
    let path = etcetera::choose_base_strategy()?.cache_dir().join("weirgate/models").join(relative);
    if !path.is_file() {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let url = format!("{}/{model}/resolve/main/{file}", hub.trim_end_matches('/'));
        save(&url, &path)
            .map_err(|error| format!("fetching {file} to {}: {error}", path.display()))?;
    }
    Ok(path)
}

fn save(url: &str, path: &Path) -> Result<(), BoxError> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_global(Some(Duration::from_mins(10)));
    let mut body = config.build().new_agent().get(url).call()?.into_body().into_reader();

    let folder = path.parent().ok_or("the path has no folder")?;
    std::fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    std::io::copy(&mut body, &mut partial)?;
    partial.as_file().sync_all()?;
    partial.persist(path)?;
    Ok(())
}
