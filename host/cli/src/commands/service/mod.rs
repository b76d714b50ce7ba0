//! `berth service`.

mod logs;
mod rollout;

use std::time::Duration;

use berth_client::HttpClient;
use berth_job::{Code, Diagnostic};
use berth_services::key_id;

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
        Service::Logs(options) => logs::print(global, client, options).await,
        Service::Remove { name } => remove(global, client, name).await,
        Service::Key(command) => key(global, client, command).await,
    }
    .map(|()| Exit::Success)
}

async fn remove(global: &Global, client: &HttpClient, name: &str) -> Result<(), Diagnostic> {
    let removed = client.remove_service(name).await?;
    let mut progress = services::Progress::default();
    loop {
        match client.service(name).await {
            Err(error) if error.code == Code::NotFound => break,
            other => progress.show(&other?),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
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
