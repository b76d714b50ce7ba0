//! `berth login` and `berth logout`.

use berth_job::units::now_ms;
use berth_sources::flashml;
use berth_store::Store;
use serde_json::json;

use crate::args::{Coordinator, Global, Login};
use crate::display::{print_error_stream, printable, report};
use crate::exit::{Exit, Refusal};
use crate::prompt;
use crate::setup::Setup;

fn open(global: &Global, options: &Coordinator) -> Result<(flashml::Login, Store), Refusal> {
    let Setup { home, config, client } = Setup::load(global)?;
    let url = options.url.clone().or(config.work.coordinator);
    let url = url.ok_or_else(|| {
        Refusal::new("no coordinator is named", "give its URL, or set `work.coordinator` in berth.toml")
    })?;
    Ok((flashml::Login::new(client, &url)?, Store::open(&home)?))
}

pub async fn login(global: &Global, options: &Login) -> Result<Exit, Refusal> {
    let (login, store) = open(global, &options.coordinator)?;
    let token = if options.token {
        prompt::secret("token")?
    } else {
        let code = login.ask_for_code(&store).await?;
        print_error_stream(&printable(&format!(
            "open {} and enter the code {}",
            code.verification_uri, code.user_code
        )));
        login.await_token(&code).await.map_err(|error| Refusal::from(error).into_failure())?
    };
    let (name, coordinator) = (login.token_name(), login.coordinator());
    store.set_secret(&name, &token, now_ms())?;
    let text = format!("stored the token for {coordinator}; start `berth work --coordinator {coordinator}`");
    report(global.json, &json!({"coordinator": coordinator, "secret": name}), &text).map(|()| Exit::Success)
}

pub fn logout(global: &Global, options: &Coordinator) -> Result<Exit, Refusal> {
    let (login, store) = open(global, options)?;
    let (removed, coordinator) = (store.remove_secret(&login.token_name())?, login.coordinator());
    let text = format!("{} token for {coordinator}", if removed { "removed the" } else { "there was no" });
    report(global.json, &json!({"coordinator": coordinator, "removed": removed}), &text).map(|()| Exit::Success)
}
