//! Builds the committed plugin components, and records what they were built from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::shell::{Run, cargo, command, find, leave_out, root, say, search_path, target_folder, tools_folder};

const COMPILER: &str = "1.96.0";
const TARGET: &str = "wasm32-unknown-unknown";
/// Each holds a folder for each plugin, and their components in `dist`.
const FAMILIES: [&str; 2] = ["plugins", "tests/plugins"];
const SHARED_SOURCES: [&str; 3] = ["wit", "sdk/fields", "sdk/rust"];
const RECORD: &str = "plugins/dist/built.json";

struct Plugin {
    name: String,
    folder: PathBuf,
    component: PathBuf,
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn plugins() -> Result<Vec<Plugin>> {
    let mut plugins = Vec::new();
    for family in FAMILIES.map(|family| root().join(family)) {
        for folder in entries(&family)?.into_iter().filter(|folder| folder.join("Cargo.toml").exists()) {
            let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            plugins.push(Plugin { component: family.join(format!("dist/{name}.wasm")), name, folder });
        }
    }
    Ok(plugins)
}

fn hash_sources(path: &Path, hasher: &mut Sha256) -> Result<()> {
    if path.is_dir() {
        return entries(path)?.iter().try_for_each(|entry| hash_sources(entry, hasher));
    }
    let is_source = [".rs", ".wit", ".schema.json"].iter().any(|ending| path.to_string_lossy().ends_with(ending));
    if is_source || path.ends_with("Cargo.toml") {
        hasher.update(path.strip_prefix(root())?.as_os_str().as_encoded_bytes());
        hasher.update(Sha256::digest(fs::read_to_string(path)?.replace("\r\n", "\n")));
    }
    Ok(())
}

impl Plugin {
    fn digests(&self) -> Result<Value> {
        let mut sources = Sha256::new();
        for folder in SHARED_SOURCES.map(|shared| root().join(shared)).iter().chain([&self.folder]) {
            hash_sources(folder, &mut sources)?;
        }
        let component = Sha256::digest(fs::read(&self.component)?);
        Ok(json!({"sources": hex::encode(sources.finalize()), "component": hex::encode(component)}))
    }

    /// One at a time, so that a plugin's bytes do not depend on the features that another turns on.
    fn build(&self, compiler: &Path) -> Result<Vec<u8>> {
        let package = format!("berth-plugin-{}", self.name);
        let output = target_folder().join("plugins");
        let mut build = cargo(&["build", "--locked", "--profile", "plugin", "--target", TARGET, "-p", &package]);
        build.env("PATH", format!("{}:{}", compiler.display(), search_path())).env("RUSTC", compiler.join("rustc"));
        build.env("CARGO_ENCODED_RUSTFLAGS", remapped_paths()?.join("\x1f")).arg("--target-dir").arg(&output).run()?;
        let module = fs::read(output.join(format!("{TARGET}/plugin/{}.wasm", package.replace('-', "_"))))?;
        wit_component::ComponentEncoder::default().validate(true).module(&module)?.encode()
    }
}

fn home() -> Result<PathBuf> {
    std::env::home_dir().context("HOME is not set")
}

/// Panic messages hold the paths of source files, which differ between machines.
fn remapped_paths() -> Result<Vec<String>> {
    let cargo_home =
        std::env::var_os("CARGO_HOME").map_or_else(|| Ok(home()?.join(".cargo")), |path| anyhow::Ok(path.into()))?;
    let registries = entries(&cargo_home.join("registry/src"))?.into_iter().map(|registry| (registry, "crates"));
    let paths = [(root().to_owned(), "berth")].into_iter().chain(registries);
    Ok(paths.map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())).collect())
}

/// The `bin` folder of the pinned compiler: one that is installed, else micromamba's, else rustup's.
pub fn compiler() -> Result<PathBuf> {
    let private = tools_folder().join(format!("rust-{COMPILER}"));
    let of_rustup =
        || command("rustup", &["run", COMPILER, "rustc", "--print", "sysroot"]).env("RUSTUP_AUTO_INSTALL", "0").read();
    let installed = || {
        let mut sysroots = [private.clone()].into_iter().chain(of_rustup().map(PathBuf::from));
        sysroots.find(|sysroot| sysroot.join("lib/rustlib").join(TARGET).exists()).map(|sysroot| sysroot.join("bin"))
    };
    if let Some(found) = installed() {
        return Ok(found);
    }
    if find("micromamba").is_some() {
        say(format!("installing Rust {COMPILER} for {TARGET} in {}", private.display()));
        let packages = [format!("rust={COMPILER}"), format!("rust-std-{TARGET}={COMPILER}")];
        command("micromamba", &["create", "-y", "-q", "-c", "conda-forge", "-p"]).arg(&private).args(packages).run()?;
    } else {
        say(format!("installing Rust {COMPILER} for {TARGET} with rustup"));
        command("rustup", &["toolchain", "install", COMPILER, "--profile", "minimal", "--target", TARGET]).run()?;
    }
    installed().with_context(|| format!("install Rust {COMPILER} with the {TARGET} target"))
}

fn record() -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(root().join(RECORD))?)?)
}

pub fn rebuild(only_check: bool) -> Result<()> {
    let compiler = compiler()?;
    let version = command(compiler.join("rustc"), &["-vV"]).read()?;
    let origin = if compiler.with_file_name("conda-meta").exists() { "from conda-forge" } else { "from rustup" };
    let telling = version.lines().filter(|line| line.starts_with("rustc") || line.starts_with("host"));
    let build = telling.chain([origin]).collect::<Vec<_>>().join(", ");
    let is_same_build = record().is_ok_and(|record| record.get("compiler").is_some_and(|known| *known == build));
    let mut digests = Map::new();
    for plugin in plugins()? {
        let bytes = plugin.build(&compiler)?;
        match (fs::read(&plugin.component).is_ok_and(|committed| committed == bytes), only_check) {
            (true, _) => {}
            (false, true) if is_same_build => bail!("{} is out of date: run `cargo xtask plugins`", plugin.name),
            (false, true) => {
                leave_out(format!("the comparison of {}, since the compiler is another build", plugin.name))?
            }
            (false, false) => {
                ensure!(
                    plugin.component.parent().is_some_and(|dist| fs::create_dir_all(dist).is_ok()),
                    "no dist folder"
                );
                say(format!("writing {} ({} KB)", plugin.name, bytes.len() / 1000));
                fs::write(&plugin.component, bytes)?;
            }
        }
        digests.insert(plugin.name.clone(), plugin.digests()?);
    }
    if !only_check {
        fs::write(root().join(RECORD), format!("{:#}\n", json!({"compiler": build, "plugins": digests})))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn committed_components_were_built_from_todays_sources() {
        let record = record().unwrap();
        let plugins = plugins().unwrap();
        assert_eq!(record["plugins"].as_object().unwrap().len(), plugins.len());
        for plugin in plugins {
            let advice = format!("{} changed: run `cargo xtask plugins`", plugin.name);
            assert_eq!(record["plugins"][&plugin.name], plugin.digests().unwrap(), "{advice}");
        }
    }
}
