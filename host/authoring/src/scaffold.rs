//! Writes a new plugin from the templates inside the binary, with its own copy of the WIT and the SDK.

use std::path::{Path, PathBuf};

use berth_job::{Diagnostic, quote};
use berth_sandbox::{Kind, is_plugin_name};

use crate::Language;
use crate::files::{Result, read_text, write_file};

include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// Stands for the plugin's name in the templates.
const NAME: &str = "plugin-name";
const KIND: &str = "plugin-kind";
/// Stands for the command that first uses the plugin.
const TRIAL: &str = "plugin-trial";

/// The embedded files below `folder`, by their paths from there.
pub(crate) fn files_below(folder: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    EMBEDDED.iter().filter_map(move |(path, text)| Some((path.strip_prefix(folder)?.strip_prefix('/')?, *text)))
}

/// Strips the `.in` from a template's name. Without that ending Cargo would take a template's manifest for a package,
/// and git would obey its ignore file.
fn real_name(path: &str) -> &str {
    path.strip_suffix(".in").unwrap_or(path)
}

impl Language {
    fn folder(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Other => "none",
            Self::Rust => "rust",
            Self::Python => "python",
            Self::JavaScript | Self::TypeScript => "js",
        }
    }
}

/// Makes the folder `name` in `parent`, and gives its path.
pub fn scaffold(parent: &Path, name: &str, kind: Kind, language: Language) -> Result<PathBuf> {
    if !is_plugin_name(name) || !name.starts_with(|c: char| c.is_ascii_lowercase()) || name.ends_with('-') {
        let help = "use up to 64 lower-case letters, digits and `-`, from a letter to a letter or digit";
        return Err(Diagnostic::invalid(format!("{} cannot name a plugin", quote(name)), help));
    }
    let folder = parent.join(name);
    if folder.read_dir().map_or(folder.exists(), |mut entries| entries.next().is_some()) {
        return Err(Diagnostic::invalid(format!("{} is there already", folder.display()), "choose another name"));
    }
    let trial = match kind {
        Kind::Provider => "berth worker offers --cloud plugin-name",
        Kind::Notifier => "berth notify test             # once berth.toml has the table in notify.toml",
        _ => "berth run job.yaml",
    };
    let own = if language == Language::TypeScript { "ts" } else { language.folder() };
    let kind = kind.to_string();
    for template in [format!("any/{kind}"), format!("{own}/any"), format!("{own}/{kind}")] {
        for (path, text) in files_below(&format!("sdk/templates/{template}")) {
            write_file(
                &folder.join(real_name(path)),
                text.replace(TRIAL, trial).replace(KIND, &kind).replace(NAME, name),
            )?;
        }
    }
    supply_missing_sdk(&folder, language).map(|()| folder)
}

/// Writes the WIT and SDK folders that a plugin lacks. A folder that is there stays as it is, so a plugin keeps the
/// contract that it was written for.
pub(crate) fn supply_missing_sdk(folder: &Path, language: Language) -> Result<()> {
    let own = format!("sdk/{}", language.folder());
    let parts = match language {
        // A crate that gets the SDK from elsewhere needs neither.
        Language::Rust if !read_text(&folder.join("Cargo.toml"))?.contains("\"sdk/rust\"") => Vec::new(),
        Language::Rust => vec!["wit", &own, "sdk/fields"],
        Language::Other => vec!["wit"],
        _ => vec!["wit", &own],
    };
    for part in parts.into_iter().filter(|part| !folder.join(part).exists()) {
        // These replace what depends on Berth's own workspace.
        let standalone = format!("sdk/templates/standalone/{part}");
        for (path, text) in files_below(part).chain(files_below(&standalone)) {
            write_file(&folder.join(part).join(real_name(path)), text)?;
        }
    }
    Ok(())
}
