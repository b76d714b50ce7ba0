//! `berth plugin add` and `berth plugin remove`.

use berth_client::HttpClient;
use berth_job::{Code, Diagnostic};
use berth_net::Login;
use berth_plugins::{self as plugins, Choices, Fetched, KeyChoice, PluginReport, Proposal, Succession};
use berth_sandbox::State;
use berth_store::{Home, Store};
use serde_json::json;

use super::describe::offer;
use super::loading::sandbox;
use super::sign::public_key;
use crate::args::{AddPlugin, Global};
use crate::display::{Spinner, counted, print_error_stream, report};
use crate::exit::Exit;
use crate::prompt;
use crate::setup::{self, Setup};

/// The login of a `--username`, whose password is asked for.
pub(super) fn login(username: Option<&str>) -> Result<Option<Login>, Diagnostic> {
    let Some(username) = username else { return Ok(None) };
    Ok(Some(Login { username: username.into(), password: prompt::secret("password")? }))
}

pub(super) async fn fetch(setup: &Setup, source: &str, login: Option<&Login>) -> Result<Fetched, Diagnostic> {
    let progress = plugins::is_remote(source).then(|| Spinner::start("fetching the plugin"));
    let on_progress = |done, total| progress.iter().for_each(|progress| progress.set_bytes(done, total));
    let fetched = plugins::fetch(&setup.client, source, login, on_progress).await;
    fetched.map_err(|error| if progress.is_some() { error.with_code(Code::Failed) } else { error })
}

pub async fn add(global: &Global, options: &AddPlugin) -> Result<Exit, Diagnostic> {
    let setup = Setup::load(global)?;
    let key = options.key.as_deref().map(public_key).transpose()?;
    let login = login(options.username.as_deref())?;
    let Some(source) = &options.source else { return fetch_missing(global, &setup, login.as_ref()).await };
    let fetched = fetch(&setup, source, login.as_ref()).await?;
    let installed = setup.plugins_quietly().await?;
    let choices = Choices {
        name: options.name.clone(),
        digest: options.digest.clone(),
        key: KeyChoice { key, may_change: options.change_key },
        is_upgrade: options.upgrade,
        may_replace: options.replace,
        settings: options.set.clone(),
        unset: options.unset.clone(),
    };
    let progress = Spinner::start("compiling the plugin");
    let proposal = Proposal::new(&setup.home, &installed, fetched, choices).await?;
    drop(progress);
    let done = format!("added [plugins.{}] to {}", proposal.name, setup.home.config().display());
    install_with_consent(global, &setup, &proposal, options.yes, done).await
}

/// Shows what would change, asks unless the operator `has_agreed`, installs, and reports `text`.
pub(super) async fn install_with_consent(
    global: &Global,
    setup: &Setup,
    proposal: &Proposal,
    has_agreed: bool,
    mut text: String,
) -> Result<Exit, Diagnostic> {
    let described = PluginReport::of(&proposal.name, &proposal.config, Ok(&proposal.plugin));
    print_error_stream(&offer(&described, proposal));
    let (question, refusal) = match proposal.succession {
        Succession::Rollback => ("Roll it back, with these grants?", "the plugin was not rolled back"),
        _ => ("Add it, with these grants?", "the plugin was not added"),
    };
    if !has_agreed && !prompt::confirm(question)? {
        return Err(Diagnostic::invalid(refusal, "nothing was changed").with_code(Code::Failed));
    }
    proposal.install(&setup.home)?;
    // Loading the plugin indexes it, so that the next job starts at once.
    Setup::load(global)?.plugins().await?;
    text += reload_daemon(&setup.home).await?;
    let stored = Store::open_existing(&setup.home)?.map(|store| store.secret_names()).transpose()?.unwrap_or_default();
    for name in proposal.config.grants.secrets().iter().filter(|name| !stored.iter().any(|(it, _)| it == *name)) {
        text += &format!("\nto give it the secret {name}, run `berth secret set {name}`");
    }
    report(global.json, &described, &text).map(|()| Exit::Success)
}

/// Fetches the missing plugins that `berth.toml` names. It grants and pins them already, so there is nothing to ask.
async fn fetch_missing(global: &Global, setup: &Setup, login: Option<&Login>) -> Result<Exit, Diagnostic> {
    let installed = setup.plugins_quietly().await?;
    let mut fetched = Vec::new();
    for entry in installed.entries().iter().filter(|it| matches!(it.state, State::Broken(_)) && !it.config.lacks_pin())
    {
        if let Some(source) = entry.config.remote() {
            plugins::keep_copy(&setup.home, &installed, entry, &fetch(setup, source, login).await?)?;
            fetched.push(&entry.name);
        }
    }
    let progress = (!fetched.is_empty()).then(|| Spinner::start("compiling"));
    setup.plugins().await?;
    drop(progress);
    let text: String = match fetched.len() {
        0 => {
            "berth.toml names no plugin that must be fetched; to add one, name its file, URL or oci:// reference".into()
        }
        count => format!("fetched {}{}", counted(count, "plugin"), reload_daemon(&setup.home).await?),
    };
    report(global.json, &json!({"fetched": fetched}), &text).map(|()| Exit::Success)
}

pub async fn remove(global: &Global, name: &str) -> Result<Exit, Diagnostic> {
    let home = setup::home(global)?;
    let removed = plugins::remove(&home, name)?;
    let sandbox = sandbox(global)?;
    if let Some(digest) = &removed.digest {
        sandbox.forget(digest);
    }
    let text = format!("removed [plugins.{name}] from {}{}", home.config().display(), reload_daemon(&home).await?);
    report(global.json, &json!({"name": name}), &text).map(|()| Exit::Success)
}

/// Has the folder's daemon take up a change of its plugins, if one runs. Gives the line that says so.
pub(super) async fn reload_daemon(home: &Home) -> Result<&'static str, Diagnostic> {
    let reload = async {
        let Some(daemon) = HttpClient::to_daemon(home).await? else { return Ok("") };
        match daemon.reload().await {
            Ok(_) => Ok("\nthe running daemon has been reloaded"),
            // `berth work` on a market answers so.
            Err(error) if error.code == Code::Conflict => {
                Ok("\nthe running daemon goes on as before until you start it again")
            }
            Err(error) => Err(error),
        }
    };
    let unchanged =
        |error: Diagnostic| error.context("berth.toml is changed, but the running daemon goes on as before");
    reload.await.map_err(|error| unchanged(error).with_code(Code::Failed))
}
