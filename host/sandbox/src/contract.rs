//! What a component really imports and exports, whatever its manifest says.

use berth_fields::quote;
use serde::{Deserialize, Serialize};
use wasmtime::component::Component;

use crate::failure::Unloadable;

/// The version of `berth:plugin` that this Berth offers.
pub(crate) const WIT_VERSION: &str = "0.1.0";
pub(crate) const PACKAGE: &str = "berth:plugin/";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Contract {
    pub imports: Vec<String>,
    pub exports: Vec<String>,
}

impl Contract {
    pub(crate) fn of(component: &Component) -> Self {
        let shape = component.component_type();
        let engine = component.engine();
        Self {
            imports: shape.imports(engine).map(|(name, _)| name.into()).collect(),
            exports: shape.exports(engine).map(|(name, _)| name.into()).collect(),
        }
    }

    /// Whether it exports this interface of `berth:plugin`.
    pub(crate) fn has_export(&self, interface: &str) -> bool {
        self.exports
            .iter()
            .any(|name| name.strip_prefix(PACKAGE).and_then(|it| it.split('@').next()) == Some(interface))
    }

    fn versions(&self) -> impl Iterator<Item = &str> {
        let ours = self.exports.iter().chain(&self.imports).filter(|name| name.starts_with(PACKAGE));
        ours.map(|name| name.split_once('@').map_or("none", |(_, version)| version))
    }

    /// The version of `berth:plugin` that it was built against.
    pub fn wit_version(&self) -> Option<&str> {
        self.versions().next()
    }

    /// Refuses a component built for another series of the contract.
    /// The linker itself judges a later patch version: what only adds to the contract still links if it goes unused.
    pub(crate) fn check_version(&self) -> Result<(), Unloadable> {
        let series = |version| str::rsplit_once(version, '.').map(|(series, _)| series);
        match self.versions().find(|version| series(version) != series(WIT_VERSION)) {
            Some(other) => Err(Unloadable::new(
                format!("it was built for version {} of berth:plugin, and this Berth has {WIT_VERSION}", quote(other)),
                format!("upgrade Berth, or get a build of the plugin for {WIT_VERSION}"),
            )),
            None if self.wit_version().is_none() => Err(Unloadable::new(
                "it is a component, but has nothing of berth:plugin",
                "a plugin starts with `berth plugin new`",
            )),
            None => Ok(()),
        }
    }

    /// Words the linker's refusal.
    pub(crate) fn unlinkable(&self, error: &wasmtime::Error) -> Unloadable {
        let said = format!("{error:#}");
        match self.imports.iter().find(|name| said.contains(&format!("`{name}`"))) {
            Some(name) if name.starts_with(PACKAGE) => Unloadable::new(
                format!("it imports more of {} than this Berth offers: {}", quote(name), error.root_cause()),
                "upgrade Berth, or rebuild the plugin against this Berth's WIT",
            ),
            Some(name) => Unloadable::new(
                format!("it imports {}, which Berth does not offer", quote(name)),
                "rebuild it with imports from berth:plugin and WASI 0.2 only",
            ),
            None => Unloadable::new(said, "rebuild it with `berth plugin build`"),
        }
    }
}
