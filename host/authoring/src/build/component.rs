//! Reads a plugin's WIT, and wraps a core module as a component.

use berth_job::Diagnostic;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER,
};
use wit_component::ComponentEncoder;
use wit_parser::{Resolve, WorldId};

use crate::Project;
use crate::files::Result;

/// Parses the project's `wit/`, and finds the world of this name in it.
pub(super) fn read_world(project: &Project, name: &str) -> Result<(Resolve, WorldId)> {
    let mut resolve = Resolve::new();
    let package = resolve.push_dir(project.folder.join("wit")).map(|(package, _)| package);
    let world = package.and_then(|package| resolve.select_world(&[package], Some(name))).map_err(|cause| {
        let message = format!("wit/ cannot be read: {}", resolve.render_error(&cause));
        Diagnostic::invalid(message, "`berth plugin wit wit` writes Berth's own files anew")
    })?;
    Ok((resolve, world))
}

pub(super) fn is_core_module(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\0asm\x01\0")
}

/// Makes a component of a module that holds its world. What it imports of WASI preview 1 is adapted to WASI 0.2.
pub(super) fn wrap(module: &[u8], help: &str) -> Result<Vec<u8>> {
    let mut encoder = ComponentEncoder::default();
    let adapted = encoder.validate(true).module(module).and_then(|encoder| encoder.adapter(ADAPTER_NAME, ADAPTER));
    adapted
        .and_then(ComponentEncoder::encode)
        .map_err(|cause| Diagnostic::failed(format!("the module cannot become a component: {cause:#}"), help))
}
