//! `berth run`.

use std::sync::Arc;
use std::time::Duration;

use berth_ingress::Listeners;
use berth_job::JobTerms;
use berth_job::admission::Door;
use berth_job::state::EarlyEnd;
use berth_manager::{JobManager, JobRequest, PassedSecrets};
use berth_runner::{Control, Events, JobSnapshot, Purpose};
use berth_sandbox::{Plugin, Plugins};
use berth_store::{FlowReport, Keyring, random_job_id};
use tokio::sync::oneshot;

use super::Interrupts;
use super::plugin::Consent;
use crate::args::{Global, Run};
use crate::client::{self, Subject};
use crate::display::{self, Watcher, print_json};
use crate::exit::Exit;
use crate::job_file::JobFile;
use crate::new_job::Order;
use crate::setup::Setup;
use berth_job::Diagnostic;

/// How long a signal waits for the job to be stored, so that it can be recorded as stopped.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn run(global: &Global, options: &Run) -> Result<Exit, Diagnostic> {
    if let Some(client) = client::remote(global, Subject::NewJob).await? {
        options.tried.refuse_remote()?;
        return super::submit::run_remotely(global, options, &client).await;
    }
    let setup = Setup::load(global)?;
    let file = JobFile::named(&setup.client, options.job.file.as_deref(), options.job.url.as_deref()).await;
    let installed = setup.plugins().await?;
    let tried = options.tried.load(&installed, if options.yes { Consent::Given } else { Consent::Ask }).await?;
    run_file(global, options, &setup, &installed, &tried, file).await
}

/// Runs a job on this machine, with the `tried` plugins in place of their installed rivals.
pub async fn run_file(
    global: &Global,
    options: &Run,
    setup: &Setup,
    installed: &Plugins,
    tried: &[Arc<Plugin>],
    file: JobFile,
) -> Result<Exit, Diagnostic> {
    let plugins = tried.iter().try_fold(installed.clone(), |plugins, plugin| plugins.trying(plugin))?;
    let Order { terms, inputs } = Order::new(&options.job, &file)?;
    let (job, verdict) = file.check(Some(&inputs), &plugins, Purpose::Run).await;
    display::print_problems(&verdict);
    let Some(job) = job else {
        return if global.json { print_json(&verdict).map(|()| Exit::BadInput) } else { Ok(Exit::BadInput) };
    };
    // What the node must keep in its cache is known by the installed plugins.
    let artifacts = setup.artifacts(installed).await?;
    let secrets = PassedSecrets::resolve(&inputs.secrets, Keyring { store: &artifacts.store, user: None })?;
    let node = Arc::new(setup.node(global, plugins, artifacts).await?);
    crate::setup::allow_all_files();
    let upload = crate::upload::send(&options.job, &setup.home, &*node).await?;

    let events = Events::default();
    let (stored, has_been_stored) = oneshot::channel();
    tokio::spawn(obey(Interrupts::listen()?, has_been_stored, events.clone()));
    let op_ids: Vec<String> = job.definition.ops.iter().map(|op| op.id.clone()).collect();
    let listeners = Listeners::default();
    let site = match &node.config.tunnel {
        Some(tunnel) => tunnel.site(),
        None if job.may_expose() => listeners.open_ingress(&node, &events, None)?,
        None => node.config.ingress.site(),
    };
    let published = options.publish.iter().map(|publish| publish.open(&job, &listeners)).collect::<Result<_, _>>()?;
    let terms = JobTerms { source: file.name, upload, ..terms };
    let request = JobRequest {
        secrets,
        published,
        watcher: Some(events.clone()),
        ..JobRequest::new(random_job_id()?, Door::Run, terms, job)
    };
    let manager = JobManager::foreground(node.clone(), site);
    let active =
        manager.submit(request).await?.ok_or_else(|| Diagnostic::failed("the job's id is taken", "try again"))?;
    let control = &active.control;
    stored.send(control.clone()).ok();
    display::print_error_stream(&format!("job {} on {}", active.id, node.engine.kind()));
    let spares_stdout = global.json || options.spares_stdout;
    let watching = Watcher::new(&node.home, &active.id, &op_ids, spares_stdout, control.stop.clone()).spawn(&events);
    let upkeep = control.kill.run_until_cancelled(manager.upkeep_once(&events, control.stop.cancelled()));
    let (state, _) = tokio::join!(manager.last_state(&active), upkeep);
    control.kill.run_until_cancelled(listeners.close()).await;
    events.close();
    // The log is safe on disk, so after a second Ctrl-C a slow reader gets only a moment.
    let is_output_complete = tokio::select! {
        watched = watching => watched.unwrap_or(false),
        () = async { control.kill.cancelled().await; tokio::time::sleep(Duration::from_secs(1)).await } => false,
    };

    let JobSnapshot { flow, mut ops } = state?;
    node.home.load_results(&flow.id, &mut ops)?;
    display::print_error_stream(&display::summary(&flow, &ops, display::Stream::Error));
    if global.json {
        let facts = node.store.job(&flow.id)?.map(|record| record.facts());
        print_json(&FlowReport::new(&node.home, &flow, &ops)?.with_facts(facts))?;
    }
    Ok(match Exit::of_job(flow.outcome) {
        Exit::Success if !is_output_complete => Exit::Failed,
        exit => exit,
    })
}

async fn obey(mut interrupts: Interrupts, control: oneshot::Receiver<Control>, events: Events) {
    interrupts.next().await;
    // Storing the job takes a moment, unless another process has locked the database.
    let Ok(Ok(control)) = tokio::time::timeout(STORE_TIMEOUT, control).await else {
        std::process::exit(Exit::Interrupted as i32)
    };
    events.warn(None, "stopping the job; press Ctrl-C again to kill it");
    control.end(EarlyEnd::Stopped);
    interrupts.next().await;
    control.end_now(EarlyEnd::Stopped);
    // One more interrupt exits at once, in case the engine hangs. The next `berth run` sweeps what is left.
    interrupts.next().await;
    std::process::exit(Exit::Interrupted as i32);
}
