//! A plugin's folder: its language, and where things are in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use berth_job::Diagnostic;
use berth_sandbox::Kind;
use serde_json::Value;

use crate::files::{Result, read_text, unusable, write_file};
use crate::plugin_file::{PLUGIN_FILE, PluginFile};

/// What `build` writes, and `test` reads.
pub const COMPONENT: &str = "plugin.wasm";
/// The command that installs what a C plugin is built with, on Debian and Ubuntu.
pub const C_TOOLCHAIN: &str = "sudo apt install clang lld wasi-libc libclang-rt-dev-wasm32";
/// The name of a new component until it is checked, so that a failed build leaves the last good one in place.
pub const UNCHECKED_COMPONENT: &str = "unchecked.wasm";
/// The world of a plugin of several kinds.
const COMBINED_WORLD: &str = "combined-plugin";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    /// Any other, with a build command of the author's own.
    Other,
    Rust,
    Python,
    JavaScript,
    /// Only its templates differ: a folder that is opened counts as JavaScript.
    TypeScript,
}

pub struct Project {
    /// The absolute path of the plugin's folder.
    pub folder: PathBuf,
    pub language: Language,
}

impl Language {
    fn project_file(self) -> &'static str {
        match self {
            Self::C | Self::Other => PLUGIN_FILE,
            Self::Rust => "Cargo.toml",
            Self::Python => "pyproject.toml",
            Self::JavaScript | Self::TypeScript => "package.json",
        }
    }
}

impl Project {
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().map_err(unusable(folder))?;
        // It comes first, since a build command may use Cargo, pip or npm.
        if folder.join(PLUGIN_FILE).exists() {
            return Ok(Self { language: PluginFile::read(&folder)?.language(), folder });
        }
        let mut languages = [Language::Rust, Language::Python, Language::JavaScript].into_iter();
        match languages.find(|language| folder.join(language.project_file()).exists()) {
            Some(language) => Ok(Self { folder, language }),
            None => Err(Diagnostic::invalid(
                format!("{} has no Cargo.toml, pyproject.toml, package.json or plugin.toml", folder.display()),
                "go to the plugin's folder, or start one with `berth plugin new`",
            )),
        }
    }

    /// Names the plugins that have most of their machine code in common with this one. jco builds the world into its
    /// engine, so the code of a JavaScript plugin differs with its kind.
    pub fn code_family(&self) -> String {
        match (self.language, self.kinds().ok().and_then(|mut kinds| kinds.pop_first())) {
            (Language::JavaScript | Language::TypeScript, Some(kind)) => format!("javascript-{kind}"),
            (language, _) => format!("{language:?}").to_lowercase(),
        }
    }

    pub(crate) fn settings(&self) -> Result<Value> {
        let path = self.folder.join(self.language.project_file());
        let text = read_text(&path)?;
        let parsed = match self.language {
            Language::JavaScript => serde_json::from_str(&text).map_err(|cause| cause.to_string()),
            _ => toml::from_str(&text).map_err(|cause| cause.to_string()),
        };
        parsed.map_err(|cause| Diagnostic::invalid(format!("{}: {cause}", path.display()), "correct the file"))
    }

    /// The WIT world that a Python or JavaScript plugin is built for. One of several kinds is first written to `wit/`.
    pub(crate) fn prepare_world(&self) -> Result<String> {
        self.prepare_world_with(false)
    }

    /// The same, for a plugin that may export `schemas` too.
    pub(crate) fn prepare_world_with(&self, schemas: bool) -> Result<String> {
        let mut worlds = Vec::from_iter(self.kinds()?.iter().map(|kind| format!("{kind}-plugin")));
        if schemas {
            worlds.push("with-schemas".into());
        }
        if let [world] = worlds.as_slice() {
            return Ok(world.clone());
        }
        let includes = String::from_iter(worlds.iter().map(|world| format!("    include {world};\n")));
        let text = format!("// Written by `berth plugin build`.\nworld {COMBINED_WORLD} {{\n{includes}}}\n");
        write_file(&self.folder.join(format!("wit/{COMBINED_WORLD}.wit")), text)?;
        Ok(COMBINED_WORLD.into())
    }

    /// The kind, or the list of kinds, that the project's file names.
    pub(crate) fn kinds(&self) -> Result<BTreeSet<Kind>> {
        let (pointer, help) = match self.language {
            Language::JavaScript => {
                ("/berth/kind", "add `\"berth\": {\"kind\": \"resource\"}`, or the kind that it is")
            }
            Language::C | Language::Other => ("/kind", "add `kind = \"resource\"`, or the kind that it is"),
            _ => ("/tool/berth/kind", "add `kind = \"resource\"`, or the kind that it is, under [tool.berth]"),
        };
        let named = self.settings()?.pointer(pointer).cloned().unwrap_or_default();
        let list = if named.is_array() { named } else { Value::from([named]) };
        let kinds = serde_json::from_value::<BTreeSet<Kind>>(list).ok();
        let lacking = || Diagnostic::invalid(format!("{} names no kind of plugin", self.language.project_file()), help);
        kinds.filter(|kinds| !kinds.is_empty()).ok_or_else(lacking)
    }
}
