//! `berth run`.

use berth_job::state::Outcome;
use berth_node::{Control, Events, Finished, Purpose, RunOptions};
use berth_store::FlowReport;
use futures_util::future::select_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::args::{Global, Run};
use crate::display::{self, Watcher, print_json};
use crate::exit::{Exit, Refusal};
use crate::job_file::JobFile;
use crate::setup::Setup;

pub async fn run(global: &Global, options: &Run) -> Result<Exit, Refusal> {
    let setup = Setup::load(global)?;
    let file = match &options.file {
        Some(path) => JobFile::read(path),
        None => JobFile::fetch(&setup.client, options.url.as_deref().unwrap_or_default()).await,
    };
    let (job, verdict) = file.check(&setup.plugins().await?, Purpose::Run).await;
    verdict.print_problems();
    let Some(job) = job else {
        return if global.json { print_json(&verdict).map(|()| Exit::BadInput) } else { Ok(Exit::BadInput) };
    };
    let node = setup.into_node(global).await?;
    // Each running op holds several sockets and files, and the usual soft limit is 1,024.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();

    let (control, events) = (Control::default(), Events::default());
    tokio::spawn(obey(Interrupts::listen()?, control.clone(), events.clone()));
    let op_ids: Vec<String> = job.definition.ops.iter().map(|op| op.id.clone()).collect();
    let timeout = options.timeout.map(|span| span.0).filter(|timeout| !timeout.is_zero());
    let run_options = RunOptions { source: file.name, timeout, fail_fast: options.fail_fast };
    let admitted = node.admit(job, run_options, control.clone(), events.clone())?;
    let watcher = Watcher::new(&node.home, admitted.id(), &op_ids, global.json);
    display::print_error_stream(&format!("job {} on {}", admitted.id(), node.engine.kind()));
    let watching = tokio::task::spawn_blocking({
        let events = events.clone();
        move || watcher.watch(&events)
    });
    let Finished { flow, ops } = admitted.run().await;
    events.close();
    // The log is safe on disk, so a second Ctrl-C need not wait for a slow reader.
    if control.kill.run_until_cancelled(watching).await.is_none() && !global.json {
        return Ok(Exit::Interrupted);
    }

    display::print_error_stream(&display::summary(&flow, &ops, display::Stream::Error));
    if global.json {
        print_json(&FlowReport::new(&node.home, &flow, &ops)?)?;
    }
    Ok(match flow.outcome {
        Some(Outcome::Succeeded) => Exit::Success,
        Some(Outcome::Stopped) => Exit::Interrupted,
        _ => Exit::Failed,
    })
}

struct Interrupts(Vec<Signal>);

impl Interrupts {
    fn listen() -> Result<Self, Refusal> {
        // A closed terminal stops the job too, unless `nohup` has said otherwise.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored =
            status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let hangup = ignored.filter(|mask| mask & 1 == 0).map(|_| SignalKind::hangup());
        let signals = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup).map(signal);
        let refusal =
            |cause| Refusal::new(format!("cannot listen for signals: {cause}"), "check this process's limits");
        signals.collect::<Result<_, _>>().map(Self).map_err(refusal)
    }

    async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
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
