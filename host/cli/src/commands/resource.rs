//! `berth resource` and `berth prune`.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_client::{NodePull, PullPlan, PullReport};
use berth_fleet::Member;
use berth_job::Diagnostic;
use berth_job::units::Size;
use berth_runner::{ArtifactStore, Events, Pruned};
use berth_store::Store;
use serde_json::json;

use super::Interrupts;
use crate::args::{Fleet, Global, Resource};
use crate::client::{self, Subject};
use crate::display::{self, Level, Watcher, counted, notice, print_error_stream, print_json, print_line, printable};
use crate::exit::Exit;
use crate::setup::Setup;

pub async fn resource(global: &Global, command: &Resource) -> Result<Exit, Diagnostic> {
    match command {
        Resource::Pull { spec, nats: None, .. } => pull(global, read_spec(spec.as_deref())?).await,
        // The parser gives `--nats` whatever word follows it.
        Resource::Pull { spec: None, nats: Some(Some(word)), pool } if is_resource(word) => {
            pull_in_fleet(global, None, read_spec(Some(word))?, pool.as_ref()).await
        }
        Resource::Pull { spec, nats: Some(url), pool } => {
            pull_in_fleet(global, url.clone(), read_spec(spec.as_deref())?, pool.as_ref()).await
        }
        Resource::List => list(global).await,
    }
}

/// Fetches into this machine's cache, and shows the progress. `None` if that was interrupted.
async fn pull_here(global: &Global, spec: Option<&str>) -> Result<Option<PullReport>, Diagnostic> {
    let setup = Setup::load(global)?;
    let plugins = setup.plugins().await?;
    let artifacts = setup.artifacts(&plugins).await?;
    let plan = PullPlan::new(spec, &setup.config, &plugins, &artifacts).await?;
    let mut interrupts = Interrupts::listen()?;
    let events = Events::default();
    let watcher = Watcher::of_no_job();
    let node = if plan.has_images { Some(setup.node(global, plugins, artifacts.clone()).await?) } else { None };
    let watching = watcher.spawn(&events);
    let report = tokio::select! {
        report = plan.run(&artifacts, node.as_ref(), &events) => Some(report),
        () = interrupts.next() => None,
    };
    events.close();
    watching.await.ok();
    Ok(report)
}

/// Whether a word names a resource, and so no NATS server.
fn is_resource(word: &str) -> bool {
    let scheme = word.split_once("://").map(|(scheme, _)| scheme);
    word == "-"
        || word.trim_start().starts_with('{')
        || scheme.is_some_and(|it| !["nats", "tls"].contains(&it) && !it.contains(','))
}

fn read_spec(argument: Option<&str>) -> Result<Option<String>, Diagnostic> {
    match argument {
        Some("-") => crate::job_file::read_text_from_standard_input().map(Some),
        other => Ok(other.map(String::from)),
    }
}

/// Says what one of a fleet's nodes has fetched.
fn tell_of(NodePull { name, report, .. }: &NodePull) {
    for it in &report.resources {
        if let Some(warning) = &it.warning {
            print_error_stream(&notice(Level::Warning, &format!("on {}: {warning}", printable(name))));
        }
        let of_origin = Size(it.downloaded_bytes.saturating_sub(it.peer_bytes));
        let whence = match it.downloaded_bytes {
            0 => "it was there already".into(),
            _ => format!("{of_origin} from the origin, {} from peers", Size(it.peer_bytes)),
        };
        print_line(&printable(&format!("{name} has {}, {}: {whence}", it.name, Size(it.bytes)))).ok();
    }
}

/// Says each error once, with the nodes that had it.
fn tell_of_errors(pulls: &[NodePull]) {
    let mut nodes_by_error = BTreeMap::<&str, Vec<&str>>::new();
    for pull in pulls {
        pull.report.errors.iter().for_each(|error| nodes_by_error.entry(error).or_default().push(&pull.name));
    }
    for (error, nodes) in nodes_by_error {
        print_error_stream(&notice(Level::Error, &format!("on {}: {error}", printable(&nodes.join(", ")))));
    }
}

async fn pull_in_fleet(
    global: &Global,
    url: Option<String>,
    spec: Option<String>,
    pool: Option<&String>,
) -> Result<Exit, Diagnostic> {
    let client = client::fleet_client(global, &Setup::load(global)?, &Fleet { nats: Some(url) })?;
    let nodes = client.nodes_to_warm(pool).await?;
    print_error_stream(&format!("fetching on {}; that goes on if you interrupt this", counted(nodes.len(), "node")));
    let on_end = |pull: &NodePull| {
        if !global.json {
            tell_of(pull);
        }
    };
    let on_absence = |node: &Member| print_error_stream(&format!("waiting to hear from {}", printable(node.title())));
    let pulls = client.pull(&nodes, spec.as_deref(), on_end, on_absence).await?;
    tell_of_errors(&pulls);
    if global.json {
        print_json(&json!({"nodes": pulls}))?;
    }
    Ok(if pulls.iter().all(|pull| pull.report.errors.is_empty()) { Exit::Success } else { Exit::Failed })
}

