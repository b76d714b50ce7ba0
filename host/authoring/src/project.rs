//! A plugin's folder: its language, and where things are in it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use berth_job::Diagnostic;
use berth_sandbox::Kind;
use serde_json::Value;

use crate::files::{Result, read_text, unusable};

/// What `build` writes, and `test` reads.
pub const COMPONENT: &str = "plugin.wasm";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    JavaScript,
}

pub struct Project {
    /// The absolute path of the plugin's folder.
    pub folder: PathBuf,
    pub language: Language,
}

impl Language {
    fn project_file(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "pyproject.toml",
            Self::JavaScript => "package.json",
        }
    }
}

impl Project {
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().map_err(unusable(folder))?;
        let mut languages = [Language::Rust, Language::Python, Language::JavaScript].into_iter();
        match languages.find(|language| folder.join(language.project_file()).exists()) {
            Some(language) => Ok(Self { folder, language }),
            None => Err(Diagnostic::invalid(
                format!("{} has no Cargo.toml, pyproject.toml or package.json", folder.display()),
                "go to the plugin's folder, or start one with `berth plugin new`",
            )),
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

    /// The WIT world that a Python or JavaScript plugin is built for.
    pub(crate) fn world(&self) -> Result<String> {
        let (pointer, help) = match self.language {
            Language::JavaScript => {
                ("/berth/kind", "add `\"berth\": {\"kind\": \"resource\"}`, or the kind that it is")
            }
            _ => ("/tool/berth/kind", "add `kind = \"resource\"`, or the kind that it is, under [tool.berth]"),
        };
        let kind = self.settings()?.pointer(pointer).and_then(|kind| serde_json::from_value::<Kind>(kind.clone()).ok());
        let lacking = || Diagnostic::invalid(format!("{} names no kind of plugin", self.language.project_file()), help);
        kind.map(|kind| format!("{kind}-plugin")).ok_or_else(lacking)
    }

    /// A source file that was changed after the component was built.
    pub fn newer_source(&self) -> Option<PathBuf> {
        let changed = |path: &Path| path.metadata().and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
        let built = changed(&self.folder.join(COMPONENT));
        let files = [self.folder.clone(), self.folder.join("src")].into_iter().flat_map(std::fs::read_dir).flatten();
        let is_source = |path: &PathBuf| path.extension().is_some_and(|it| it == "rs" || it == "py" || it == "js");
        files.flatten().map(|file| file.path()).filter(is_source).find(|path| changed(path) > built)
    }
}
