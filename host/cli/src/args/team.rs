//! The options of `berth remote` and `berth user`.

use std::str::FromStr;

use berth_job::units::Size;
use berth_net::Fingerprint;
use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum Remote {
    /// Remember another node; its token comes from a prompt or standard input
    Add(NewRemote),
    /// List the remotes and the rented nodes, and mark the one in use
    List,
    /// Send commands to this remote from now on; `local` is this machine
    Use { name: String },
    /// Forget a remote and its token
    Remove { name: String },
}

#[derive(Args)]
pub struct NewRemote {
    /// What to call it
    #[arg(value_parser = super::work::label)]
    pub name: String,
    /// Its API, such as https://gpu1.example.org:5001
    pub url: String,
    /// Trust the certificate with this fingerprint, which the daemon prints, and no other
    #[arg(long, value_name = "sha256:HEX")]
    pub fingerprint: Option<Fingerprint>,
    /// Trust the certificate that it shows now, without a question
    #[arg(short, long, conflicts_with = "fingerprint")]
    pub yes: bool,
    /// Allow http:// beyond loopback, so that anyone on the way can read the token
    #[arg(long)]
    pub plain_http: bool,
}

#[derive(Subcommand)]
pub enum User {
    /// Add a user, and print their token this once
    Add {
        /// Up to 31 letters, digits and `_-.`
        name: String,
        /// Let them do all that the operator may
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        limits: Limits,
    },
    /// List the users, with their limits
    List,
    /// Change a user's limits, or whether they are an admin
    Set {
        name: String,
        /// Let them do all that the operator may
        #[arg(long)]
        admin: bool,
        /// Take that away
        #[arg(long, conflicts_with = "admin")]
        no_admin: bool,
        #[command(flatten)]
        limits: Limits,
    },
    /// Print a new token for a user; the old one stops working
    Token { name: String },
    /// Remove a user with their stored secrets and services, and end their streams and shells; their running jobs go on, and the others are stopped
    Remove { name: String },
}

#[derive(Args)]
pub struct Limits {
    /// How many of their jobs may run at once, or `none` for no limit
    #[arg(long, value_name = "N")]
    pub max_jobs: Option<Limit<u32>>,
    /// How many GPUs their jobs may hold, or `none`
    #[arg(long, value_name = "N")]
    pub max_gpus: Option<Limit<u32>>,
    /// How much their running jobs, kept volumes and outputs may take in all, such as 200GiB, or `none`
    #[arg(long, value_name = "SIZE")]
    pub max_disk: Option<Limit<Size>>,
}

/// A limit as it is written. `None` is the word `none`.
#[derive(Clone, Copy)]
pub struct Limit<T>(pub Option<T>);

impl<T: FromStr<Err: ToString>> FromStr for Limit<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (text != "none").then(|| text.parse()).transpose().map(Self).map_err(|cause: T::Err| cause.to_string())
    }
}
