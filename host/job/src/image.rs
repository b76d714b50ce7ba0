//! Image references, parsed once so that policy and engine agree on which image is meant.

use std::fmt;
use std::str::FromStr;

use berth_fields::quote;

const DOCKER_HUB: &str = "docker.io";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ImageRef {
    pub registry: String,
    pub path: String,
    /// `:tag`, or `@digest` if there is one.
    version: String,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{} is not an image reference: {cause}", quote(.text))]
pub struct ImageRefError {
    text: String,
    cause: &'static str,
}

impl ImageRef {
    /// The full name, without a tag or digest.
    pub fn repository(&self) -> String {
        format!("{}/{}", self.registry, self.path)
    }

    /// The tag or the digest.
    pub fn version(&self) -> &str {
        self.version.trim_start_matches([':', '@'])
    }

    pub fn is_pinned(&self) -> bool {
        self.version.starts_with('@')
    }

    /// The name without the parts that Docker would fill in, such as `ubuntu:latest`.
    pub fn short(&self) -> String {
        match self.path.strip_prefix("library/").filter(|name| !name.contains('/')) {
            _ if self.registry != DOCKER_HUB => self.to_string(),
            name => format!("{}{}", name.unwrap_or(&self.path), self.version),
        }
    }

    /// The name that Podman gives an image built or imported under this short name.
    pub fn podman_local_name(&self) -> Option<String> {
        (self.registry == DOCKER_HUB).then(|| format!("localhost/{}", self.short()))
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}{}", self.registry, self.path, self.version)
    }
}

fn made_of(text: &str, punctuation: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || punctuation.contains(&b))
}

fn is_hex_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_component(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    made_of(text, b"._-") && text.starts_with(is_edge) && text.ends_with(is_edge) && !text.contains("..")
}

fn is_registry(text: &str) -> bool {
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, "1"));
    let is_ipv6 = |host: &str| host.parse::<std::net::Ipv6Addr>().is_ok();
    let is_host =
        is_component(host) || host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).is_some_and(is_ipv6);
    is_host && made_of(port, b"") && port.parse::<u16>().is_ok()
}

impl FromStr for ImageRef {
    type Err = ImageRefError;

    fn from_str(text: &str) -> Result<Self, ImageRefError> {
        let require = |holds: bool, cause| if holds { Ok(()) } else { Err(ImageRefError { text: text.into(), cause }) };
        require(!text.contains("://"), "it has a URL's scheme")?;
        let (named, digest) = text.split_once('@').map_or((text, None), |(named, digest)| (named, Some(digest)));
        let (name, tag) = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, "latest"));
        // An id would reach an image whatever its name, past the allow-list and another job's login.
        require(!is_hex_id(name) && name != "sha256", "it is an image's id, not its name")?;
        let (registry, path) = match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host.to_ascii_lowercase(), path),
            _ => (DOCKER_HUB.into(), name),
        };
        require(is_registry(&registry), "the registry is not a host name")?;
        require(path.split('/').all(is_component), "the name may hold letters, digits and `._-/`")?;
        require(!path.contains(|c: char| c.is_ascii_uppercase()), "the name must be in lower case")?;
        require(tag.len() <= 128 && made_of(tag, b"._-") && !tag.starts_with(['.', '-']), "the tag is malformed")?;
        let is_digest = |digest: &str| digest.strip_prefix("sha256:").is_some_and(is_hex_id);
        require(digest.is_none_or(is_digest), "a digest is `sha256:` and 64 hex digits")?;
        let is_hub = ["index.docker.io", "registry-1.docker.io", "registry.hub.docker.com", DOCKER_HUB]
            .contains(&registry.as_str());
        let image = Self {
            registry: if is_hub { DOCKER_HUB.into() } else { registry },
            path: if is_hub && !path.contains('/') { format!("library/{path}") } else { path.into() },
            version: digest.map_or_else(|| format!(":{tag}"), |digest| format!("@{digest}")),
        };
        require(image.repository().len() <= 255, "the name, with its registry, is longer than 255 characters")?;
        Ok(image)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spellings_of_one_image_are_equal() {
        for text in ["ubuntu", "ubuntu:latest", "docker.io/ubuntu", "registry.hub.docker.com/library/ubuntu"] {
            let image: ImageRef = text.parse().unwrap();
            assert_eq!(
                (image.to_string().as_str(), image.short().as_str()),
                ("docker.io/library/ubuntu:latest", "ubuntu:latest")
            );
        }
        let digest = format!("sha256:{}", "a".repeat(64));
        let pinned: ImageRef = format!("[::1]:5000/a/b:1@{digest}").parse().unwrap();
        assert_eq!((pinned.repository().as_str(), pinned.version()), ("[::1]:5000/a/b", digest.as_str()));
    }

    #[test]
    fn ids_and_paths_are_refused() {
        let id = "a".repeat(64);
        for text in ["", "Ubuntu", "a b", "a/../b", "a?x=1", "a:", "https://a.b/c", "a@sha256:1", &id, "sha256:abc"] {
            assert!(text.parse::<ImageRef>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_length_that_counts_is_the_full_names() {
        let longest: ImageRef = "x".repeat(237).parse().unwrap();
        assert_eq!((longest.repository().len(), longest.to_string().parse()), (255, Ok(longest)));
        assert!("x".repeat(238).parse::<ImageRef>().unwrap_err().cause.contains("longer than 255"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_full_name_parses_to_itself(text in "[a-b1]{1,2}([./:_-][a-b1]{1,2}){0,5}") {
            if let Ok(image) = text.parse::<ImageRef>() {
                prop_assert_eq!(image.to_string().parse(), Ok(image));
            }
        }
    }
}
