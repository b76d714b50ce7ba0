//! Builds a plugin with the author's own command.

use std::path::Path;

use berth_job::Diagnostic;
use wit_component::{StringEncoding, embed_component_metadata, metadata};

use super::component::{is_core_module, read_world, wrap};
use super::tool::Tool;
use crate::files::{Result, unusable, write_file};
use crate::plugin_file::{PLUGIN_FILE, PluginFile};
use crate::{COMPONENT, Project};

const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const ABI_HELP: &str =
    "its imports and exports must have the names and types of the canonical ABI; README.md says more";

pub fn build(project: &Project, output: &Path) -> Result<()> {
    let file = PluginFile::read(&project.folder)?;
    let Some(build) = file.build.filter(|build| !build.command.trim().is_empty()) else {
        let help = "set `command` under [build] to what compiles the plugin, and `output` to the file that it writes";
        return Err(Diagnostic::invalid(format!("{PLUGIN_FILE} has no build command"), help));
    };
    let path = project.folder.join(&build.output);
    if path == project.folder.join(COMPONENT) || path == output {
        let message = format!("the `output` of {PLUGIN_FILE} is {}, which Berth writes", build.output.display());
        return Err(Diagnostic::invalid(message, "have the command write another file, such as build/module.wasm"));
    }
    let world = project.prepare_world_with(build.schemas)?;
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder).map_err(unusable(folder))?;
    }
    let mut shell = Tool::at(project, "the build command", "/bin/sh".into(), "it needs /bin/sh");
    shell.command.args(["-ec", &build.command]).env("BERTH_WORLD", &world);
    shell.run()?;

    let unfit = |cause: &dyn std::fmt::Display| {
        let help = format!("set `output` in {PLUGIN_FILE} to the .wasm file that the command writes");
        Diagnostic::failed(format!("cannot use the build's output {}: {cause}", build.output.display()), help)
    };
    let built = berth_store::read_file(&path, MAX_OUTPUT_BYTES).map_err(|cause| unfit(&cause))?;
    if !built.starts_with(b"\0asm") {
        return Err(unfit(&"it is not WebAssembly"));
    }
    if !is_core_module(&built) {
        return write_file(output, built);
    }
    write_file(output, wrap(&with_world(project, &world, built)?, ABI_HELP)?)
}

/// Adds the world to a module, unless a generator of bindings has put one there.
fn with_world(project: &Project, world: &str, mut module: Vec<u8>) -> Result<Vec<u8>> {
    let fault = |cause| Diagnostic::failed(format!("the module cannot be read: {cause:#}"), "check the build command");
    let (without_world, _) = metadata::decode(&module).map_err(fault)?;
    if without_world.is_none() {
        let (resolve, world) = read_world(project, world)?;
        embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8).map_err(fault)?;
    }
    Ok(module)
}
