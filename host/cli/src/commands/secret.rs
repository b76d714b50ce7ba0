//! `berth secret`.

use berth_client::{HttpClient, ListedSecret};
use berth_job::{Code, Diagnostic, secrets};
use berth_store::{Keyring, Store, secret_in_environment};
use serde_json::json;

use crate::args::{Global, Secret};
use crate::client::{self, Subject};
use crate::display::{self, print_json, print_line, report};
use crate::exit::Exit;
use crate::prompt;
use crate::setup::{self, Setup};

pub async fn secret(global: &Global, command: &Secret) -> Result<Exit, Diagnostic> {
    let remote = client::remote(global, Subject::Node).await?;
    match command {
        Secret::Set { name, value } => set(global, remote, name, !value.is_empty()).await,
        Secret::List => list(global, remote).await,
        Secret::Remove { name } => remove(global, remote, name).await,
    }
    .map(|()| Exit::Success)
}

fn of_operator(store: &Store) -> Keyring<'_> {
    Keyring { store, user: None }
}

async fn set(global: &Global, remote: Option<HttpClient>, name: &str, has_value: bool) -> Result<(), Diagnostic> {
    // The error does not quote the name, since it may hold the value.
    if has_value || name.contains('=') {
        return Err(Diagnostic::invalid(
            "a value on the command line can be seen by other users, and stays in the shell's history",
            "give only the name, and the value at the prompt or on standard input",
        ));
    }
    secrets::check_name(name)?;
    let ask = || prompt::secret(&format!("value of {name}"));
    match &remote {
        Some(client) => client.set_secret(name, &ask()?).await?,
        None => of_operator(&Store::open(&setup::home(global)?)?).set(name, &ask()?)?,
    }
    let place = remote.map(|client| format!(" on {}", client.subject())).unwrap_or_default();
    report(global.json, &json!({"name": name}), &format!("stored the secret {name}{place}"))
}

async fn remove(global: &Global, remote: Option<HttpClient>, name: &str) -> Result<(), Diagnostic> {
    let rest = match remote {
        Some(client) => client.remove_secret(name).await.map(|()| format!(" on {}", client.subject()))?,
        None => {
            of_operator(&Store::open(&setup::home(global)?)?).remove(name).map_err(|error| match error.code {
                Code::NotFound => error.with_code(Code::Invalid),
                _ => error,
            })?;
            secret_in_environment(name).map_or("", |_| "; the variable of that name now takes its place").into()
        }
    };
    report(global.json, &json!({"name": name}), &format!("removed the secret {name}{rest}"))
}

async fn list(global: &Global, remote: Option<HttpClient>) -> Result<(), Diagnostic> {
    let secrets = match remote {
        Some(client) => client.secrets().await?,
        None => {
            let Setup { home, config, .. } = Setup::load(global)?;
            ListedSecret::all(&config, Store::open_existing(&home)?.as_ref().map(of_operator))?
        }
    };
    if global.json {
        return print_json(&secrets);
    }
    if secrets.is_empty() {
        return print_line("no secret is stored or granted; store one with `berth secret set NAME`");
    }
    let row = |it: ListedSecret| {
        [it.name, it.source, it.set_at.map(display::time).unwrap_or_default(), it.granted_to.join(", ")]
    };
    let head = ["NAME", "SOURCE", "SET", "GRANTED TO"].map(String::from);
    print_line(&display::table(&Vec::from_iter([head].into_iter().chain(secrets.into_iter().map(row)))).join("\n"))
}
