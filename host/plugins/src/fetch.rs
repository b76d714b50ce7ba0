//! Gets a component's bytes from a file, a URL or a registry.

use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_job::{Diagnostic, quote};
use berth_net::{Client, Login, NetError, Policy, Request};
use berth_sandbox::{MAX_COMPONENT_BYTES, digest_of};

const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Fetched {
    pub component: Vec<u8>,
    /// Where it can be had again, without credentials. `None` for a file.
    pub remote: Option<String>,
    /// Where its later versions would come from. `None` if that cannot be told again, as of a pipe.
    pub(super) origin: Option<Origin>,
}

impl Fetched {
    /// Returns the component's digest. `wanted` may be that, or the digest of its manifest in a registry.
    pub(super) fn check_digest(&self, wanted: Option<&str>) -> Result<String, Diagnostic> {
        let found = digest_of(&self.component);
        let Some(wanted) = wanted.map(|wanted| wanted.trim_start_matches("sha256:")) else { return Ok(found) };
        let of_manifest = self.remote.as_ref().and_then(|it| it.strip_prefix("oci://")?.split_once("@sha256:"));
        if wanted.eq_ignore_ascii_case(&found) || of_manifest.is_some_and(|(_, it)| wanted.eq_ignore_ascii_case(it)) {
            return Ok(found);
        }
        Err(Diagnostic::invalid(
            format!("the component's digest is sha256:{found}, not {}", quote(&format!("sha256:{wanted}"))),
            "it is not the one that you expected: ask its author",
        ))
    }
}

/// The place that a plugin comes from, whatever its version.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// A file's path, which is absolute and goes through no link.
    File(PathBuf),
    /// A URL, or `oci://` and a repository.
    Remote(String),
}

impl Origin {
    pub(super) fn of_file(path: &Path) -> Option<Self> {
        path.canonicalize().ok().filter(|path| path.is_file()).map(Self::File)
    }

    pub(super) fn of_remote(source: &str) -> Option<Self> {
        if source.starts_with("oci://") {
            let (parents, last) = source.split('@').next()?.rsplit_once('/')?;
            return Some(Self::Remote(format!("{parents}/{}", last.split(':').next()?)));
        }
        // A query may be all that tells two plugins apart, and it is not stored.
        let url = berth_net::parse_url(source).ok().filter(|url| url.query().is_none())?;
        Some(Self::Remote(berth_net::redacted(&url)))
    }
}

fn is_web_address(source: &str) -> bool {
    source.split_once("://").is_some_and(|(scheme, _)| ["http", "https"].contains(&&*scheme.to_ascii_lowercase()))
}

/// Whether a failure to fetch it is the network's or a server's, and no mistake in how it is written.
pub fn is_remote(source: &str) -> bool {
    is_web_address(source) || source.strip_prefix("oci://").is_some_and(berth_net::is_oci_reference)
}

pub async fn fetch(
    client: &Client,
    source: &str,
    login: Option<&Login>,
    on_progress: impl FnMut(usize, Option<u64>),
) -> Result<Fetched, Diagnostic> {
    if let Some(reference) = source.strip_prefix("oci://") {
        let pulled = client.pull_component(reference, login, MAX_COMPONENT_BYTES, on_progress).await;
        let pulled = pulled.map_err(|error| error.context("cannot pull the plugin"))?;
        let pinned = format!("oci://{}", pulled.pinned);
        return Ok(Fetched { component: pulled.component, origin: Origin::of_remote(&pinned), remote: Some(pinned) });
    }
    if is_web_address(source) {
        let help = "the URL must give the .wasm file itself";
        let downloaded = download(client, source, on_progress).await;
        return downloaded.map_err(|cause| Diagnostic::invalid(format!("cannot download the plugin: {cause}"), help));
    }
    let forms = "name a .wasm file, an https:// URL or oci://REGISTRY/NAME:TAG";
    if source.contains("://") {
        return Err(Diagnostic::invalid("no plugin can be fetched from that kind of URL", forms));
    }
    match berth_store::read_file(source, MAX_COMPONENT_BYTES as u64) {
        Ok(component) => Ok(Fetched { component, remote: None, origin: Origin::of_file(Path::new(source)) }),
        Err(cause) => Err(Diagnostic::invalid(format!("cannot read {source}: {cause}"), forms)),
    }
}

async fn download(
    client: &Client,
    source: &str,
    mut on_progress: impl FnMut(usize, Option<u64>),
) -> Result<Fetched, NetError> {
    let url = berth_net::parse_url(source)?;
    let policy = Policy::anywhere();
    let remote = berth_net::redacted(&url);
    let origin = berth_net::origin(&url);
    let mut response =
        client.send(&policy, Request::get(url).with_timeout(berth_net::Timeout::Stall(SILENCE_TIMEOUT))).await?;
    let mut component = Vec::new();
    if !response.status().is_success() {
        return Err(NetError::Invalid(format!("the server answered {}", response.status())));
    }
    let length = response.header("content-length").and_then(|length| length.parse().ok());
    while let Some(chunk) = response.chunk().await? {
        component.extend_from_slice(&chunk);
        if component.len() > MAX_COMPONENT_BYTES {
            return Err(NetError::TooLarge { origin, max_bytes: MAX_COMPONENT_BYTES });
        }
        on_progress(component.len(), length);
    }
    Ok(Fetched { component, remote: Some(remote), origin: Origin::of_remote(source) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_of_one_repository_share_an_origin() {
        let origin = |source: &str| Origin::of_remote(source);
        let zoo = Some(Origin::Remote("oci://localhost:5000/team/zoo".into()));
        for version in ["", ":1.2", "@sha256:00", ":1.2@sha256:00"] {
            assert_eq!(origin(&format!("oci://localhost:5000/team/zoo{version}")), zoo);
        }
        assert_ne!(origin("oci://localhost:5000/other/zoo:1.2"), zoo);
        assert_eq!(origin("https://me:key@a.example/zoo.wasm"), origin("https://a.example/zoo.wasm"));
        assert_ne!(origin("https://a.example/team/zoo.wasm"), origin("https://a.example/other/zoo.wasm"));
        assert_eq!(origin("https://a.example/download?id=1"), None);
    }
}
