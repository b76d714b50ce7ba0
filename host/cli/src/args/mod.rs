//! The command line.

mod daemon;
mod data;
mod jobs;
mod market;
mod optional_value;
mod plugin;
mod service;
mod shipping;
mod team;
mod work;
pub mod worker;

use std::path::PathBuf;

use berth_config::GpuSelection;
use clap::{Args, Parser, Subcommand, ValueEnum};

pub use self::daemon::{Drain, Serve};
pub use self::data::{Cp, Output, Volume, Whose};
pub use self::jobs::{Exec, Inputs, Jobs, Logs, NewJob, Place, Rerun, Run, Selection, Stop, Submit};
pub use self::market::{Chain, Market, Wallet, WalletCommand};
pub use self::optional_value::parse;
pub use self::plugin::{AddPlugin, NewPlugin, Plugin, Secret, TestPlugin, TriedPlugins};
pub use self::service::{Deploy, Key, Service, ServiceLogs};
pub use self::shipping::{ConfigurePlugin, InspectPlugin, PushPlugin, RollbackPlugin, SignPlugin};
pub use self::team::{Limits, NewRemote, Remote, User};
pub use self::work::{Coordinator, Doctor, Fleet, Login, Work};
use self::worker::Worker;

const EXIT_CODES: &str = "Exit codes: 0 success; 1 the job, check, build or test failed; 2 bad input or configuration, or no engine; 130 interrupted.";

#[derive(Parser)]
#[command(name = "berth", version, about, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The node's folder, which holds berth.toml, the database and the logs [default: ~/.berth]
    #[arg(short, long, global = true, env = "BERTH_HOME", value_name = "DIR")]
    pub config: Option<PathBuf>,
    /// Act on this remote or rented node [default: $BERTH_URL with $BERTH_TOKEN, then the one in use]
    #[arg(long, global = true, value_name = "NAME")]
    pub remote: Option<String>,
    /// Act on this machine, even if a remote is in use or a worker is attached
    #[arg(long, global = true, conflicts_with = "remote")]
    pub local: bool,
    /// The engine's socket [default: $DOCKER_HOST, then the usual sockets]
    #[arg(long, global = true, value_name = "SOCKET")]
    pub docker: Option<String>,
    /// The same as --docker: the engine's kind is detected
    #[arg(long, global = true, value_name = "SOCKET", conflicts_with = "docker")]
    pub podman: Option<String>,
    /// Whose usual sockets to try when none is named
    #[arg(long, global = true)]
    pub provider: Option<Provider>,
    /// The GPUs that jobs may use: all, indices and UUIDs such as 0,2, or none to run GPU jobs on the CPU [default: all]
    #[arg(long, global = true, value_name = "LIST")]
    pub gpu: Option<GpuSelection>,
    /// Run a job on fewer or smaller GPUs than it asks for, or on an older driver
    #[arg(long, global = true)]
    pub ignore_gpu_requirements: bool,
    /// The engine's OCI runtime for ops with `trusted_execution_env`
    #[arg(long, global = true, value_name = "NAME")]
    pub trusted_execution_runtime: Option<String>,
    /// A Nosana or Solana key file to use as the node's key
    #[arg(long, global = true, value_name = "FILE")]
    pub wallet: Option<PathBuf>,
    /// Print one JSON document on standard output, and everything else on standard error
    #[arg(long, global = true)]
    pub json: bool,
    /// Show what the node and its plugins do
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Provider {
    Docker,
    Podman,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job in the foreground
    Run(Run),
    /// Report every problem in job definitions; needs no engine or network
    Validate {
        /// JSON or YAML; `-` is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        tried: TriedPlugins,
    },
    /// Run the daemon: a queue of jobs, the node's API and an SSH gateway
    Serve(Serve),
    /// Print a link that signs in to the daemon's dashboard
    Dashboard,
    /// Queue a job with the daemon, a remote or a fleet, and print its id
    Submit(Submit),
    /// Queue a job again, with all of its terms, and print the new id
    Rerun(Rerun),
    /// Wait until jobs have ended, and exit as they did
    Wait(Selection),
    /// Keep a job running at an address that lasts, update it, and let it sleep
    #[command(subcommand)]
    Service(Service),
    /// Let a node finish its running jobs and exit, and wait for that
    Drain(Drain),
    /// Keep the other nodes that commands can go to
    #[command(subcommand)]
    Remote(Remote),
    /// Keep the people who have a token of their own for the node
    #[command(subcommand)]
    User(User),
    /// Take tasks from a FlashML coordinator, or jobs from a NATS queue or a Nosana market
    Work(Box<Work>),
    /// Show the node's address, its SOL and NOS, its stake and its earnings
    Wallet(Wallet),
    /// Show a Nosana market's price, terms and queue, and whether this node fits
    Market(Market),
    /// Get this node a token for a FlashML coordinator
    Login(Login),
    /// Forget this node's token for a FlashML coordinator
    Logout(Coordinator),
    /// List the nodes that work a NATS queue
    Nodes(Fleet),
    /// Rent, pause and destroy cloud GPU machines
    #[command(subcommand)]
    Worker(Worker),
    /// Check that this machine can run jobs, and say what to fix
    Doctor(Doctor),
    /// List jobs, or show one
    Jobs(Jobs),
    /// Print a job's output
    Logs(Logs),
    /// Stop jobs, and wait until they have ended
    Stop(Stop),
    /// Run a command, or a shell, in a job's container
    Exec(Exec),
    /// Copy a file or a folder out of a job or a kept volume, or into one
    Cp(Cp),
    /// List and remove the volumes that outlive jobs
    #[command(subcommand)]
    Volume(Volume),
    /// List and remove the outputs that jobs have left on the node
    #[command(subcommand)]
    Output(Output),
    /// List the GPUs, their health and the jobs that hold them
    Gpus {
        #[command(subcommand)]
        command: Option<Gpus>,
    },
    /// Try the notifiers that berth.toml names
    #[command(subcommand)]
    Notify(Notify),
    /// Fetch and list cached resources
    #[command(subcommand)]
    Resource(Resource),
    /// Remove all that Berth fetched or made and nothing uses: resources, images, warm caches, networks, dead jobs' remains
    Prune {
        /// Only say what would go
        #[arg(long)]
        dry_run: bool,
    },
    /// Add and inspect plugins; start, build and test your own
    #[command(subcommand)]
    Plugin(Plugin),
    /// Keep secrets for jobs, plugins and markets
    #[command(subcommand)]
    Secret(Secret),
    /// Print a JSON Schema for editors
    Schema {
        #[arg(value_name = "OF")]
        described: Described,
    },
    /// Print a script that completes Berth's commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the command reference as Markdown, or write it as man pages
    #[command(hide = true)]
    Manual { man_folder: Option<PathBuf> },
    #[command(hide = true)]
    MatchResults,
    #[command(hide = true)]
    Probe,
}

