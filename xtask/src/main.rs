//! `cargo xtask`: one command each to test, demonstrate and measure Berth, and to rebuild its bundled plugins.

mod authoring;
mod bench;
mod daemon;
mod demo;
mod dist;
mod engine;
mod engine_tests;
mod image;
mod inference;
mod market;
mod minio;
mod newer;
mod package_tests;
mod packages;
mod plugins;
mod shell;
mod soak;
mod stages;
mod templates;
mod test;
mod tools;
mod train;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::engine::Kind;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Tasks for working on Berth")]
enum Task {
    /// Run an example job, on a running engine or else on a private one
    Demo,
    /// Serve two real language models on one stand-in GPU of a private engine, and ask each through one address
    Inference {
        #[arg(long, default_value = "docker")]
        engine: Kind,
    },
    /// Train a small model as a job on a private engine, stop it, and resume it from MinIO in a second job
    Train {
        #[arg(long, default_value = "docker")]
        engine: Kind,
    },
    /// Show a whole round of a Nosana market, on a simulated chain and a private engine
    Market {
        #[arg(long, default_value = "docker")]
        engine: Kind,
    },
    /// Run the linters and every test, on private Docker and Podman engines
    Test(test::Options),
    /// Run the long tests: many rounds of random faults, every version of the engines, every template, and the upgrade from 0.1
    Soak(soak::Options),
    /// Build a tarball and a Debian package in target/dist
    Dist {
        /// Package this binary instead of building one
        #[arg(long)]
        berth: Option<std::path::PathBuf>,
    },
    /// Measure a release build against the engine's own command line
    Bench(bench::Options),
    /// Rebuild the committed plugin components with the pinned compiler
    Plugins {
        /// Change nothing, and fail if a rebuild differs
        #[arg(long)]
        check: bool,
    },
    /// Build, test and lint the example plugins and the templates, and follow the tutorials
    Authoring,
    /// Run a command beside a private engine, whose socket it finds in DOCKER_HOST
    Engine {
        kind: Kind,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// The half of `engine` that runs inside the new namespaces
    #[command(hide = true)]
    InsideNamespaces {
        kind: Kind,
        folder: PathBuf,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// The half of `inference` that runs beside the engine
    #[command(hide = true)]
    Ask { berth: PathBuf, home: PathBuf, servers: PathBuf, python: PathBuf },
    /// The half of `train` that runs beside the engine
    #[command(hide = true)]
    TrainTwice { berth: PathBuf, home: PathBuf, python: PathBuf },
    /// The half of `market` that runs beside the engine
    #[command(hide = true)]
    MarketRound { berth: PathBuf },
    /// The half of `bench` that runs beside the engine
    #[command(hide = true)]
    Measure(bench::Options),
    /// The proxy by which `bench` reaches the Hub from beside the engine
    #[command(hide = true)]
    HubProxy,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Dist { berth } => dist::run(berth.as_deref()),
        Task::Demo => demo::run(),
        Task::Inference { engine } => inference::run(engine),
        Task::Ask { berth, home, servers, python } => inference::ask(&berth, &home, &servers, &python),
        Task::Train { engine } => train::run(engine),
        Task::TrainTwice { berth, home, python } => train::stop_and_resume(&berth, &home, &python),
        Task::Market { engine } => market::run(engine),
        Task::MarketRound { berth } => market::show_round(&berth),
        Task::Test(options) => test::run(&options),
        Task::Soak(options) => soak::run(&options),
        Task::Authoring => test::check_authoring(),
        Task::Bench(options) => bench::run(&options),
        Task::Measure(options) => bench::measure(&options),
        Task::HubProxy => bench::serve_hub_proxy(),
        Task::Plugins { check } => plugins::rebuild(check),
        Task::Engine { kind, command } => engine::run_beside(kind, &command),
        Task::InsideNamespaces { kind, folder, command } => engine::inside_namespaces(kind, &folder, &command),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
