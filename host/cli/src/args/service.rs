//! The options of `berth service`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use berth_job::units::Span;
use clap::{Args, Subcommand};

use super::Inputs;

#[derive(Subcommand)]
pub enum Service {
    /// Start a job as a service, or update one, and wait until it is healthy
    Deploy(Box<Deploy>),
    /// List the services
    List,
    /// Show a service with its replicas and revisions
    Show { name: String },
    /// Print the output of a service's replicas, or of its last one; with --json, of the newest
    Logs(ServiceLogs),
    /// Change how many replicas a service has, and wait for that
    Scale {
        name: String,
        /// With 0 it refuses requests until it is scaled up
        replicas: u32,
    },
    /// Go back to the revision that served before, or give up one that is on trial
    Rollback {
        name: String,
        /// Go back to this revision
        #[arg(long, value_name = "REVISION")]
        to: Option<u32>,
    },
    /// Stop a service's replicas, and forget its address, keys and revisions
    Remove { name: String },
    /// Keep the keys that open a service
    #[command(subcommand)]
    Key(Key),
}

#[derive(Args)]
#[command(
    after_help = "An update keeps the service's --replicas, --idle, --listen, --model, --port and --start-timeout unless they are given."
)]
pub struct Deploy {
    /// The job definition, as JSON or YAML; `-` is standard input
    pub file: PathBuf,
    /// The service's name, which starts its host name
    #[arg(long)]
    pub name: String,
    /// How many copies of the job run [default: 1]
    #[arg(long, value_name = "N")]
    pub replicas: Option<u32>,
    /// Sleep after this long with no request, such as 10m, and make way for others when idle; 0 is never [default: never]
    #[arg(long, value_name = "TIME")]
    pub idle: Option<Span>,
    /// Also serve it on a port of its own, which needs no DNS: IP:PORT, a port on loopback, or `none`
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<Listen>,
    /// A name by which OpenAI's clients ask the job's server for a model; may be repeated, and '' is none
    #[arg(long, value_name = "NAME")]
    pub model: Vec<String>,
    /// Ask for no key, so that only `ingress.token` guards it, if that is set; give this with every update that is to stay so
    #[arg(long)]
    pub no_key: bool,
    /// The exposed port that requests go to [default: the first]
    #[arg(long)]
    pub port: Option<u16>,
    /// How long a replica gets to become healthy once its container runs [default: 30m]
    #[arg(long, value_name = "TIME")]
    pub start_timeout: Option<Span>,
    #[command(flatten)]
    pub inputs: Inputs,
}

/// An address to listen on. `None` is the word `none`.
#[derive(Clone, Copy)]
pub struct Listen(pub Option<SocketAddr>);

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match berth_config::listen_address(text) {
            None if text != "none" => Err("expected an IP address and a port such as 0.0.0.0:8080, a port, or none"),
            address => Ok(Self(address)),
        }
    }
}

#[derive(Args)]
pub struct ServiceLogs {
    pub name: String,
    /// Go on with each new replica, until the service is removed
    #[arg(short, long)]
    pub follow: bool,
    /// Begin this many lines before the end of each replica's output
    #[arg(long, value_name = "N")]
    pub tail: Option<u64>,
    /// Start each line with its time
    #[arg(short, long)]
    pub timestamps: bool,
}

#[derive(Subcommand)]
pub enum Key {
    /// Make a key, and print it this once; a service that needed none needs one from then on
    Add {
        name: String,
        /// More services that the same key opens, so that one OpenAI client can use all their models
        #[arg(value_name = "NAME")]
        others: Vec<String>,
        /// What the key is for
        #[arg(long)]
        label: Option<String>,
    },
    /// List a service's keys by their ids
    List { name: String },
    /// Keep a key from opening a service
    Remove {
        name: String,
        /// The key's id, which is its start
        id: String,
    },
}
