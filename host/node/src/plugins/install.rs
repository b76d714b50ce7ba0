//! Adds a plugin to a node, and removes it.
//!
//! Invariant: a component's copy is named by its digest and written before `berth.toml`, which is replaced whole. So
//! the file never names a component that is missing or half there.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_job::{quote, suggest};
use berth_sandbox::{Manifest, Plugin, PluginConfig, Plugins, digest_of, is_plugin_name};
use berth_store::{Home, create_private_dir};
use futures_util::future::OptionFuture;
use tempfile::NamedTempFile;

use super::edit::{self, Addition};
use super::{Fetched, InstallError};
use crate::Config;

const COPIES: &str = "plugins";

#[derive(Default)]
pub struct Choices {
    /// In place of the manifest's.
    pub name: Option<String>,
    /// What the component must hash to.
    pub digest: Option<String>,
    /// Whether it may take the place of plugins that have its types or its name.
    pub may_replace: bool,
    pub settings: Vec<(String, String)>,
}

/// A plugin that is compiled and not yet installed.
pub struct Proposal {
    pub name: String,
    pub plugin: Arc<Plugin>,
    /// Its table as it would be.
    pub config: PluginConfig,
    /// Its table as it is, if this is an upgrade.
    pub former: Option<PluginConfig>,
    component: Vec<u8>,
    addition: Addition,
    /// The plugins that it was checked against.
    seen: Vec<String>,
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> InstallError {
    move |cause| {
        InstallError::new(
            format!("cannot write {}: {cause}", path.display()),
            "check its permissions and the free space",
        )
    }
}

/// Through a link, and with the old file's permissions.
fn replace_file(path: &Path, content: &[u8]) -> Result<(), InstallError> {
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
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write(path.parent().unwrap_or(path)).map_err(unwritable(path))
}

fn edited(
    home: &Home,
    change: impl FnOnce(&str) -> Result<String, toml_edit::TomlError>,
) -> Result<(String, Config), InstallError> {
    let text = change(&Config::text(home)?).map_err(|cause| {
        InstallError::new(format!("cannot edit berth.toml: {}", cause.message()), "edit it by hand")
    })?;
    Config::parse(home, &text).map(|config| (text, config)).map_err(Into::into)
}

fn save(home: &Home, text: &str) -> Result<(), InstallError> {
    let has_crlf = fs::read(home.config()).is_ok_and(|old| old.contains(&b'\r'));
    replace_file(&home.config(), if has_crlf { text.replace('\n', "\r\n") } else { text.into() }.as_bytes())
}

/// Held while `berth.toml` is read and written.
fn take_turn(home: &Home) -> Result<File, InstallError> {
    let folder = home.path().join(COPIES);
    let locked = create_private_dir(&folder).and_then(|()| File::open(&folder)).and_then(|it| it.lock().map(|()| it));
    locked.map_err(unwritable(&folder))
}

/// The component's file, if it is a copy that Berth made and not one of the operator's own.
fn own_copy(home: &Home, name: &str, config: &PluginConfig) -> Option<PathBuf> {
    let of_file = config.digest.as_ref().map(|digest| copy_of_file(name, digest));
    config.file(name, home.path()).filter(|_| config.remote().is_some() || config.source == of_file)
}

fn copy_of_file(name: &str, digest: &str) -> String {
    format!("{COPIES}/{name}-{digest:.16}.wasm")
}

fn check_digest(component: &[u8], wanted: Option<&str>) -> Result<String, InstallError> {
    let found = digest_of(component);
    match wanted.map(|wanted| wanted.trim_start_matches("sha256:")).filter(|it| !it.eq_ignore_ascii_case(&found)) {
        Some(wanted) => Err(InstallError::new(
            format!("the component's digest is sha256:{found}, not {}", quote(&format!("sha256:{wanted}"))),
            "it is not the one that you expected: ask its author",
        )),
        None => Ok(found),
    }
}

/// Stores the component of a remote `source` that `berth.toml` names already.
pub fn keep_copy(home: &Home, name: &str, config: &PluginConfig, fetched: &Fetched) -> Result<(), InstallError> {
    check_digest(&fetched.component, config.digest.as_deref())?;
    own_copy(home, name, config).iter().try_for_each(|path| replace_file(path, &fetched.component))
}

impl Proposal {
    pub async fn new(home: &Home, plugins: &Plugins, fetched: Fetched, choices: Choices) -> Result<Self, InstallError> {
        let Fetched { component, remote } = fetched;
        let digest = check_digest(&component, choices.digest.as_deref())?;
        let plugin = compile(plugins, choices.name.as_deref().unwrap_or("new"), &component).await?;
        let name = choices.name.clone().unwrap_or_else(|| plugin.manifest.name.clone());
        if !is_plugin_name(&name) {
            let help = "use 1 to 64 lower-case letters, digits and `-`";
            return Err(InstallError::new(format!("{} cannot name a plugin", quote(&name)), help));
        }
        let known: Vec<&String> = plugin.manifest.settings.iter().map(|(key, _)| key).collect();
        if let Some((key, _)) = choices.settings.iter().find(|(key, _)| !known.contains(&key)) {
            return Err(InstallError::new(format!("{plugin} has no setting {}", quote(key)), suggest(key, &known)));
        }
        let former = Config::load(home)?.plugins.remove(&name);
        let entry = plugins.entries().iter().find(|entry| entry.name == name && !entry.is_bundled());
        let old = OptionFuture::from(entry.map(|entry| plugins.examine(entry))).await.and_then(Result::ok);
        let other = old.clone().filter(|old| old.manifest.name != plugin.manifest.name);
        if let Some(other) = other.as_ref().filter(|_| !choices.may_replace) {
            let message = format!("[plugins.{name}] is another plugin, {}", quote(&other.manifest.name));
            return Err(InstallError::new(message, "add --replace, or choose another --name"));
        }
        // What the old version asked for and lacks, the operator took away.
        let newly = |wants: fn(&Manifest) -> &Vec<String>| {
            let is_old = |it: &&String| other.is_none() && old.iter().any(|old| wants(&old.manifest).contains(it));
            wants(&plugin.manifest).iter().filter(|it| !is_old(it)).cloned().collect()
        };
        let addition = Addition {
            source: remote.unwrap_or_else(|| copy_of_file(&name, &digest)),
            starts_afresh: other.is_some(),
            replaces: rivals(plugins, &plugin, &name, former.is_some(), choices.may_replace)?,
            http: newly(|manifest| &manifest.wants_http),
            secrets: newly(|manifest| &manifest.wants_secrets),
            settings: choices.settings,
            digest,
        };
        let config =
            edited(home, |text| edit::add(text, &name, &addition))?.1.plugins.remove(&name).unwrap_or_default();
        let seen = plugins.entries().iter().map(|entry| entry.name.clone()).collect();
        Ok(Self { name, plugin, config, former, component, addition, seen })
    }

