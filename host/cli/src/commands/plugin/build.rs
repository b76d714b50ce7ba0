//! `berth plugin build`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use berth_authoring::{BuildInputs, COMPONENT, Project, UNCHECKED_COMPONENT};
use berth_job::units::Size;
use berth_job::{Code, Diagnostic};
use berth_provenance::without_signature;
use berth_sandbox::{Plugin, Sandbox, digest_of};
use serde_json::json;

use super::loading::open;
use crate::args::Global;
use crate::display::{Spinner, report};
use crate::exit::Exit;
use crate::setup;

pub async fn build(global: &Global, folder: &Path, is_forced: bool) -> Result<Exit, Diagnostic> {
    let project = Project::open(folder)?;
    let home = setup::home(global)?;
    let sandbox = Sandbox::reusing_functions(&home.compiled_plugins(), &project.code_family())?;
    let path = project.folder.join(COMPONENT);
    if is_forced {
        berth_authoring::forget_last_build(&project);
    }
    let inputs = BuildInputs::read(&home, &project);
    let mut is_new = false;
    if is_forced || !inputs.are_built() {
        let unchecked = project.folder.join(UNCHECKED_COMPONENT);
        let built = replace_component(&project, &sandbox, &unchecked).await;
        fs::remove_file(&unchecked).ok();
        let (digest, is_changed) = built?;
        is_new = is_changed;
        inputs.record(&digest);
    }
    let plugin = open(&sandbox, &path).await?;
    let bytes = path.metadata().map_err(unwritable(&path))?.len();
    let document = json!({
        "path": path,
        "name": plugin.name,
        "version": plugin.manifest.version,
        "digest": format!("sha256:{}", plugin.digest),
        "bytes": bytes,
        "changed": is_new,
    });
    let shown = folder.join(COMPONENT);
    let shown = shown.strip_prefix(".").unwrap_or(&shown).display();
    let text = format!("built {plugin}: {shown} ({}){}", Size(bytes), if is_new { "" } else { ", with no change" });
    report(global.json, &document, &text).map(|()| Exit::Success)
}

fn unwritable(path: &Path) -> impl FnOnce(std::io::Error) -> Diagnostic {
    move |cause| Diagnostic::invalid(format!("cannot write {}: {cause}", path.display()), "check it")
}

/// Builds the component, and puts it in place if it loads. Returns its digest, and whether it differs from the last.
async fn replace_component(
    project: &Project,
    sandbox: &Arc<Sandbox>,
    unchecked: &Path,
) -> Result<(String, bool), Diagnostic> {
    berth_authoring::build(project, unchecked)?;
    let digest = check(sandbox, unchecked).await?.digest.clone();
    sandbox.unindex(unchecked);
    let path = project.folder.join(COMPONENT);
    let old = fs::read(&path).ok();
    if old.as_deref().is_some_and(|old| digest_of(&without_signature(old)) == digest) {
        return Ok((digest, false));
    }
    // A Python plugin's compiled form is tens of megabytes, and each build has its own.
    if let Some(old) = &old {
        sandbox.forget(&digest_of(old));
        sandbox.unindex(&path);
    }
    fs::rename(unchecked, &path).map_err(unwritable(&path))?;
    Ok((digest, true))
}

async fn check(sandbox: &Arc<Sandbox>, unchecked: &Path) -> Result<Arc<Plugin>, Diagnostic> {
    let _progress = Spinner::start("compiling the component to check it");
    open(sandbox, unchecked).await.map_err(|mut error| {
        error.message = error.message.replace(&format!("plugin `{}`", unchecked.display()), "the plugin");
        error.with_code(Code::Failed)
    })
}
