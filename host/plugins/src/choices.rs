//! What the operator decides when adding a plugin.

use crate::KeyChoice;

#[derive(Default)]
pub struct Choices {
    /// The plugin's name, in place of the manifest's.
    pub name: Option<String>,
    /// What the component, or its manifest in a registry, must hash to.
    pub digest: Option<String>,
    pub key: KeyChoice,
    /// The operator's word that it is a new version of the plugin that has its name.
    pub is_upgrade: bool,
    /// Whether it may take the place of plugins that have its types or its name.
    pub may_replace: bool,
    pub settings: Vec<(String, String)>,
    /// Settings of the installed version to take away.
    pub unset: Vec<String>,
}