impl Command {
    /// Whether the command can act on another node.
    pub fn works_remotely(&self) -> bool {
        use Command::*;
        matches!(
            self,
            Run(_) | Submit(_) | Rerun(_) | Wait(_) | Jobs(_) | Logs(_) | Stop(_) | Exec(_) | Validate { .. }
        ) || matches!(self, Dashboard | Drain(_) | User(_) | Secret(_) | Doctor(_) | Gpus { .. } | Resource(_))
            || matches!(self, Prune { .. } | Service(_) | Cp(_) | Volume(_) | Output(_) | Plugin(plugin::Plugin::List))
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Described {
    /// A job, with every type that this node's plugins provide
    Job,
    /// berth.toml
    Config,
}

#[derive(Subcommand)]
pub enum Resource {
    /// Fetch a resource into the cache, and print its folder; needs no engine
    Pull {
        /// hf://OWNER/REPO[@REVISION], s3://BUCKET/PREFIX, ollama://MODEL, url+https://HOST/FILE, or a resource's JSON;
        /// `-` reads that from standard input, which keeps credentials off the command line [default: all that
        /// berth.toml requires]
        spec: Option<String>,
        /// Fetch it on every node of the fleet on this NATS server, in place of this node; alone, the one in `work.nats`
        #[arg(long, value_name = "URL")]
        nats: Option<Option<String>>,
        /// Only on the fleet's nodes that are in this pool
        #[arg(long, value_name = "NAME", value_parser = work::label, requires = "nats")]
        pool: Option<String>,
    },
    /// List the cached resources
    List,
}

#[derive(Subcommand)]
pub enum Gpus {
    /// Take a withdrawn GPU back into use, or forget one that has been removed
    Clear {
        /// Its index or its UUID
        #[arg(value_name = "GPU")]
        name: String,
    },
}

#[derive(Subcommand)]
pub enum Notify {
    /// Send a test event to each notifier, and say whether it was taken; needs no daemon
    Test {
        /// Only the notifier of this name
        name: Option<String>,
    },
}
