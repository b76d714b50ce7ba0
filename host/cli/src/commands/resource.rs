//! `berth resource` and `berth prune`.

use std::path::PathBuf;
use std::sync::Arc;

use berth_job::units::Size;
use berth_runner::{ArtifactStore, Events, PlannedResource, plan_from_text};
use berth_store::Store;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::Interrupts;
use crate::args::{Global, Resource};
use crate::display::{self, Level, Watcher, counted, notice, print_error_stream, print_json, print_line, printable};
use crate::exit::Exit;
use crate::setup::Setup;
use berth_job::Diagnostic;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pulled {
    path: PathBuf,
    name: String,
    files: u64,
    bytes: u64,
    downloaded_bytes: u64,
    warning: Option<String>,
}

pub async fn resource(global: &Global, command: &Resource) -> Result<Exit, Diagnostic> {
    match command {
        Resource::Pull { spec } => pull(global, spec.as_deref()).await,
        Resource::List => list(global).await,
    }
}

async fn pull(global: &Global, spec: Option<&str>) -> Result<Exit, Diagnostic> {
    let setup = Setup::load(global)?;
    let plugins = setup.plugins().await?;
    let artifacts = setup.artifacts(&plugins).await?;
    let spec = match spec {
        Some("-") => Some(crate::job_file::read_text_from_standard_input()?),
        other => other.map(String::from),
    };
    let wanted: Vec<PlannedResource> = match &spec {
        Some(text) => vec![plan_from_text(&plugins, text.trim()).await?],
        None => artifacts.required_resources().into(),
    };
    let needs_engine = spec.is_none() && !setup.config.required.images.is_empty();
    if wanted.is_empty() && !needs_engine {
        return Err(Diagnostic::invalid("berth.toml requires nothing", "name a resource, such as hf://OWNER/REPO"));
    }
    let mut interrupts = Interrupts::listen()?;
    let events = Events::default();
    let watcher = Watcher::of_no_job();
    let node = if needs_engine { Some(setup.node(global, plugins, artifacts.clone()).await?) } else { None };
    let watching = watcher.spawn(&events);
    let pulling = async {
        let of_images =
            async { if let Some(node) = &node { node.images.pull_required(&events).await } else { Vec::new() } };
        tokio::join!(
            of_images,
            join_all(wanted.iter().map(|it| artifacts.pull(it, node.as_ref().map(|node| &node.engine), &events)))
        )
    };
    let outcome = tokio::select! { outcome = pulling => Some(outcome), () = interrupts.next() => None };
    events.close();
    watching.await.ok();
    let Some((mut failures, outcomes)) = outcome else { return Ok(Exit::Interrupted) };
    let mut pulled = Vec::new();
    for (resource, outcome) in wanted.iter().zip(outcomes) {
        let name = resource.want.name.clone();
        match outcome {
            Ok(it) => {
                if let Err(cause) = artifacts.tidy(None, Some(&it.tree.id)).await {
                    print_error_stream(&notice(Level::Warning, &format!("cannot evict old resources: {cause}")));
                }
                let path = artifacts.path_of(&it);
                let files = it.tree.files;
                let bytes = it.tree.bytes;
                pulled.push(Pulled {
                    path,
                    name,
                    files,
                    bytes,
                    downloaded_bytes: it.downloaded_bytes,
                    warning: it.warning,
                });
            }
            Err(cause) => failures.push(format!("cannot get the resource {name}: {cause}")),
        }
    }
    failures.iter().for_each(|failure| print_error_stream(&notice(Level::Error, failure)));
    match (global.json, &spec, pulled.first()) {
        (false, ..) => pulled.iter().try_for_each(|it| print_line(&it.path.to_string_lossy())),
        (true, Some(_), Some(only)) => print_json(only),
        (true, Some(_), None) => print_json(&json!({"error": {"message": failures.concat()}})),
        (true, None, _) => print_json(&json!({"resources": pulled, "errors": failures})),
    }?;
    Ok(if failures.is_empty() { Exit::Success } else { Exit::Failed })
}

async fn list(global: &Global) -> Result<Exit, Diagnostic> {
    let setup = Setup::load(global)?;
    let resources = setup.artifacts(&setup.plugins().await?).await?.list()?;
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

pub async fn prune(global: &Global, is_dry_run: bool) -> Result<Exit, Diagnostic> {
    let setup = Setup::load(global)?;
    let plugins = setup.plugins().await?;
    let store = Arc::new(Store::open_to_free_space(&setup.home)?);
    let artifacts = ArtifactStore::open(&setup.home, &setup.config, store, &plugins).await?;
    let pruned = match setup.node(global, plugins, artifacts.clone()).await {
        Ok(node) => node.cleaner.prune(is_dry_run).await?,
        Err(error) => {
            print_error_stream(&notice(Level::Warning, &format!("pruning only resources: {}", error.message)));
            artifacts.prune(None, is_dry_run).await?
        }
    };
    if global.json {
        return print_json(&pruned).map(|()| Exit::Success);
    }
    let evicted = &pruned.evicted;
    for item in evicted.resources.iter().chain(&evicted.images) {
        print_line(&format!("{:>10}  {}", Size(item.bytes), printable(&item.name)))?;
    }
    let counts = [
        (evicted.resources.len(), "resource"),
        (evicted.images.len(), "image"),
        (pruned.networks.len(), "idle network"),
    ];
    let (verb, freeing) = if is_dry_run { ("would remove", "free") } else { ("removed", "freed") };
    let counts = counts.map(|(count, noun)| counted(count, noun)).join(", ");
    let jobs = counted(pruned.jobs.len(), "dead job");
    print_line(&format!("{verb} {counts} and the remains of {jobs}, and {freeing} {}", Size(evicted.freed_bytes)))
        .map(|()| Exit::Success)
}
