//! The patterns of `images.allow`. They are read as image names are, so `ubuntu*` stays on Docker Hub.

use berth_job::image::ImageRef;
use serde::Deserialize;
use wildmatch::WildMatch;

/// The registry is matched apart from the rest, or `*.example.org/*` would admit `evil.test/a.example.org/b`.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "String")]
pub struct ImagePattern {
    registry: WildMatch,
    rest: WildMatch,
    /// The rest without its tag or digest.
    path: WildMatch,
}

impl From<String> for ImagePattern {
    fn from(pattern: String) -> Self {
        let is_registry = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, rest) = match pattern.split_once('/') {
            None if pattern == "*" => ("*", "*"),
            Some((first, rest)) if is_registry(first) => (first, rest),
            _ => ("docker.io", pattern.as_str()),
        };
        let is_official = registry == "docker.io" && !rest.contains('/') && rest != "*";
        let rest = if is_official { format!("library/{rest}") } else { rest.into() };
        let path = WildMatch::new(rest.split([':', '@']).next().unwrap_or_default());
        Self { registry: WildMatch::new(registry), rest: WildMatch::new(&rest), path }
    }
}

impl ImagePattern {
    /// Whether it admits some tag of this repository.
    pub(crate) fn covers(&self, registry: &str, path: &str) -> bool {
        self.registry.matches(registry) && self.path.matches(path)
    }

    /// A pattern with no tag admits every tag.
    pub fn admits(&self, image: &ImageRef) -> bool {
        let versioned = format!("{}{}{}", image.path, if image.is_pinned() { '@' } else { ':' }, image.version());
        self.registry.matches(&image.registry) && (self.rest.matches(&image.path) || self.rest.matches(&versioned))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_never_leaves_its_registry() {
        for (pattern, image, is_admitted) in [
            ("ubuntu", "docker.io/library/ubuntu:24.04", true),
            ("ubuntu:22.*", "ubuntu:22.04", true),
            ("ubuntu:22.*", "ubuntu", false),
            ("ubuntu*", "ubuntu.evil.test/x", false),
            ("ubuntu*", "ubuntu-fans/x", false),
            ("nosana/*", "nosana/vllm:1", true),
            ("nosana/*", "ghcr.io/nosana/vllm", false),
            ("docker.io/*", "nosana/vllm", true),
            ("*.example.org/*", "eu.example.org/team/app", true),
            ("*.example.org/*", "evil.test/a.example.org/b", false),
            ("*", "ghcr.io/any/thing", true),
        ] {
            let admits = ImagePattern::from(pattern.to_owned()).admits(&image.parse().unwrap());
            assert_eq!(admits, is_admitted, "{pattern} and {image}");
        }
    }
}
