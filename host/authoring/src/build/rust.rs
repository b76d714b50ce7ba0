//! Builds a Rust plugin for whichever WebAssembly target is installed.

use std::path::{Path, PathBuf};

use berth_job::Diagnostic;
use serde_json::Value;

use super::component::{is_core_module, wrap};
use super::tool::Tool;
use crate::Project;
use crate::files::{Result, unusable, write_file};

/// The targets that a plugin can be built for. The first gives a component. The second gives a core module, which is
/// wrapped here.
const TARGETS: [&str; 2] = ["wasm32-wasip2", "wasm32-unknown-unknown"];
const HOW_TO_GET: &str = "install Rust from https://rustup.rs, and run `rustup target add wasm32-wasip2`";

pub fn build(project: &Project, output: &Path) -> Result<()> {
    let path = build_own_module(project)?;
    let built = std::fs::read(&path).map_err(unusable(&path))?;
    if !is_core_module(&built) {
        return write_file(output, built);
    }
    let help = "a dependency may need a browser or an operating system; `rustup target add wasm32-wasip2` may help";
    write_file(output, wrap(&built, help)?)
}

/// Crates that share a target folder and a library's name write one file, and Cargo takes it for each one's own. So a
/// note beside the file says which module came from which folder, and any other is built again.
fn build_own_module(project: &Project) -> Result<PathBuf> {
    let (path, was_fresh) = run_cargo(project)?;
    let note = path.with_extension("built-from");
    let describe = || -> Result<String> {
        let module = std::fs::read(&path).map_err(unusable(&path))?;
        Ok(format!("{} {}", berth_sandbox::digest_of(&module), project.folder.display()))
    };
    if was_fresh && std::fs::read_to_string(&note).ok() != Some(describe()?) {
        let original = path.with_file_name("deps").join(path.file_name().unwrap_or_default());
        std::fs::remove_file(original).ok();
        run_cargo(project)?;
    }
    write_file(&note, describe()?).map(|()| path)
}

/// Gives the module's path, and whether Cargo found nothing to compile for it.
fn run_cargo(project: &Project) -> Result<(PathBuf, bool)> {
    let mut cargo = Tool::at(project, "cargo", "cargo".into(), HOW_TO_GET);
    cargo.command.args(["build", "--release", "--lib", "--message-format=json-render-diagnostics"]);
    cargo.command.args(["--target", target(project)?]);
    built_file(&cargo.read()?, &project.folder.join("Cargo.toml")).ok_or_else(|| {
        Diagnostic::failed("cargo built no .wasm file", "set `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml")
    })
}

fn target(project: &Project) -> Result<&'static str> {
    let mut rustc = Tool::at(project, "rustc", std::env::var_os("RUSTC").unwrap_or("rustc".into()).into(), HOW_TO_GET);
    rustc.command.args(["--print", "sysroot"]);
    let libraries = Path::new(rustc.read()?.trim()).join("lib/rustlib");
    TARGETS.into_iter().find(|target| libraries.join(target).is_dir()).ok_or_else(|| {
        Diagnostic::invalid("this Rust has no WebAssembly target", "run `rustup target add wasm32-wasip2`")
    })
}

fn built_file(messages: &str, manifest: &Path) -> Option<(PathBuf, bool)> {
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut own =
        messages.filter(|it| it.get("manifest_path").and_then(Value::as_str).map(Path::new) == Some(manifest));
    own.find_map(|message| {
        let mut files = message.get("filenames")?.as_array()?.iter().filter_map(Value::as_str);
        files
            .find(|file| file.ends_with(".wasm"))
            .map(|file| (file.into(), message.get("fresh") == Some(&Value::Bool(true))))
    })
}
