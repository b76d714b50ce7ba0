//! Runs a language's toolchain in a plugin's folder.

mod c;
mod c_bindings;
mod component;
mod custom;
mod python;
mod rust;
mod tool;

use std::path::Path;

use self::tool::Tool;
use crate::files::Result;
use crate::scaffold::supply_missing_sdk;
use crate::{Language, Project};

/// Writes the component to `output`. The tools' own messages go to standard error.
pub fn build(project: &Project, output: &Path) -> Result<()> {
    supply_missing_sdk(&project.folder, project.language)?;
    match project.language {
        Language::C => c::build(project, output),
        Language::Other => custom::build(project, output),
        Language::Rust => rust::build(project, output),
        Language::Python => python::build(project, output),
        Language::JavaScript => build_javascript(project, output),
    }
}

fn build_javascript(project: &Project, output: &Path) -> Result<()> {
    let mut jco = Tool::find(project, "jco", "node_modules/.bin", "run `npm install` here; that takes Node.js 20");
    jco.command.args(["componentize", "plugin.js", "--wit", "wit", "--world-name", &project.prepare_world()?]);
    jco.command.args(["--bundle", "--bundle-config", "sdk/js/bundler.js"]);
    jco.command.args(["--disable", "fetch-event", "--out"]).arg(output);
    jco.read().map(drop)
}
