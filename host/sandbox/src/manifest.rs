//! What a plugin says that it is.

use berth_fields::quote;
use serde::{Deserialize, Serialize};

use crate::bindings::exports::berth::plugin::manifest as wit;
use crate::{Kind, SettingsSchema};

const MAX_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub summary: String,
    pub provides: Vec<(Kind, String)>,
    /// The kinds that it names and this Berth lacks. Their types are left out of `provides`.
    #[serde(default)]
    pub unknown_kinds: Vec<String>,
    pub wants_http: Vec<String>,
    pub wants_secrets: Vec<String>,
    /// The settings' names, each with its description.
    pub settings: Vec<(String, String)>,
    #[serde(default)]
    pub settings_schema: Option<SettingsSchema>,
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
            match Kind::from_wit(kind) {
                Ok(kind) => manifest.provides.push((kind, name)),
                Err(unknown) => manifest.unknown_kinds.push(unknown),
            }
        }
        manifest.unknown_kinds.sort();
        manifest.unknown_kinds.dedup();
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
        let mut words = self.provides.iter().map(|(_, name)| name).chain(&self.unknown_kinds).chain([&self.version]);
        if !is_plugin_name(&self.name) {
            Some(format!("its name, {}, is not 1 to 64 lower-case letters, digits and `-`", quote(&self.name)))
        } else if let Some(word) = words.find(|word| !is_word(word)) {
            Some(format!("{} in its manifest is not 1 to 128 visible ASCII characters", quote(word)))
        } else if let Some((grant, cause)) = self.wants_http.iter().find_map(malformed_grant) {
            Some(format!("it asks for the malformed grant {}: {cause}", quote(grant)))
        } else if let Some(name) = self.wants_secrets.iter().find(|name| !berth_job::is_secret_name(name)) {
            Some(format!("it asks for a secret called {}, and not by letters, digits and `_-.`", quote(name)))
        } else if self.provides.is_empty() {
            Some(match self.unknown_kinds.first() {
                Some(kind) => format!("it is of a kind that this Berth lacks, {}", quote(kind)),
                None => "its manifest provides nothing".into(),
            })
        } else {
            let size = serde_json::to_vec(self).map_or(usize::MAX, |json| json.len());
            (size > MAX_BYTES).then(|| format!("its manifest is larger than {} KiB", MAX_BYTES >> 10))
        }
    }

    /// The notice for the operator, if some of the plugin's kinds are skipped.
    pub fn notice(&self) -> Option<String> {
        let kinds = Vec::from_iter(self.unknown_kinds.iter().map(|kind| quote(kind))).join(", ");
        (!kinds.is_empty())
            .then(|| format!("its types of the kind {kinds} are skipped, since this Berth lacks that kind"))
    }

    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.provides.iter().filter(move |(its, _)| *its == kind).map(|(_, name)| name.as_str())
    }
}
