//! The patterns of `images.allow`. They are read as image names are, so `ubuntu*` stays on Docker Hub.

use berth_job::image::ImageRef;
use serde::Deserialize;
use wildmatch::WildMatch;

/// A pattern of image names.
/// The registry is matched apart from the rest, or `*.example.org/*` would admit `evil.test/a.example.org/b`.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "String")]
pub struct ImagePattern {
    registry: WildMatch,
    rest: WildMatch,
    /// The rest without its tag or digest.
    path: WildMatch,
    /// Whether the pattern admits a whole registry, and so shows no thought of any image that the operator built.
    is_blanket: bool,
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
        let is_blanket = rest.trim_start_matches("library/").chars().all(|character| "*/:".contains(character));
        Self { registry: WildMatch::new(registry), rest: WildMatch::new(&rest), path, is_blanket }
    }
}

impl ImagePattern {
    /// Whether it admits some tag of this repository.
    pub fn covers(&self, registry: &str, path: &str) -> bool {
        self.registry.matches(registry) && self.path.matches(path)
    }

    /// Whether it admits the image by some part of its name.
    pub fn lists(&self, image: &ImageRef) -> bool {
        !self.is_blanket && self.admits(image)
    }

    /// Whether the pattern admits the image. A pattern with no tag admits every tag.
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

    #[test]
    fn a_whole_registry_lists_no_image() {
        let lists = |pattern: &str| ImagePattern::from(pattern.to_owned()).lists(&"secret:1".parse().unwrap());
        assert_eq!(["secret", "sec*", "*", "docker.io/*", "library/*"].map(lists), [true, true, false, false, false]);
    }
}
