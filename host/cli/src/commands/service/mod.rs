//! `berth service`.

mod logs;
mod rollout;

use std::time::Duration;

use berth_client::{HttpClient, NodeClient};
use berth_job::{Code, Diagnostic};
use berth_services::key_id;

use super::Interrupts;
use crate::args::{Global, Key, Service};
use crate::client;
use crate::display::{self, print_error_stream, report, services};
use crate::exit::Exit;

/// How often a command that waits asks the node.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub async fn service(global: &Global, command: &Service) -> Result<Exit, Diagnostic> {
    let client = &client::remote_or_daemon(global).await?;
    match command {
        Service::Deploy(options) => return rollout::deploy(global, client, options).await,
        Service::Rollback { name, to } => rollout::roll_back(global, client, name, *to).await,
        Service::Scale { name, replicas } => rollout::scale(global, client, name, *replicas).await,
        Service::List => {
            let all = client.services().await?;
            report(global.json, &all, &services::list(&all))
        }
        Service::Show { name } => {
            let service = client.service(name).await?;
            report(global.json, &service, &services::detail(&service))
        }
        Service::Logs(options) => logs::print(global, client, options).await.map_err(|error| match error.code {
            Code::Unreachable => error.with_help("run this again once the node answers"),
            _ => error,
        }),
        Service::Remove { name } => remove(global, client, name).await,
        Service::Key(command) => key(global, client, command).await,
    }
    .map(|()| Exit::Success)
}

/// Waits for a change that the node has stored. If the wait is cut short, the error says that the change goes on.
async fn wait_for_change<T>(
    client: &HttpClient,
    name: &str,
    waiting: impl Future<Output = Result<T, Diagnostic>>,
) -> Result<T, Diagnostic> {
    let help = format!(
        "the change is stored, and the daemon goes on with it; see `berth service show{} {name}`",
        client.options()
    );
    let mut interrupts = Interrupts::listen()?;
    tokio::select! {
        outcome = waiting => outcome.map_err(|error| match error.code {
            Code::Unreachable => Diagnostic::new(Code::Unreachable, format!("{} no longer answers", client.subject())).with_help(help),
            _ => error,
        }),
        () = interrupts.next() => Err(Diagnostic::new(Code::Interrupted, "no longer waiting").with_help(help)),
    }
}

async fn remove(global: &Global, client: &HttpClient, name: &str) -> Result<(), Diagnostic> {
    let removed = client.remove_service(name).await?;
    let mut progress = services::Progress::default();
    let waiting = async {
        loop {
            match client.service(name).await {
                Err(error) if error.code == Code::NotFound => return Ok(()),
                other => progress.show(&other?),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    wait_for_change(client, name, waiting).await?;
    report(global.json, &removed, &format!("removed the service {name}"))
}

async fn key(global: &Global, client: &HttpClient, command: &Key) -> Result<(), Diagnostic> {
    match command {
        Key::Add { name, others, label } => {
            let issued = client.add_service_key(name, others, label.as_deref()).await?;
            print_error_stream(&format!("this key opens {}, and is shown only now:", issued.services.join(", ")));
            report(global.json, &issued, &issued.key)
        }
        Key::List { name } => {
            let keys = client.service_keys(name).await?;
            report(global.json, &keys, &services::keys(name, &keys))
        }
        Key::Remove { name, id } => {
            let removed = client.remove_service_key(name, &key_id(id)).await?;
            if client.service_keys(name).await?.is_empty() && client.service(name).await?.needs_key {
                display::warn(&format!("no key opens {name} now; `berth service key add {name}` makes one"));
            }
            report(global.json, &removed, &format!("removed the key {} from {name}", removed.id))
        }
    }
}
