//! Services, their replicas and their keys.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_job::units::Span;
use berth_services::replies::{ListedKey, ReplicaState, ReplicaStatus, RevisionStatus, ServiceStatus};
use serde::Serialize;

use super::streams::print_error_stream;
use super::text::{printable, table, time, transfer_figures};

/// How often a replica's line is repeated while only its figures or its reason change.
const REPEAT_INTERVAL: Duration = Duration::from_secs(5);

fn word(state: impl Serialize) -> String {
    serde_json::json!(state).as_str().unwrap_or_default().into()
}

fn ready_of_wanted(service: &ServiceStatus) -> String {
    let ready = service.replicas.iter().filter(|replica| replica.state == ReplicaState::Ready).count();
    format!("{ready}/{}", service.wanted_replicas)
}

fn rows<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    table(&Vec::from_iter([head.map(String::from)].into_iter().chain(rows))).join("\n")
}

fn first_line(text: Option<&str>) -> String {
    text.and_then(|text| text.lines().next()).unwrap_or_default().into()
}

pub fn list(services: &[ServiceStatus]) -> String {
    if services.is_empty() {
        return "no service is deployed; start one with `berth service deploy FILE --name NAME`".into();
    }
    let row = |it: &ServiceStatus| {
        let reason = first_line(it.reason.as_deref());
        [
            it.name.clone(),
            it.owner.clone(),
            word(it.state),
            ready_of_wanted(it),
            it.url.clone(),
            it.models.join(","),
            reason,
        ]
    };
    rows(["NAME", "OWNER", "STATE", "READY", "URL", "MODELS", ""], services.iter().map(row))
}

/// The lines that say how to reach a service.
fn addresses(service: &ServiceStatus) -> Vec<[String; 2]> {
    let mut lines = vec![["url:".into(), service.url.clone()]];
    lines.extend(service.ingress_url.clone().filter(|url| *url != service.url).map(|url| ["also:".into(), url]));
    lines.extend(
        service.openai_url.iter().map(|url| ["openai:".into(), format!("{url} as {}", service.models.join(", "))]),
    );
    lines
}

/// What a deployment prints when it has succeeded.
pub fn deployed(service: &ServiceStatus, key: Option<&str>) -> String {
    let mut lines = addresses(service);
    let key = match (key, service.needs_key) {
        (Some(key), _) => key,
        (None, true) => "those that `berth service key list` shows",
        (None, false) => "none is needed",
    };
    lines.push(["key:".into(), key.into()]);
    let port = service.port.map(|port| format!(", on the job's port {port}")).unwrap_or_default();
    format!(
        "{} serves revision {}{port}\n{}",
        service.name,
        service.revision.unwrap_or_default(),
        table(&lines).join("\n")
    )
}

pub fn detail(service: &ServiceStatus) -> String {
    let mut facts = vec![["owner:".into(), service.owner.clone()]];
    facts.extend(addresses(service));
    facts.push(["key:".into(), if service.needs_key { "needed" } else { "none is needed" }.into()]);
    facts.push(["replicas:".into(), format!("{} ready", ready_of_wanted(service))]);
    let idle = service.idle.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    facts.push(["sleeps:".into(), idle.map_or("never".into(), |idle| format!("after {} with no request", Span(idle)))]);
    facts.extend((service.held > 0).then(|| ["held:".into(), service.held.to_string()]));
    if let Some(failure) = &service.last_failure {
        facts.push(["last failure:".into(), format!("{}, job {}: {}", time(failure.at), failure.job, failure.reason)]);
    }
    let reason = service.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let mut parts = vec![format!("{} is {}{reason}\n{}", service.name, word(service.state), table(&facts).join("\n"))];
    let replica = |it: &ReplicaStatus| {
        [it.job.clone(), it.revision.to_string(), word(it.state), it.in_flight.to_string(), doing(it)]
    };
    if !service.replicas.is_empty() {
        parts.push(rows(["JOB", "REVISION", "STATE", "IN FLIGHT", ""], service.replicas.iter().map(replica)));
    }
    let revision = |it: &RevisionStatus| {
        let fate = match &it.failure {
            _ if Some(it.number) == service.revision => "serves".into(),
            _ if Some(it.number) == service.next_revision => "on trial".into(),
            Some(failure) => format!("given up: {}", first_line(Some(failure))),
            None => "served".into(),
        };
        [it.number.to_string(), time(it.created_at), it.source.clone(), fate]
    };
    parts.push(rows(["REVISION", "DEPLOYED", "FILE", ""], service.revisions.iter().map(revision)));
    parts.join("\n\n")
}

pub fn keys(service: &str, keys: &[ListedKey]) -> String {
    if keys.is_empty() {
        return format!("{service} has no key; make one with `berth service key add {service}`");
    }
    let row = |it: &ListedKey| [it.id.clone(), time(it.created_at), it.label.clone().unwrap_or_default()];
    rows(["ID", "MADE", "LABEL"], keys.iter().map(row))
}

/// A replica's largest download, or else why it is not ready.
fn doing(replica: &ReplicaStatus) -> String {
    let largest = replica.transfers.iter().max_by_key(|transfer| transfer.total_bytes);
    largest.map_or(first_line(replica.reason.as_deref()), |it| format!("{}: {}", it.name, transfer_figures(it)))
}

/// Prints a line on standard error as each replica moves on.
#[derive(Default)]
pub struct Progress {
    /// What was last said of each job, and when.
    said: BTreeMap<String, (ReplicaState, String, Instant)>,
}

impl Progress {
    pub fn show(&mut self, service: &ServiceStatus) {
        for replica in &service.replicas {
            let doing = doing(replica);
            let is_news = match self.said.get(&replica.job) {
                Some((state, did, at)) => *state != replica.state || (*did != doing && at.elapsed() >= REPEAT_INTERVAL),
                None => replica.state != ReplicaState::Ready || !doing.is_empty(),
            };
            if is_news {
                let detail = if doing.is_empty() { String::new() } else { format!(" ({doing})") };
                let line =
                    format!("revision {}, job {}: {}{detail}", replica.revision, replica.job, word(replica.state));
                print_error_stream(&printable(&line));
                self.said.insert(replica.job.clone(), (replica.state, doing, Instant::now()));
            }
        }
    }
}
