//! `berth plugin build`.

use std::fs;
use std::path::Path;

use berth_authoring::{COMPONENT, Project};
use berth_job::units::Size;
use berth_job::{Code, Diagnostic};
use berth_sandbox::digest_of;
use serde_json::json;

use super::loading::{open, sandbox};
use crate::args::Global;
use crate::display::{Spinner, report};
use crate::exit::Exit;

/// The name of a new component until it is checked, so that a failed build leaves the last good one in place.
const UNCHECKED: &str = "unchecked.wasm";

pub async fn build(global: &Global, folder: &Path) -> Result<Exit, Diagnostic> {
    let project = Project::open(folder)?;
    let sandbox = sandbox(global)?;
    let unchecked = project.folder.join(UNCHECKED);
    let path = project.folder.join(COMPONENT);
    let checked = async {
        berth_authoring::build(&project, &unchecked)?;
        let _progress = Spinner::start("compiling the component to check it");
        open(&sandbox, &unchecked).await.map_err(|mut error| {
            error.message = error.message.replace(&format!("plugin `{}`", unchecked.display()), "the plugin");
            error.with_code(Code::Failed)
        })
    };
    let plugin = checked.await.inspect_err(|_| drop(fs::remove_file(&unchecked)))?;
    // A Python plugin's compiled form is tens of megabytes, and each build has its own.
    fs::read(&path)
        .ok()
        .map(|old| digest_of(&old))
        .filter(|old| *old != plugin.digest)
        .inspect(|old| sandbox.forget(old));
    let bytes = fs::rename(&unchecked, &path).and_then(|()| path.metadata()).map(|file| file.len());
    let bytes =
        bytes.map_err(|cause| Diagnostic::invalid(format!("cannot write {}: {cause}", path.display()), "check it"))?;
    let name = &plugin.name;
    let version = &plugin.manifest.version;
    let digest = format!("sha256:{}", plugin.digest);
    let document = json!({"path": path, "name": name, "version": version, "digest": digest, "bytes": bytes});
    let shown = folder.join(COMPONENT);
    let text = format!("built {plugin}: {} ({})", shown.strip_prefix(".").unwrap_or(&shown).display(), Size(bytes));
    report(global.json, &document, &text).map(|()| Exit::Success)
}
