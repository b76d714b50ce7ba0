//! The `berth` binary: arguments in, text out.

mod allocator;
mod args;
mod client;
mod commands;
mod display;
mod exit;
mod job_file;
mod logging;
mod new_job;
mod prompt;
mod publish;
mod setup;
mod upload;

use std::process::ExitCode;
use std::time::Duration;

use tokio::runtime::Builder;

use crate::args::{Cli, Command, Global, Plugin};
use crate::exit::Exit;
use berth_job::Diagnostic;

/// The most worker threads. The node mostly waits on the engine, and has no use for one on each of a GPU server's
/// cores.
const MAX_THREADS: usize = 4;
/// The most blocking threads. Each task that waits for the database holds one, and one must be left for the other
/// tasks.
const MAX_BLOCKING_THREADS: usize = 4096;
/// How long a blocking thread stays without work. A burst of database calls starts dozens, and each keeps its stack.
const THREAD_KEEP_ALIVE: Duration = Duration::from_millis(500);

fn main() -> ExitCode {
    let Cli { global, command } = args::parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    logging::begin(&global, &command);
    perform(&global, &command).unwrap_or_else(|error| Exit::report(error, global.json)).into()
}

fn perform(global: &Global, command: &Command) -> Result<Exit, Diagnostic> {
    if global.remote.as_deref().is_some_and(|name| name != client::LOCAL) && !command.works_remotely() {
        return Err(Diagnostic::invalid(
            "this command acts only on the machine that it runs on",
            "leave --remote out, or run it on the node",
        ));
    }
    match command {
        Command::Worker(command) => block_on(commands::worker(global, command)),
        Command::Run(options) => block_on(commands::run(global, options)),
        Command::Serve(options) => block_on(commands::serve(global, options)),
        Command::Work(options) => block_on(commands::work(global, options)),
        Command::Wallet(options) => block_on(commands::wallet(global, options)),
        Command::Market(options) => block_on(commands::market(global, options)),
        Command::Doctor(options) => block_on(commands::doctor(global, options)),
        Command::Login(options) => block_on(commands::login(global, options)),
        Command::Logout(options) => commands::logout(global, options),
        Command::Nodes(options) => block_on(commands::nodes(global, options)),
        Command::Submit(options) => block_on(commands::submit(global, options)),
        Command::Service(command) => block_on(commands::service(global, command)),
        Command::Dashboard => block_on(commands::dashboard(global)),
        Command::Drain(options) => block_on(commands::drain(global, options)),
        Command::Rerun(options) => block_on(commands::rerun(global, options)),
        Command::Wait(selection) => block_on(commands::wait(global, selection)),
        Command::Remote(command) => block_on(commands::remote(global, command)),
        Command::User(command) => block_on(commands::user(global, command)),
        Command::Stop(options) => block_on(commands::stop(global, options)),
        Command::Exec(options) => block_on(commands::exec(global, options)),
        Command::Cp(options) => block_on(commands::cp(global, options)),
        Command::Volume(command) => block_on(commands::volume(global, command)),
        Command::Output(command) => block_on(commands::output(global, command)),
        Command::Validate { files, tried } => block_on(commands::validate(global, files, tried)),
        Command::Resource(command) => block_on(commands::resource(global, command)),
        Command::Prune { dry_run } => block_on(commands::prune(global, *dry_run)),
        Command::Plugin(Plugin::Test(options)) if options.record.is_none() => {
            // On one thread, requests that a plugin starts together reach a case in one order.
            block_on_runtime(Builder::new_current_thread(), commands::test_plugin(global, options))
        }
        Command::Plugin(command) => block_on(commands::plugin(global, command)),
        Command::Secret(command) => block_on(commands::secret(global, command)),
        Command::Completions { shell } => commands::completions(*shell),
        Command::Manual { man_folder } => commands::manual(man_folder.as_deref()),
        Command::Schema { described } => block_on(commands::schema(global, *described)),
        Command::Gpus { command } => block_on(commands::gpus(global, command.as_ref())),
        Command::Notify(command) => block_on(commands::notify(global, command)),
        Command::Jobs(options) => block_on(commands::jobs(global, options)),
        Command::Logs(options) => block_on(commands::logs(global, options)),
        Command::Probe => {
            display::print_line(&serde_json::json!(berth_doctor::probe::look()).to_string()).map(|()| Exit::Success)
        }
        Command::MatchResults => Ok(berth_runner::results::serve().map_or(Exit::Failed, |()| Exit::Success)),
    }
}

fn block_on(command: impl Future<Output = Result<Exit, Diagnostic>>) -> Result<Exit, Diagnostic> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    allocator::limit_arenas(threads);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).max_blocking_threads(MAX_BLOCKING_THREADS).thread_keep_alive(THREAD_KEEP_ALIVE);
    block_on_runtime(builder, command)
}

fn block_on_runtime(
    mut builder: Builder,
    command: impl Future<Output = Result<Exit, Diagnostic>>,
) -> Result<Exit, Diagnostic> {
    let runtime = builder.enable_all().build();
    let runtime = runtime
        .map_err(|cause| Diagnostic::invalid(format!("cannot start: {cause}"), "check this process's limits"))?;
    let outcome = runtime.block_on(command);
    // A plugin may still be compiling for an op that was stopped.
    runtime.shutdown_background();
    outcome
}
