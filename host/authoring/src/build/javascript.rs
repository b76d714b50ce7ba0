//! Builds a JavaScript or TypeScript plugin with jco, which bundles it with the SDK and its packages.

use std::path::Path;

use berth_job::Diagnostic;

use super::signatures::CheckedWorld;
use super::tool::Tool;
use crate::Project;
use crate::files::{Result, write_file};

/// An SDK that has this file reads the signatures. A plugin may keep an older one.
const BOUNDARY: &str = "sdk/js/boundary.js";
const LOCAL_TOOLS: &str = "node_modules/.bin";
const HOW_TO_GET: &str = "run `npm install` here; that takes Node.js 20";

/// Runs jco's script in a Node.js that collects garbage on one thread, which halves its work: each growth of its
/// WebAssembly memory starts a collection. `NODE_OPTIONS` does not take that option. A jco that is not a script, such as
/// pnpm's wrapper, is run as it is.
fn jco(project: &Project) -> Tool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::iter::once(LOCAL_TOOLS.into()).chain(std::env::split_paths(&path));
    let program = folders.find_map(|folder| project.folder.join(folder).join("jco").canonicalize().ok());
    let Some(script) = program.filter(|program| program.extension().is_some_and(|ending| ending == "js")) else {
        return Tool::find(project, "jco", LOCAL_TOOLS, HOW_TO_GET);
    };
    let mut node = Tool::at(project, "jco", "node".into(), HOW_TO_GET);
    node.command.arg("--single-threaded-gc").arg(script);
    node
}

pub fn build(project: &Project, output: &Path) -> Result<()> {
    let has = |file: &str| project.folder.join(file).exists();
    // A plugin.js beside a plugin.ts may be what the author's own compiler made of it.
    let source = ["plugin.js", "plugin.ts"].into_iter().find(|file| has(file)).ok_or_else(|| {
        let message = format!("{} has no plugin.js or plugin.ts", project.folder.display());
        Diagnostic::invalid(message, "give one of those names to the file with the plugin's exports")
    })?;
    let world = if has(BOUNDARY) {
        let world = CheckedWorld::prepare(project)?;
        write_file(&project.folder.join("build/signatures.json"), world.signatures.to_string())?;
        world.name
    } else {
        project.prepare_world()?
    };
    let mut jco = jco(project);
    jco.command.args(["componentize", source, "--wit", "wit", "--world-name", &world]);
    jco.command.args(["--bundle", "--bundle-config", "sdk/js/bundler.js"]);
    jco.command.args(["--disable", "fetch-event", "--out"]).arg(output);
    jco.read().map(drop)
}
