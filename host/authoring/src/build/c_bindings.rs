//! Generates a C plugin's bindings with wit-bindgen.

use std::path::Path;

use berth_job::Diagnostic;
use wit_bindgen_core::Files;

use super::component::read_world;
use crate::Project;
use crate::files::{Result, write_file};

/// Writes `wit.h`, `wit.c` and `wit_component_type.o` to `folder`.
pub(super) fn generate(project: &Project, world: &str, folder: &Path) -> Result<()> {
    let (mut resolve, world) = read_world(project, world)?;
    let items =
        resolve.worlds.get(world).into_iter().flat_map(|world| world.imports.keys().chain(world.exports.keys()));
    // A function is then `http_send` and not `berth_plugin_http_send`.
    let short_name = |id: String| {
        let name = id.strip_prefix("berth:plugin/")?.split('@').next()?.replace('-', "_");
        Some((id, name))
    };
    let options = wit_bindgen_c::Opts {
        // A call that returns while it still holds a borrowed handle traps.
        autodrop_borrows: wit_bindgen_c::Enabled::Yes,
        rename: items.map(|key| resolve.name_world_key(key)).filter_map(short_name).collect(),
        rename_world: Some("wit".into()),
        ..Default::default()
    };
    let mut files = Files::default();
    options.build().generate(&mut resolve, world, &mut files).map_err(|cause| {
        let help = "`berth plugin wit wit` writes Berth's own files anew";
        Diagnostic::failed(format!("wit/ has no bindings in C: {cause:#}"), help)
    })?;
    files.iter().try_for_each(|(name, content)| write_file(&folder.join(name), content))
}
