//! The options of `berth cp`, `berth volume` and `berth output`.

use std::ffi::OsString;

use clap::{Args, Subcommand};

use super::Place;

#[derive(Args)]
pub struct Cp {
    /// JOB:PATH, VOLUME:PATH or a path on this machine. `JOB:` is the job's only output, and `FOLDER/.` is what a
    /// folder holds
    pub source: OsString,
    /// The same forms. The copy goes into a folder that exists, and otherwise gets this name
    pub destination: OsString,
    /// The op [default: the first that runs, or the last that has the path among its outputs]
    #[arg(long, value_name = "ID", conflicts_with_all = ["volume", "owner"])]
    pub op: Option<String>,
    /// The name is a kept volume's, though a job has it too
    #[arg(long)]
    pub volume: bool,
    /// Whose volume it is: a user or an address [default: yours]
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
    /// Accepted as in `cp`, and without effect, since a folder is always copied whole
    #[arg(short = 'r', short_alias = 'R', hide = true)]
    recursive: bool,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Whose {
    /// Only those of this owner: `operator`, a user or an address
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
}

#[derive(Subcommand)]
pub enum Volume {
    /// List the kept volumes and the warm caches, with their sizes
    List(Whose),
    /// Remove a volume or a warm cache, with its files
    Remove {
        name: String,
        /// Whose it is: a user or an address [default: yours]
        #[arg(long, value_name = "NAME")]
        owner: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum Output {
    /// List the outputs that the node has the only copy of, with their sizes
    List(Whose),
    /// Remove the files of ended jobs' outputs from the node
    Remove {
        /// A job's id, the start of one, or a name that only one job has
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<String>,
    },
}