    pub fn install(&self, home: &Home) -> Result<(), InstallError> {
        let _turn = take_turn(home)?;
        if let Some(new) = Config::load(home)?.plugins.keys().find(|name| !self.seen.contains(name)) {
            return Err(InstallError::new(format!("{} was added meanwhile", quote(new)), "run the command again"));
        }
        let (text, _) = edited(home, |text| edit::add(text, &self.name, &self.addition))?;
        let copy = own_copy(home, &self.name, &self.config);
        copy.iter().try_for_each(|path| replace_file(path, &self.component))?;
        save(home, &text)?;
        let old_copy = self.former.as_ref().and_then(|former| own_copy(home, &self.name, former));
        old_copy.filter(|old| Some(old) != copy.as_ref()).map(fs::remove_file);
        Ok(())
    }
}

async fn compile(plugins: &Plugins, name: &str, component: &[u8]) -> Result<Arc<Plugin>, InstallError> {
    let staged = NamedTempFile::new().and_then(|mut file| file.write_all(component).map(|()| file));
    let staged = staged.map_err(unwritable(&std::env::temp_dir()))?;
    match plugins.sandbox.open(name, staged.path(), plugins.outside.clone()).await {
        Ok(plugin) => Ok(plugin.with(PluginConfig::default(), plugins.outside.clone())),
        Err(failure) => Err(InstallError::new(
            failure.message.replacen(&format!("plugin `{name}`"), "the plugin", 1),
            failure.help.unwrap_or_default(),
        )),
    }
}

/// The plugins of other names that must be off for this one to have its types.
fn rivals(
    plugins: &Plugins,
    new: &Plugin,
    name: &str,
    has_table: bool,
    may_replace: bool,
) -> Result<Vec<String>, InstallError> {
    if plugins.entries().iter().any(|entry| entry.name == name && entry.is_bundled()) && (has_table || !may_replace) {
        // Under that name it would get the table's grants, and `remove` would take the table with it.
        let help = if has_table { "choose another name with --name" } else { "add --replace, or choose a --name" };
        return Err(InstallError::new(format!("a bundled plugin is called {}", quote(name)), help));
    }
    let others = plugins.enabled().filter(|other| other.name != name);
    let rivals: Vec<_> = others.filter_map(|other| Some((other, other.shared_type(new)?))).collect();
    match rivals.first().filter(|_| !may_replace) {
        Some((other, shared)) => Err(InstallError::new(
            format!("{other} already provides {}", quote(shared)),
            format!("add --replace to use {new} in its place"),
        )),
        // What a rival replaces must stay off when the rival is removed.
        None => {
            let entries = plugins.entries().iter().filter(|entry| rivals.iter().any(|(it, _)| it.name == entry.name));
            Ok(entries.flat_map(|entry| entry.config.replaces.iter().chain([&entry.name])).cloned().collect())
        }
    }
}

/// Gives the table that it removed.
pub fn remove(home: &Home, name: &str) -> Result<PluginConfig, InstallError> {
    let _turn = take_turn(home)?;
    let mut added = Config::load(home)?.plugins;
    added.retain(|_, config| config.source.is_some());
    let Some(config) = added.remove(name) else {
        let help = match &Vec::from_iter(added.keys())[..] {
            [] => String::new(),
            names => suggest(name, names) + "; ",
        };
        let help = format!("{help}to turn a bundled plugin off, set `enabled = false` under its [plugins.NAME]");
        return Err(InstallError::new(format!("berth.toml adds no plugin called {}", quote(name)), help));
    };
    save(home, &edited(home, |text| edit::remove(text, name))?.0)?;
    own_copy(home, name, &config).map(fs::remove_file);
    Ok(config)
}
