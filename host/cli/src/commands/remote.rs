//! `berth remote`.

use berth_client::{Identity, Remote, Remotes, node_url};
use berth_job::{Code, Diagnostic};
use berth_net::Fingerprint;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde_json::json;

use crate::args::{self, Global, NewRemote};
use crate::client::{LOCAL, check_remote, registry, rented_nodes};
use crate::display::{print_error_stream, report, table, warn};
use crate::exit::Exit;
use crate::prompt;
use crate::setup::{self, Setup};

#[derive(Serialize)]
struct Listed {
    name: String,
    url: Option<String>,
    fingerprint: Option<Fingerprint>,
    /// Whether it is a rented worker.
    rented: bool,
    /// Whether commands go there.
    current: bool,
}

pub async fn remote(global: &Global, command: &args::Remote) -> Result<Exit, Diagnostic> {
    match command {
        args::Remote::Add(options) => add(global, options).await,
        args::Remote::List => list(global),
        args::Remote::Use { name } => choose(global, name),
        args::Remote::Remove { name } => remove(global, name),
    }
    .map(|()| Exit::Success)
}

/// The certificate to pin, once someone or something has vouched for it.
async fn settle_trust(remote: &Remote, setup: &Setup, is_accepted: bool) -> Result<Option<Fingerprint>, Diagnostic> {
    let fingerprint = match remote.identify(&setup.config.http).await? {
        Identity::NeedsNoPin => return Ok(None),
        Identity::KnownToToken(fingerprint) => {
            print_error_stream(&format!("the token confirms the node's fingerprint, {fingerprint}"));
            return Ok(Some(fingerprint));
        }
        Identity::Unknown(fingerprint) => fingerprint,
    };
    print_error_stream(&format!("the fingerprint of {} is {fingerprint}", remote.url));
    let help = "check that the token is whole; or compare the fingerprint with the one that the daemon printed, and give that with --fingerprint";
    if berth_manager::fingerprint_in(&remote.token).is_some() {
        return Err(Diagnostic::invalid(
            "the token was made for another certificate, so this may not be your node",
            help,
        ));
    }
    if is_accepted
        || prompt::confirm("Is that the one that the daemon printed?").map_err(|error| error.with_help(help))?
    {
        return Ok(Some(fingerprint));
    }
    Err(Diagnostic::invalid("the remote was not added, and its token was not sent", help))
}

async fn add(global: &Global, options: &NewRemote) -> Result<(), Diagnostic> {
    let NewRemote { name, url, fingerprint, yes, plain_http } = options;
    let setup = Setup::load(global)?;
    if name == LOCAL {
        return Err(Diagnostic::invalid(format!("the name {LOCAL} means this machine"), "choose another"));
    }
    let check_free = |all: &Remotes| match check_remote(&setup.home, all, name).is_ok() {
        true => Err(Diagnostic::new(Code::Conflict, format!("the name {name} is taken"))
            .with_help(format!("choose another; to change a remote, first run `berth remote remove {name}`"))),
        false => Ok(()),
    };
    check_free(&Remotes::load(&setup.home)?)?;
    let url = berth_net::origin(&node_url(url, *plain_http)?);
    let token = prompt::secret(&format!("token for {url}"))?.expose_secret().trim().into();
    let mut remote = Remote { url, token, fingerprint: *fingerprint, plain_http: *plain_http };
    if remote.fingerprint.is_none() {
        remote.fingerprint = settle_trust(&remote, &setup, *yes).await?;
    }
    let status = remote.client(Some(name), &setup.config.http)?.status().await;
    let user = status.map_err(|error| error.context("the remote was not added"))?.user;
    let document = json!({"name": name, "url": remote.url, "fingerprint": remote.fingerprint, "user": user});
    Remotes::change(&setup.home, |all| check_free(all).map(|()| drop(all.remotes.insert(name.clone(), remote))))?;
    let text =
        format!("added the remote {name}, where you are {user}\n`berth remote use {name}` sends your commands there");
    report(global.json, &document, &text)
}

fn list(global: &Global) -> Result<(), Diagnostic> {
    let home = setup::home(global)?;
    let Remotes { current, remotes } = Remotes::load(&home)?;
    let listed = |name: String, url, fingerprint, rented| Listed {
        current: current.as_ref() == Some(&name),
        name,
        url,
        fingerprint,
        rented,
    };
    let mut all =
        Vec::from_iter(remotes.into_iter().map(|(name, it)| listed(name, Some(it.url), it.fingerprint, false)));
    for worker in rented_nodes(&home)? {
        let fingerprint = worker.facts.certificate.and_then(|pem| Fingerprint::of_pem(pem.as_bytes()));
        all.push(listed(worker.name, worker.facts.url, fingerprint, true));
    }
    let row = |it: &Listed| {
        [
            if it.current { "*" } else { "" }.into(),
            it.name.clone(),
            it.url.clone().unwrap_or("-".into()),
            if it.rented { "yes" } else { "" }.into(),
            it.fingerprint.map(String::from).unwrap_or_default(),
        ]
    };
    let heading = ["", "NAME", "URL", "RENTED", "FINGERPRINT"].map(String::from);
    let text = match all.is_empty() {
        true => "no remotes; add one with `berth remote add NAME URL`".into(),
        false => table(&Vec::from_iter([heading].into_iter().chain(all.iter().map(row)))).join("\n"),
    };
    report(global.json, &all, &text)
}

fn choose(global: &Global, name: &str) -> Result<(), Diagnostic> {
    let home = setup::home(global)?;
    let chosen = Some(name).filter(|name| *name != LOCAL);
    Remotes::change(&home, |all| {
        chosen.map_or(Ok(()), |name| check_remote(&home, all, name))?;
        all.current = chosen.map(String::from);
        Ok(())
    })?;
    // An attached worker would go on getting the jobs.
    registry(&home)?.map(|registry| registry.detach()).transpose()?;
    if std::env::var_os("BERTH_URL").is_some_and(|url| !url.is_empty()) {
        warn("BERTH_URL is set, and wins over this");
    }
    let text = format!("commands now go to {}", chosen.unwrap_or("this machine"));
    report(global.json, &json!({"current": chosen}), &text)
}

fn remove(global: &Global, name: &str) -> Result<(), Diagnostic> {
    let home = setup::home(global)?;
    let mut was_current = false;
    Remotes::change(&home, |all| {
        check_remote(&home, all, name)?;
        let rented = || {
            Diagnostic::invalid(format!("{name} is a rented worker"), format!("run `berth worker terminate {name}`"))
        };
        all.remotes.remove(name).ok_or_else(rented)?;
        was_current = all.current.take_if(|current| current == name).is_some();
        Ok(())
    })?;
    let now = if was_current { "; commands now go to this machine" } else { "" };
    report(global.json, &json!({"name": name}), &format!("removed the remote {name}{now}"))
}
