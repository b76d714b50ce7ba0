//! `plugin.toml`: the project file of a plugin whose language has none of its own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use berth_job::Diagnostic;
use berth_sandbox::Kind;
use serde::Deserialize;

use crate::Language;
use crate::files::{Result, read_text};

pub(crate) const PLUGIN_FILE: &str = "plugin.toml";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "`authors`, `repository` and `license` are only checked here")]
pub(crate) struct PluginFile {
    language: Toolchain,
    kind: toml::Value,
    /// Options for clang, after Berth's own.
    #[serde(default)]
    pub cflags: Vec<String>,
    pub build: Option<BuildCommand>,
    authors: Option<Vec<String>>,
    repository: Option<String>,
    license: Option<String>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Toolchain {
    C,
    None,
}

/// How a plugin in any other language is built.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BuildCommand {
    /// For `sh`, in the plugin's folder.
    pub command: String,
    /// The component or core module that the command writes.
    pub output: PathBuf,
    /// Whether the world includes `with-schemas`.
    #[serde(default)]
    pub schemas: bool,
}

impl PluginFile {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(PLUGIN_FILE);
        Self::parse(&read_text(&path)?).map_err(|cause| {
            Diagnostic::invalid(format!("{}: {}", path.display(), cause.trim_end()), "correct the file")
        })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let file: Self = toml::from_str(text).map_err(|cause| cause.to_string())?;
        let kinds = if file.kind.is_array() { file.kind.clone() } else { vec![file.kind.clone()].into() };
        let kinds: BTreeSet<Kind> = kinds.try_into().map_err(|cause| format!("`kind`: {cause}"))?;
        match file.language {
            _ if kinds.is_empty() => Err("`kind` is an empty list".into()),
            Toolchain::C if file.build.is_some() => Err("[build] is only for `language = \"none\"`".into()),
            Toolchain::None if !file.cflags.is_empty() => Err("`cflags` is only for `language = \"c\"`".into()),
            _ => Ok(file),
        }
    }

    pub fn language(&self) -> Language {
        match self.language {
            Toolchain::C => Language::C,
            Toolchain::None => Language::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("language = 'c'\nkind = 'health'\nlicence = 'MIT'", "unknown field `licence`"),
            ("language = 'zig'\nkind = 'health'", "expected `c` or `none`"),
            ("kind = 'health'", "missing field `language`"),
            ("language = 'c'\nkind = ['health', 'helth']", "`kind`: unknown variant `helth`"),
            ("language = 'c'\nkind = []", "`kind` is an empty list"),
            ("language = 'c'\nkind = 'health'\nbuild = { command = 'make', output = 'a' }", "[build] is only for"),
            ("language = 'none'\nkind = 'health'\ncflags = ['-g']", "`cflags` is only for"),
            ("language = 'none'\nkind = 'health'\nbuild = { command = 'make', out = 'a' }", "unknown field `out`"),
        ] {
            let error = PluginFile::parse(text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
