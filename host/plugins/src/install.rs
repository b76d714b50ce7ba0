//! Writes a node's copies of its plugins and their tables in `berth.toml`, and removes them.
//!
//! Invariant: a component's copy is named by its digest and written before `berth.toml`, which is replaced whole. So
//! the file never names a component that is missing or half there.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use berth_job::Diagnostic;
use berth_job::{quote, suggest};
use berth_provenance::without_signature;
use berth_sandbox::{Entry, PluginConfig, Plugins, digest_of};
use berth_store::{Home, create_private_dir};
use tempfile::NamedTempFile;

use super::previous::{self, Previous};
use super::{Fetched, edit, keys};
use berth_config::Config;

const COPIES: &str = "plugins";

pub(super) fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Diagnostic {
    move |cause| {
        Diagnostic::invalid(
            format!("cannot write {}: {cause}", path.display()),
            "check its permissions and the free space",
        )
    }
}

/// Replaces a file whole. It writes through a link, and keeps the old file's permissions.
pub(super) fn replace_file(path: &Path, content: &[u8]) -> Result<(), Diagnostic> {
    let path = &path.canonicalize().unwrap_or(path.into());
    let write = |folder| {
        let mut file = create_private_dir(folder).and_then(|()| NamedTempFile::new_in(folder))?;
        if let Ok(old) = path.metadata() {
            file.as_file().set_permissions(old.permissions())?;
            // Only root may give a file away, and only root needs to.
            use std::os::unix::fs::MetadataExt;
            std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid())).ok();
        }
        file.write_all(content).and_then(|()| file.as_file().sync_all())?;
        file.persist(path).map_err(|failure| failure.error)?;
        // After a power cut, a later file must not be there without this one.
        File::open(folder)?.sync_all()
    };
    write(path.parent().unwrap_or(path)).map_err(unwritable(path))
}

/// The text that an edit of `berth.toml` gave, and the configuration that it is.
pub(super) fn edited(home: &Home, edit: Result<String, toml_edit::TomlError>) -> Result<(String, Config), Diagnostic> {
    let text = edit.map_err(|cause| {
        Diagnostic::invalid(format!("cannot edit berth.toml: {}", cause.message()), "edit it by hand")
    })?;
    Config::parse(home, &text).map(|config| (text, config))
}

fn save(home: &Home, text: &str) -> Result<(), Diagnostic> {
    let has_crlf = fs::read(home.config()).is_ok_and(|old| old.contains(&b'\r'));
    replace_file(&home.config(), if has_crlf { text.replace('\n', "\r\n") } else { text.into() }.as_bytes())
}

/// Takes the lock that is held while `berth.toml` is read and written.
fn take_turn(home: &Home) -> Result<File, Diagnostic> {
    let folder = home.path().join(COPIES);
    let locked = create_private_dir(&folder).and_then(|()| File::open(&folder)).and_then(|it| it.lock().map(|()| it));
    locked.map_err(unwritable(&folder))
}

/// The component's file, if it is a copy that Berth made and not one of the operator's own.
pub(super) fn own_copy(home: &Home, name: &str, config: &PluginConfig) -> Option<PathBuf> {
    let of_file = config.digest.as_ref().map(|digest| copy_of_file(name, digest));
    config.file(name, home.path()).filter(|_| config.remote().is_some() || config.source == of_file)
}

pub(super) fn copy_of_file(name: &str, digest: &str) -> String {
    format!("{COPIES}/{name}-{digest:.16}.wasm")
}

/// Stores the component of a remote `source` that `berth.toml` names already.
pub fn keep_copy(home: &Home, plugins: &Plugins, entry: &Entry, fetched: &Fetched) -> Result<(), Diagnostic> {
    let Entry { name, config, .. } = entry;
    let digest = fetched.check_digest(config.digest.as_deref())?;
    if config.digest.as_ref().is_some_and(|pinned| *pinned != digest) {
        let message = format!("`plugins.{name}.digest` is the digest of the manifest, and not of the component");
        return Err(Diagnostic::invalid(message, format!("write `digest = \"sha256:{digest}\"`")));
    }
    keys::verify(&fetched.component, config.key.as_ref(), plugins.node_keys())
        .map_err(|error| error.context(format!("[plugins.{name}]")))?;
    own_copy(home, name, config).iter().try_for_each(|path| replace_file(path, &fetched.component))
}

/// Writes the component's copy, the record for a rollback and the new `berth.toml`, and only then deletes what they
/// succeed. Without a `component`, only the table changes.
pub(super) fn commit(
    home: &Home,
    name: &str,
    component: Option<&[u8]>,
    text_before: &str,
    text_after: &str,
) -> Result<(), Diagnostic> {
    let _turn = take_turn(home)?;
    // The operator agreed to a change of that text, and grants may differ in any other.
    if Config::text(home)? != text_before {
        return Err(changed_meanwhile());
    }
    let Some(component) = component else { return save(home, text_after) };
    let table_in = |text| Config::parse(home, text).map(|mut config| config.plugins.remove(name).unwrap_or_default());
    let old = table_in(text_before)?;
    let old_copy = own_copy(home, name, &old);
    let new_copy = own_copy(home, name, &table_in(text_after)?);
    let digest = digest_of(component);
    // A crash may have left records that belong to no table.
    previous::prune(home, name, old.digest.as_deref());
    // If the installed component is lost, or only gets a signature, the one before it is still the one to go back to.
    let is_other = |it: &Previous| without_signature(&it.component) != without_signature(component);
    let before_it = || Previous::read(home, name, old.digest.as_deref()?).ok()?.filter(|it| it.component != component);
    let mut installed = Previous::of_installed(home, name, text_before, &old);
    if let Some(installed) = installed.take_if(|it| is_other(it)).or_else(before_it).or(installed)
        && installed.component != component
    {
        installed.write(home, name, &digest)?;
    }
    if let Some(path) = &new_copy {
        replace_file(path, component)?;
    }
    save(home, text_after)?;
    if let Some(path) = old_copy.filter(|old| Some(old) != new_copy.as_ref()) {
        fs::remove_file(path).ok();
    }
    previous::prune(home, name, Some(&digest));
    Ok(())
}

pub(super) fn changed_meanwhile() -> Diagnostic {
    Diagnostic::invalid("berth.toml was changed meanwhile", "run the command again")
}

/// Removes a plugin, and returns the table that it had.
pub fn remove(home: &Home, name: &str) -> Result<PluginConfig, Diagnostic> {
    let _turn = take_turn(home)?;
    let mut added = Config::load(home)?.plugins;
    added.retain(|_, config| config.source.is_some());
    let Some(config) = added.remove(name) else {
        let help = match &Vec::from_iter(added.keys())[..] {
            [] => String::new(),
            names => suggest(name, names) + "; ",
        };
        let help = format!("{help}to turn a bundled plugin off, set `enabled = false` under its [plugins.NAME]");
        return Err(Diagnostic::invalid(format!("berth.toml adds no plugin called {}", quote(name)), help));
    };
    save(home, &edited(home, edit::remove(&Config::text(home)?, name))?.0)?;
    own_copy(home, name, &config).map(fs::remove_file);
    previous::prune(home, name, None);
    Ok(config)
}
