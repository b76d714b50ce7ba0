//! The commands that change a service's replicas, and wait for that: deploy, rollback and scale.

use berth_client::{HttpClient, LogQuery, NodeClient};
use berth_job::{Code, Diagnostic};
use berth_services::replies::{ReplicaState, RolloutReply, ServiceStatus};
use berth_services::{DeployOptions, check_name};
use serde_json::json;

use super::{POLL_INTERVAL, wait_for_change};
use crate::args::{Deploy, Global};
use crate::commands::logs::{LogFormat, print_logs};
use crate::display::services::{self, Progress};
use crate::display::{print_error_stream, print_json, print_problems, report, warn};
use crate::exit::Exit;
use crate::job_file::JobFile;
use crate::new_job::{inputs_of, shortened};

/// How many of a failed replica's last lines are shown.
const LAST_LINES: u64 = 20;

impl Deploy {
    fn options(&self) -> DeployOptions {
        DeployOptions {
            replicas: self.replicas,
            idle: self.idle.map(|span| span.0),
            listen: self.listen.map(|listen| listen.0),
            models: (!self.model.is_empty()).then(|| self.model.clone()),
            port: self.port,
            start_timeout: self.start_timeout.map(|span| span.0),
            has_no_key: self.no_key,
        }
    }
}

pub async fn deploy(global: &Global, client: &HttpClient, options: &Deploy) -> Result<Exit, Diagnostic> {
    check_name(&options.name)?;
    let inputs = inputs_of(&options.inputs)?;
    let file = JobFile::read(&options.file);
    let begun = match file.bytes() {
        Ok(bytes) => client.deploy(&options.name, &shortened(&file.name), bytes, &inputs, &options.options()).await?,
        Err(verdict) => Err(verdict),
    };
    let reply = match begun {
        Ok(reply) => reply,
        Err(verdict) => {
            print_problems(&verdict);
            return if global.json { print_json(&verdict) } else { Ok(()) }.map(|()| Exit::BadInput);
        }
    };
    reply.verdict.iter().for_each(print_problems);
    let service = wait_for_change(client, &reply.name, follow(client, &reply)).await?;
    let is_local = reply.url.contains(".localhost") || reply.url.starts_with("http://127.");
    if is_local && client.remote_name().is_some() {
        warn("that address is on the node's loopback; its operator can set `[ingress]`, or give --listen");
    }
    let RolloutReply { name, url, key, .. } = &reply;
    let text = services::deployed(&service, key.as_deref());
    report(global.json, &json!({"name": name, "url": url, "key": key}), &text).map(|()| Exit::Success)
}

pub async fn roll_back(global: &Global, client: &HttpClient, name: &str, to: Option<u32>) -> Result<(), Diagnostic> {
    let reply = client.roll_back_service(name, to).await?;
    let service = wait_for_change(client, &reply.name, follow(client, &reply)).await?;
    let text = match service.wanted_replicas {
        0 => format!("{name} is back at revision {}, and is still scaled to no replica", reply.revision),
        _ => format!("{name} serves revision {} at {}", reply.revision, service.url),
    };
    report(global.json, &service, &text)
}

pub async fn scale(global: &Global, client: &HttpClient, name: &str, replicas: u32) -> Result<(), Diagnostic> {
    let service = client.scale_service(name, replicas).await?;
    let service = wait_for_change(client, name, settle(client, service, &mut Progress::default())).await?;
    report(global.json, &service, &format!("{name} is scaled to {}", crate::display::counted(replicas, "replica")))
}

async fn look_again(client: &HttpClient, name: &str) -> Result<ServiceStatus, Diagnostic> {
    tokio::time::sleep(POLL_INTERVAL).await;
    client.service(name).await.map_err(|error| match error.code {
        Code::NotFound => Diagnostic::new(Code::Failed, format!("the service {name} has been removed meanwhile")),
        _ => error,
    })
}

/// Waits until a revision serves with all its replicas, and fails if it is given up.
async fn follow(
    client: &HttpClient,
    RolloutReply { name, revision, .. }: &RolloutReply,
) -> Result<ServiceStatus, Diagnostic> {
    let mut progress = Progress::default();
    let mut service = client.service(name).await?;
    while service.next_revision == Some(*revision) {
        progress.show(&service);
        service = look_again(client, name).await?;
    }
    let tried = service.revisions.iter().find(|it| it.number == *revision);
    if service.revision == Some(*revision) || tried.is_some_and(|it| it.was_healthy && it.failure.is_none()) {
        return settle(client, service, &mut progress).await;
    }
    let cause = tried.and_then(|it| it.failure.as_deref()).unwrap_or("other revisions took its place");
    let Some(job) = tried.and_then(|it| it.failed_job.as_deref()) else {
        return Err(Diagnostic::new(Code::Failed, format!("revision {revision} of {name} was given up: {cause}")));
    };
    show_last_lines(client, job).await.ok();
    let outcome =
        service.revision.map_or("no revision serves".into(), |current| format!("rolled back to revision {current}"));
    let message = format!("revision {revision} of {name} never got healthy; {outcome}\n{cause}");
    Err(Diagnostic::failed(message, format!("see `berth logs{} {job}`", client.options())))
}

async fn show_last_lines(client: &HttpClient, job: &str) -> Result<(), Diagnostic> {
    let mut logs = client.logs(job, &LogQuery { tail: Some(LAST_LINES), ..LogQuery::default() }).await?;
    print_logs(&mut *logs, LogFormat::Text { spares_stdout: true, shows_time: false }).await
}

/// Waits until no replica is on its way that anything but a free GPU or a client could hurry. It fails if one does.
async fn settle(
    client: &HttpClient,
    mut service: ServiceStatus,
    progress: &mut Progress,
) -> Result<ServiceStatus, Diagnostic> {
    let earlier_failure = service.last_failure.as_ref().map(|failure| failure.job.clone());
    loop {
        progress.show(&service);
        if let Some(failure) = service.last_failure.as_ref().filter(|it| Some(&it.job) != earlier_failure.as_ref()) {
            let help = format!("it is tried again; see `berth service show {}`", service.name);
            return Err(Diagnostic::failed(format!("a replica has failed: {}", failure.reason), help));
        }
        let has = |state| service.replicas.iter().any(|replica| replica.state == state);
        let is_moving = [ReplicaState::Fetching, ReplicaState::Starting, ReplicaState::Stopping].into_iter().any(has);
        let is_swapping =
            has(ReplicaState::Waiting) && service.replicas.iter().any(|it| Some(it.revision) != service.revision);
        if service.next_revision.is_some() || !(is_moving || is_swapping) {
            break;
        }
        service = look_again(client, &service.name).await?;
    }
    if let Some(reason) = &service.reason {
        print_error_stream(&format!("not all replicas are ready yet: {}", crate::display::printable(reason)));
    }
    Ok(service)
}
