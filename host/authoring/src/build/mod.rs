//! Runs a language's toolchain in a plugin's folder.

mod c;
mod c_bindings;
mod component;
mod custom;
mod javascript;
mod python;
mod rust;
mod signatures;
mod tool;

use std::path::Path;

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
        Language::JavaScript | Language::TypeScript => javascript::build(project, output),
    }?;
    crate::claims::write_claims(project, output)
}

/// Removes what a build would otherwise reuse from the last one.
pub fn forget_last_build(project: &Project) {
    if project.language == Language::C {
        std::fs::remove_dir_all(project.folder.join(c::BUILT_SDK)).ok();
    }
}
