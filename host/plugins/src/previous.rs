//! Keeps the component and the table that a plugin had before its last change of component.
//!
//! Invariant: the record is named by its successor's digest, and written before `berth.toml`. So whichever table a
//! crash leaves in that file, the record that goes with it is there, and no other is taken for it.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use berth_job::Diagnostic;
use berth_sandbox::{MAX_COMPONENT_BYTES, PluginConfig, digest_of};
use berth_store::Home;

use super::install::{copy_of_file, own_copy, replace_file};

const FOLDER: &str = "plugins/previous";

pub(super) struct Previous {
    /// Its table, which pins the component and names the node's own copy of it.
    pub table: toml::Table,
    pub component: Vec<u8>,
}

fn path(home: &Home, name: &str, successor: &str, extension: &str) -> PathBuf {
    home.path().join(FOLDER).join(format!("{name}.{successor}.{extension}"))
}

/// A plugin's table as it is written in the text of `berth.toml`.
pub(super) fn table_in(text: &str, name: &str) -> Option<toml::Table> {
    toml::from_str::<toml::Table>(text).ok()?.get("plugins")?.get(name)?.as_table().cloned()
}

impl Previous {
    /// The installed plugin, unless its component is missing or is not the one that its table pins.
    pub fn of_installed(home: &Home, name: &str, text: &str, config: &PluginConfig) -> Option<Self> {
        let file = config.file(name, home.path())?;
        let component = berth_store::read_file(&file, MAX_COMPONENT_BYTES as u64).ok()?;
        let digest = Some(digest_of(&component)).filter(|found| config.digest.as_ref().is_none_or(|it| it == found))?;
        let mut table = table_in(text, name)?;
        table.insert("digest".into(), format!("sha256:{digest}").into());
        // The operator's own file may hold another version by the time of a rollback, and is never written to.
        if own_copy(home, name, config).is_none() {
            table.insert("source".into(), copy_of_file(name, &digest).into());
            table.insert("added-from".into(), file.canonicalize().ok()?.to_str()?.into());
        }
        Some(Self { table, component })
    }

    /// What came before the component whose digest is `successor`.
    pub fn read(home: &Home, name: &str, successor: &str) -> Result<Option<Self>, Diagnostic> {
        let record = path(home, name, successor, "toml");
        let copy = path(home, name, successor, "wasm");
        let damaged = |file: &PathBuf, cause: String| {
            Diagnostic::invalid(format!("cannot use {}: {cause}", file.display()), "add that version again")
        };
        let text = match fs::read_to_string(&record) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|cause| damaged(&record, cause.to_string()))?,
        };
        let table: toml::Table = toml::from_str(&text).map_err(|cause| damaged(&record, cause.message().into()))?;
        let component = berth_store::read_file(&copy, MAX_COMPONENT_BYTES as u64);
        let component = component.map_err(|cause| damaged(&copy, cause.to_string()))?;
        if table.get("digest") != Some(&format!("sha256:{}", digest_of(&component)).into()) {
            return Err(damaged(&copy, "it has changed since it was kept".into()));
        }
        Ok(Some(Self { table, component }))
    }

    pub fn write(&self, home: &Home, name: &str, successor: &str) -> Result<(), Diagnostic> {
        replace_file(&path(home, name, successor, "wasm"), &self.component)?;
        replace_file(&path(home, name, successor, "toml"), self.table.to_string().as_bytes())
    }
}

/// Deletes a plugin's records, but for the one whose successor is `spared`.
pub(super) fn prune(home: &Home, name: &str, spared: Option<&str>) {
    let folder = home.path().join(FOLDER);
    for file in fs::read_dir(&folder).into_iter().flatten().flatten() {
        if let [owner, successor, _] = Vec::from_iter(file.file_name().to_string_lossy().split('.'))[..]
            && owner == name
            && Some(successor) != spared
        {
            fs::remove_file(file.path()).ok();
        }
    }
    // This fails while another plugin has a record.
    fs::remove_dir(folder).ok();
}
