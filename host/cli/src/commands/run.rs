//! `berth run`.

use std::time::Duration;

use berth_api::Doors;
use berth_job::state::Outcome;
use berth_node::{Control, Events, Finished, Purpose, RunOptions};
use berth_sandbox::Plugins;
use berth_store::FlowReport;

use super::Interrupts;
use crate::args::{Global, Run};
use crate::display::{self, Watcher, print_json};
use crate::exit::{Exit, Refusal};
use crate::job_file::JobFile;
use crate::setup::Setup;

pub async fn run(global: &Global, options: &Run) -> Result<Exit, Refusal> {
    let setup = Setup::load(global)?;
    let file = JobFile::named(&setup.client, options.file.as_deref(), options.url.as_deref()).await;
    run_file(global, options, &setup, setup.plugins().await?, file).await
}

pub async fn run_file(
    global: &Global,
    options: &Run,
    setup: &Setup,
    plugins: Plugins,
    file: JobFile,
) -> Result<Exit, Refusal> {
    let (job, verdict) = file.check(&plugins, Purpose::Run).await;
    display::print_problems(&verdict);
    let Some(job) = job else {
        return if global.json { print_json(&verdict).map(|()| Exit::BadInput) } else { Ok(Exit::BadInput) };
    };
    let node = setup.node(global, setup.stock(plugins).await?).await?;
    crate::setup::allow_all_files();

    let (control, events) = (Control::default(), Events::default());
    tokio::spawn(obey(Interrupts::listen()?, control.clone(), events.clone()));
    let op_ids: Vec<String> = job.definition.ops.iter().map(|op| op.id.clone()).collect();
    let timeout = options.timeout.map(|span| span.0).filter(|timeout| !timeout.is_zero());
    let doors = Doors::default();
    let site = match &node.config.tunnel {
        Some(tunnel) => tunnel.site(),
        None if job.may_expose() => doors.open_ingress(&node, &events, None)?,
        None => node.config.ingress.site(),
    };
    let published = options.publish.iter().map(|publish| publish.open(&job, &doors)).collect::<Result<_, _>>()?;
    let owner = options.owner.clone().unwrap_or_else(|| node.key.address());
    let run_options = RunOptions { owner, timeout, fail_fast: options.fail_fast, site, published, commission: None };
    let admitted = node.admit(job, &file.name, run_options, control.clone(), events.clone()).await?;
    display::print_error_stream(&format!("job {} on {}", admitted.id(), node.engine.kind()));
    let watching =
        Watcher::new(&node.home, admitted.id(), &op_ids, global.json || options.spares_stdout, control.stop.clone())
            .spawn(&events);
    let Finished { flow, ops } = admitted.run().await;
    control.kill.run_until_cancelled(doors.close()).await;
    events.close();
    // The log is safe on disk, so after a second Ctrl-C a slow reader gets only a moment.
    let is_output_complete = tokio::select! {
        watched = watching => watched.unwrap_or(false),
        () = async { control.kill.cancelled().await; tokio::time::sleep(Duration::from_secs(1)).await } => false,
    };

    display::print_error_stream(&display::summary(&flow, &ops, display::Stream::Error));
    if global.json {
        print_json(&FlowReport::new(&node.home, &flow, &ops)?)?;
    }
    Ok(match flow.outcome {
        Some(Outcome::Succeeded) if is_output_complete => Exit::Success,
        Some(Outcome::Stopped) => Exit::Interrupted,
        _ => Exit::Failed,
    })
}

async fn obey(mut interrupts: Interrupts, control: Control, events: Events) {
    interrupts.next().await;
    events.warn(None, "stopping the job; press Ctrl-C again to kill it");
    control.stop.cancel();
    interrupts.next().await;
    control.kill.cancel();
    // For an engine that hangs. The next `berth run` sweeps what is left.
    interrupts.next().await;
    std::process::exit(Exit::Interrupted as i32);
}
