//! `berth plugin push`.

use std::collections::BTreeMap;

use berth_job::{Code, Diagnostic};
use berth_net::{Publication, Pushed};
use berth_sandbox::{MAX_COMPONENT_BYTES, Plugin, digest_of};
use serde_json::json;

use super::add::login;
use super::loading::{open, sandbox};
use crate::args::{Global, PushPlugin};
use crate::display::{Spinner, report};
use crate::exit::Exit;
use crate::setup::Setup;

pub async fn push(global: &Global, PushPlugin { reference, file, username }: &PushPlugin) -> Result<Exit, Diagnostic> {
    let reference = reference.strip_prefix("oci://").filter(|it| berth_net::is_oci_reference(it) && !it.contains('@'));
    let reference = reference.ok_or_else(|| {
        Diagnostic::invalid("a plugin is pushed to a tag in an OCI registry", "write oci://REGISTRY/NAME:TAG")
    })?;
    let setup = Setup::load(global)?;
    let login = login(username.as_deref())?;
    let progress = Spinner::start("compiling the component to check it");
    let plugin = open(&sandbox(global)?, file).await?;
    drop(progress);
    let component = berth_store::read_file(file, MAX_COMPONENT_BYTES as u64).ok();
    let component = component.filter(|component| digest_of(component) == plugin.digest).ok_or_else(|| {
        Diagnostic::invalid(format!("{} changed while it was checked", file.display()), "run the command again")
    })?;
    let publication = Publication {
        component: component.into(),
        file_name: format!("{}.wasm", plugin.manifest.name),
        imports: &plugin.contract.imports,
        exports: &plugin.contract.exports,
        annotations: annotations(&plugin),
    };
    let progress = Spinner::start("pushing the plugin");
    let pushed = setup.client.push_component(reference, login.as_ref(), publication).await;
    drop(progress);
    let Pushed { repository, tag, manifest_digest } =
        pushed.map_err(|error| error.context("cannot push the plugin").with_code(Code::Failed))?;

    let reference = format!("oci://{repository}:{tag}");
    let digest = format!("sha256:{}", plugin.digest);
    let signer = plugin.provenance.signer().map(|key| key.fingerprint());
    let text = format!(
        "pushed {plugin} to {reference}\n  component  {digest}\n  manifest   {manifest_digest}\n  signed by  {}",
        signer.as_deref().unwrap_or("nobody; `berth plugin sign` signs it")
    );
    let document =
        json!({"reference": reference, "digest": digest, "manifestDigest": manifest_digest, "signer": signer});
    report(global.json, &document, &text).map(|()| Exit::Success)
}

/// What a registry's pages show of it.
fn annotations(plugin: &Plugin) -> BTreeMap<String, String> {
    let claims = plugin.provenance.claims.clone();
    let known = [
        ("version", Some(plugin.manifest.version.clone())),
        ("description", Some(plugin.manifest.summary.clone())),
        ("authors", claims.authors),
        ("source", claims.repository),
        ("licenses", claims.license),
    ];
    known.into_iter().filter_map(|(key, text)| Some((format!("org.opencontainers.image.{key}"), text?))).collect()
}
