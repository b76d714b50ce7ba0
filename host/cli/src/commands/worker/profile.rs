//! `berth worker profile`.

use std::path::Path;

use berth_workers::{NODE_PORT, Profile};
use serde_json::json;

use super::session::{manager, registry};
use crate::args::Global;
use crate::args::worker::{NewProfile, Profile as Command};
use crate::display::{report, workers as text};
use berth_job::Diagnostic;

const MAX_KEY_BYTES: u64 = 16 << 10;

/// Reads a public SSH key. Errors never quote the file, since it may be the private key.
fn public_key(path: &Path) -> Result<String, Diagnostic> {
    let error = |cause| {
        Diagnostic::invalid(format!("cannot use {}: {cause}", path.display()), "name a file such as id_ed25519.pub")
    };
    let bytes = berth_store::read_file(path, MAX_KEY_BYTES).map_err(|cause| error(cause.to_string()))?;
    let text = berth_job::text::decode(&bytes).map_err(|cause| error(cause.to_string()))?;
    let is_key = |line: &&str| {
        ["ssh-", "ecdsa-", "sk-"].iter().any(|it| line.starts_with(it)) && !line.contains(char::is_control)
    };
    Some(text.trim()).filter(is_key).map(Into::into).ok_or_else(|| error("it is not one public SSH key".into()))
}

fn described(options: &NewProfile) -> Result<Profile, Diagnostic> {
    let is_node = options.needs.node;
    let secret =
        |text: &String| text.split_once('=').map_or((text.clone(), text.clone()), |(it, of)| (it.into(), of.into()));
    let mut ports = Vec::from_iter(is_node.then_some(NODE_PORT));
    for port in &options.port {
        ports.extend((!ports.contains(port)).then_some(port));
    }
    Ok(Profile {
        name: options.name.clone(),
        image: options.image.clone(),
        args: options.args.clone(),
        clouds: options.needs.cloud.clone(),
        query: options.needs.query(),
        env: options.env.iter().cloned().collect(),
        secret_env: options.secret_env.iter().map(secret).collect(),
        token_secret: options.token_secret.clone(),
        token_env: if is_node { "BERTH_API_TOKEN".into() } else { options.token_env.clone() },
        ports,
        ssh_keys: options.ssh_key.iter().map(|path| public_key(path)).collect::<Result<_, _>>()?,
        is_node,
        plain_http: options.plain_http,
        idle_seconds: options.idle,
        lifetime_seconds: options.lifetime,
    })
}

pub async fn profile(global: &Global, command: &Command) -> Result<(), Diagnostic> {
    match command {
        Command::Add(options) => {
            let profile = described(options)?;
            let manager = manager(global).await?;
            manager.check_cloud_names(&profile.clouds)?;
            manager.registry.add_profile(&profile)?;
            report(global.json, &profile, &format!("added; rent one with `berth worker provision {}`", profile.name))
        }
        Command::List => {
            let all = registry(global)?.profiles()?;
            let none = "no profiles; make one with `berth worker profile add`";
            report(global.json, &all, &if all.is_empty() { none.into() } else { text::profiles(&all) })
        }
        Command::Remove { name } => {
            registry(global)?.remove_profile(name)?;
            report(global.json, &json!({"removed": name}), &format!("removed {name}; its workers stay as they are"))
        }
    }
}
