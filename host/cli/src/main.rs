//! The `berth` binary: arguments in, text out.

mod args;
mod commands;
mod display;
mod exit;
mod job_file;
mod logging;
mod prompt;
mod publish;
mod setup;

use std::process::ExitCode;

use tokio::runtime::Builder;

use crate::args::{Cli, Command, Global, Plugin};
use crate::commands::{fleet, remote};
use crate::exit::{Exit, Refusal};

/// The node waits on the engine; it has no use for a thread on each of a GPU server's cores.
const MOST_THREADS: usize = 4;

fn main() -> ExitCode {
    let Cli { global, command } = args::parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    logging::begin(&global, &command);
    perform(&global, &command).unwrap_or_else(|refusal| refusal.report(global.json)).into()
}

fn perform(global: &Global, command: &Command) -> Result<Exit, Refusal> {
    if let Some(target) = remote::Target::of(global, command)? {
        return block_on(target.perform(global));
    }
    match command {
        Command::Worker(command) => block_on(commands::worker(global, command)),
        Command::Run(options) => block_on(commands::run(global, options)),
        Command::Serve(options) => block_on(commands::serve(global, options)),
        Command::Work(options) => block_on(commands::work(global, options)),
        Command::Doctor(options) => block_on(commands::doctor(global, options)),
        Command::Login(options) => block_on(commands::login(global, options)),
        Command::Logout(options) => commands::logout(global, options),
        Command::Nodes(options) => block_on(fleet::nodes(global, options)),
        Command::Submit(options) if options.fleet.nats.is_some() => block_on(fleet::submit(global, options)),
        Command::Jobs(options) if options.fleet.nats.is_some() => block_on(fleet::jobs(global, options)),
        Command::Logs(options) if options.fleet.nats.is_some() => block_on(fleet::logs(global, options)),
        Command::Stop(options) if options.fleet.nats.is_some() => block_on(fleet::stop(global, options)),
        Command::Submit(options) => block_on(commands::submit(global, options)),
        Command::Dashboard => block_on(commands::dashboard(global)),
        Command::Drain => block_on(commands::drain(global)),
        Command::Stop(options) => block_on(commands::stop(global, options)),
        Command::Exec(options) => block_on(commands::exec(global, options)),
        Command::Validate { files } => block_on(commands::validate(global, files)),
        Command::Resource(command) => block_on(commands::resource(global, command)),
        Command::Prune { dry_run } => block_on(commands::prune(global, *dry_run)),
        Command::Plugin(Plugin::Test(options)) if options.record.is_none() => {
            // On one thread, requests that a plugin starts together reach a case in one order.
            block_on_runtime(Builder::new_current_thread(), commands::test_plugin(global, options))
        }
        Command::Plugin(command) => block_on(commands::plugin(global, command)),
        Command::Secret(command) => commands::secret(global, command),
        Command::Completions { shell } => commands::completions(*shell),
        Command::Manual { man_folder } => commands::manual(man_folder.as_deref()),
        Command::Gpus => commands::gpus(global),
        Command::Jobs(options) => commands::jobs(global, options),
        Command::Logs(options) => commands::logs(global, options),
        Command::Probe => display::print_line(&serde_json::json!(berth_node::doctor::probe::look()).to_string())
            .map(|()| Exit::Success),
        Command::MatchResults => Ok(berth_node::results::serve().map_or(Exit::Failed, |()| Exit::Success)),
    }
}

fn block_on(command: impl Future<Output = Result<Exit, Refusal>>) -> Result<Exit, Refusal> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads);
    block_on_runtime(builder, command)
}

fn block_on_runtime(
    mut builder: Builder,
    command: impl Future<Output = Result<Exit, Refusal>>,
) -> Result<Exit, Refusal> {
    let runtime = builder.enable_all().build();
    let runtime =
        runtime.map_err(|cause| Refusal::new(format!("cannot start: {cause}"), "check this process's limits"))?;
    let outcome = runtime.block_on(command);
    // A plugin may still be compiling for an op that was stopped.
    runtime.shutdown_background();
    outcome
}
