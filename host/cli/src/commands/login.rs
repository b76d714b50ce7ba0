//! `berth login` and `berth logout`.

use berth_job::Code;
use berth_job::units::now_ms;
use berth_store::Store;
use serde_json::json;

use crate::args::{Coordinator, Global, Login};
use crate::display::{print_error_stream, printable, report};
use crate::exit::Exit;
use crate::prompt;
use crate::setup::Setup;
use berth_job::Diagnostic;

fn open(global: &Global, options: &Coordinator) -> Result<(berth_sources::Login, Store), Diagnostic> {
    let Setup { home, config, client } = Setup::load(global)?;
    let url = options.url.clone().or(config.work.coordinator);
    let url = url.ok_or_else(|| {
        Diagnostic::invalid("no coordinator is named", "give its URL, or set `work.coordinator` in berth.toml")
    })?;
    Ok((berth_sources::Login::new(client, &url)?, Store::open(&home)?))
}

pub async fn login(global: &Global, options: &Login) -> Result<Exit, Diagnostic> {
    let (login, store) = open(global, &options.coordinator)?;
    let token = if options.token {
        prompt::secret("token")?
    } else {
        let code = login.ask_for_code(&store).await?;
        print_error_stream(&printable(&format!(
            "open {} and enter the code {}",
            code.verification_uri, code.user_code
        )));
        login.await_token(&code).await.map_err(|error| Diagnostic::from(error).with_code(Code::Failed))?
    };
    let name = login.token_name();
    let coordinator = login.coordinator();
    store.set_secret(&name, &token, now_ms())?;
    let text = format!("stored the token for {coordinator}; start `berth work --coordinator {coordinator}`");
    report(global.json, &json!({"coordinator": coordinator, "secret": name}), &text).map(|()| Exit::Success)
}

pub fn logout(global: &Global, options: &Coordinator) -> Result<Exit, Diagnostic> {
    let (login, store) = open(global, options)?;
    let removed = store.remove_secret(&login.token_name())?;
    let coordinator = login.coordinator();
    let text = format!("{} token for {coordinator}", if removed { "removed the" } else { "there was no" });
    report(global.json, &json!({"coordinator": coordinator, "removed": removed}), &text).map(|()| Exit::Success)
}