async fn pull(global: &Global, spec: Option<String>) -> Result<Exit, Diagnostic> {
    let report = match client::remote(global, Subject::Node).await? {
        Some(client) => {
            print_error_stream(&format!("{} is fetching; that goes on if you interrupt this", client.subject()));
            // With no body, the node would fetch all that it requires.
            Some(client.pull(spec.as_deref().map(|text| if text.is_empty() { " " } else { text })).await?)
        }
        None => pull_here(global, spec.as_deref()).await?,
    };
    let Some(report) = report else { return Ok(Exit::Interrupted) };
    let PullReport { resources, errors } = &report;
    errors.iter().for_each(|error| print_error_stream(&notice(Level::Error, error)));
    match (global.json, &spec, resources.first()) {
        (false, ..) => resources.iter().try_for_each(|it| print_line(&printable(&it.path.to_string_lossy()))),
        (true, Some(_), Some(only)) => print_json(only),
        (true, Some(_), None) => print_json(&json!({"error": {"message": errors.concat()}})),
        (true, None, _) => print_json(&report),
    }?;
    Ok(if errors.is_empty() { Exit::Success } else { Exit::Failed })
}

async fn list(global: &Global) -> Result<Exit, Diagnostic> {
    let resources = match client::remote(global, Subject::Node).await? {
        Some(client) => client.resources().await?,
        None => {
            let setup = Setup::load(global)?;
            setup.artifacts(&setup.plugins().await?).await?.list()?
        }
    };
    if global.json {
        print_json(&resources)?;
    } else if resources.is_empty() {
        print_line("no resource is cached; fetch one with `berth resource pull hf://OWNER/REPO`")?;
    } else {
        print_line(&format!("{:>10}  {:>12}  {:20}  NAME", "SIZE", "FILES", "LAST USED"))?;
        for it in &resources {
            let marks = [(!it.public, " (private)"), (it.in_use, " (in use)"), (it.required, " (required)")];
            let marks: String = marks.iter().filter_map(|(is_set, mark)| is_set.then_some(*mark)).collect();
            let size = Size(it.bytes);
            let used = display::time(it.last_used);
            print_line(&format!("{size:>10}  {:>12}  {used}  {}{marks}", it.files, printable(&it.name)))?;
        }
    }
    Ok(Exit::Success)
}

async fn prune_here(global: &Global, is_dry_run: bool) -> Result<Pruned, Diagnostic> {
    let setup = Setup::load(global)?;
    let plugins = setup.plugins().await?;
    let store = Arc::new(Store::open_to_free_space(&setup.home)?);
    let artifacts = ArtifactStore::open(&setup.home, &setup.config, store, &plugins).await?;
    match setup.node(global, plugins, artifacts.clone()).await {
        Ok(node) => node.cleaner.prune(is_dry_run).await,
        Err(error) => {
            print_error_stream(&notice(Level::Warning, &format!("pruning only resources: {}", error.message)));
            artifacts.prune(None, is_dry_run).await
        }
    }
}

pub async fn prune(global: &Global, is_dry_run: bool) -> Result<Exit, Diagnostic> {
    let pruned = match client::remote(global, Subject::Node).await? {
        Some(client) => client.prune(is_dry_run).await?,
        None => prune_here(global, is_dry_run).await?,
    };
    if global.json {
        return print_json(&pruned).map(|()| Exit::Success);
    }
    let evicted = &pruned.evicted;
    for item in evicted.resources.iter().chain(&evicted.images).chain(&evicted.data) {
        print_line(&format!("{:>10}  {}", Size(item.bytes), printable(&item.name)))?;
    }
    let counts = [
        (evicted.resources.len(), "resource"),
        (evicted.images.len(), "image"),
        (pruned.networks.len(), "idle network"),
    ];
    let (verb, freeing) = if is_dry_run { ("would remove", "free") } else { ("removed", "freed") };
    let data = (!evicted.data.is_empty()).then_some((evicted.data.len(), "cached folder"));
    let counts = Vec::from_iter(counts.into_iter().chain(data).map(|(count, noun)| counted(count, noun))).join(", ");
    let jobs = counted(pruned.jobs.len(), "dead job");
    print_line(&format!("{verb} {counts} and the remains of {jobs}, and {freeing} {}", Size(evicted.freed_bytes)))
        .map(|()| Exit::Success)
}
