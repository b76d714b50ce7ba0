//! What a plugin says that it is.

use berth_fields::quote;
use serde::{Deserialize, Serialize};

use crate::bindings::exports::berth::plugin::manifest as wit;

const MAX_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Operation,
    Resource,
    Health,
    Provider,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Operation => "operation",
            Self::Resource => "resource",
            Self::Health => "health",
            Self::Provider => "provider",
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub summary: String,
    pub provides: Vec<(Kind, String)>,
    pub wants_http: Vec<String>,
    pub wants_secrets: Vec<String>,
    /// The settings' names, each with its description.
    pub settings: Vec<(String, String)>,
}

pub fn is_plugin_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_word(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic())
}

impl TryFrom<wit::Description> for Manifest {
    type Error = String;

    fn try_from(description: wit::Description) -> Result<Self, String> {
        let wit::Description { name, version, summary, provides, grants, settings } = description;
        let settings = settings.into_iter().map(|setting| (setting.name, setting.description)).collect();
        let mut manifest = Self { name, version, summary, settings, ..Self::default() };
        for wit::Provided { kind, name } in provides {
            let kind = match kind {
                wit::Kind::Operation => Kind::Operation,
                wit::Kind::Resource => Kind::Resource,
                wit::Kind::Health => Kind::Health,
                wit::Kind::Provider => Kind::Provider,
                wit::Kind::Other(kind) => {
                    return Err(format!("it is of a kind that this Berth lacks, {}", quote(&kind)));
                }
            };
            manifest.provides.push((kind, name));
        }
        for grant in grants {
            match grant {
                wit::Grant::Http(pattern) => manifest.wants_http.push(pattern),
                wit::Grant::Secret(name) => manifest.wants_secrets.push(name),
                // Nothing can grant it, so it stays denied.
                wit::Grant::Other(_) => {}
            }
        }
        manifest.fault().map_or(Ok(manifest), Err)
    }
}

fn malformed_grant(grant: &String) -> Option<(&String, String)> {
    crate::HttpGrant::try_from(grant.clone()).err().map(|cause| (grant, cause))
}

impl Manifest {
    fn fault(&self) -> Option<String> {
        let mut words = self.provides.iter().map(|(_, name)| name).chain([&self.version]);
        if !is_plugin_name(&self.name) {
            Some(format!("its name, {}, is not 1 to 64 lower-case letters, digits and `-`", quote(&self.name)))
        } else if let Some(word) = words.find(|word| !is_word(word)) {
            Some(format!("{} in its manifest is not 1 to 128 visible ASCII characters", quote(word)))
        } else if let Some((grant, cause)) = self.wants_http.iter().find_map(malformed_grant) {
            Some(format!("it asks for the malformed grant {}: {cause}", quote(grant)))
        } else if let Some(name) = self.wants_secrets.iter().find(|name| !berth_job::is_secret_name(name)) {
            Some(format!("it asks for a secret called {}, and not by letters, digits and `_-.`", quote(name)))
        } else if self.provides.is_empty() {
            Some("its manifest provides nothing".into())
        } else {
            let size = serde_json::to_vec(self).map_or(usize::MAX, |json| json.len());
            (size > MAX_BYTES).then(|| format!("its manifest is larger than {} KiB", MAX_BYTES >> 10))
        }
    }

    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.provides.iter().filter(move |(its, _)| *its == kind).map(|(_, name)| name.as_str())
    }
}
