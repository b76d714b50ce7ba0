//! The options of the commands that start, find and act on jobs.

use std::path::PathBuf;

use berth_job::filter::parse_since;
use berth_job::units::Span;
use berth_uploads::UploadSpec;
use clap::Args;

use super::Fleet;
use crate::publish::Publish;

/// Where a command about jobs acts, beside `--remote` and `--local`.
#[derive(Args, Default)]
pub struct Place {
    #[command(flatten)]
    pub fleet: Fleet,
    /// Use the node on this rented worker [default: the attached one]
    #[arg(long, value_name = "NAME", conflicts_with = "nats")]
    pub worker: Option<String>,
}

/// What `run` and `submit` both say of a new job.
#[derive(Args, Default)]
pub struct NewJob {
    /// The job definition, as JSON or YAML; `-` is standard input
    #[arg(required_unless_present = "url", conflicts_with = "url")]
    pub file: Option<PathBuf>,
    /// Fetch the definition from here
    #[arg(long)]
    pub url: Option<String>,
    /// What to call the job [default: the file's name without its ending, else the first op's id]
    #[arg(long)]
    pub name: Option<String>,
    /// Give the job a label to find it by; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub label: Vec<String>,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Give each container a writable copy of a file or folder of this machine, as in ./src:/app; may be repeated
    #[arg(long, value_name = "LOCAL:TARGET")]
    pub upload: Vec<UploadSpec>,
    /// Stop the job this long after it starts: seconds, or a time such as 90m; 0 is no limit
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Span>,
    /// When an op fails, stop the others and start no more
    #[arg(long)]
    pub fail_fast: bool,
    /// Whose job it is: a user, or the Ed25519 public key in base58 that may control it through the API [default: yours]
    #[arg(long, value_name = "USER|ADDRESS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub owner: Option<String>,
}

/// What a submitter adds to a job's file.
#[derive(Args, Default)]
pub struct Inputs {
    /// Set one of `global.variables`; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub var: Vec<(String, String)>,
    /// Set an environment variable in every op; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub env: Vec<(String, String)>,
    /// Let the job read %%secrets.NAME%%, from your environment or else your stored secrets; may be repeated
    #[arg(long, value_name = "NAME")]
    pub secret: Vec<String>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn values(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (name, list) = assignment(text).map_err(|_| "expected a name and its values, such as lr=0.1,0.01")?;
    let values = Vec::from_iter(list.split(',').map(String::from));
    if values.iter().any(String::is_empty) { Err("one of the values is empty") } else { Ok((name, values)) }
}

#[derive(Args, Default)]
pub struct Run {
    #[command(flatten)]
    pub job: NewJob,
    /// Also forward a fixed TCP address to an exposed port, as in web:80=127.0.0.1:8080; may be repeated
    #[arg(long, value_name = "OP:PORT=ADDR")]
    pub publish: Vec<Publish>,
    #[command(flatten)]
    pub tried: super::TriedPlugins,
    /// Grant what such a plugin asks for without a question
    #[arg(short, long, requires = "plugin")]
    pub yes: bool,
    /// The job's output goes to standard error.
    #[arg(skip)]
    pub spares_stdout: bool,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pub job: NewJob,
    /// Print the job's output until it ends, and exit as `berth run` would; with --each, do as `berth wait`
    #[arg(short, long)]
    pub follow: bool,
    /// Submit a job for each value of a variable; if repeated, for each combination
    #[arg(long, value_name = "NAME=A,B,C", value_parser = values)]
    pub each: Vec<(String, Vec<String>)>,
    /// Jobs with a higher number start first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i32,
    #[command(flatten)]
    pub place: Place,
    /// Only for the fleet's nodes that are in this pool
    #[arg(long, value_name = "NAME", value_parser = super::work::label, requires = "nats")]
    pub pool: Option<String>,
}

#[derive(Args)]
pub struct Rerun {
    /// A job's id, the start of one, or a name that only one job has
    pub id: String,
    /// Print the new job's output until it ends, and exit as `berth run` would
    #[arg(short, long)]
    pub follow: bool,
    /// Pass a secret to a fleet's job again, since a fleet keeps none; may be repeated
    #[arg(long, value_name = "NAME")]
    pub secret: Vec<String>,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Jobs {
    /// A job's id, the start of one, or a name that only one job has
    #[arg(conflicts_with_all = ["state", "since", "owner", "label", "name", "search"])]
    pub id: Option<String>,
    /// How many of the newest jobs to list
    #[arg(short = 'n', long, default_value_t = 20)]
    pub limit: u32,
    /// Only jobs that have not started
    #[arg(long, group = "state")]
    pub queued: bool,
    /// Only jobs that have started and not ended
    #[arg(long, group = "state")]
    pub running: bool,
    /// Only jobs that failed or ran out of time
    #[arg(long, group = "state")]
    pub failed: bool,
    /// Only jobs submitted since: an age such as 2h, or a date or time, in UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    pub since: Option<i64>,
    /// Only the jobs of a user, an address, or `operator`
    #[arg(long, value_name = "OWNER")]
    pub owner: Option<String>,
    /// Only jobs with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub label: Vec<String>,
    /// Only jobs with this very name
    #[arg(long)]
    pub name: Option<String>,
    /// Only jobs with this text in their name, source or labels, in any case
    #[arg(short, long, value_name = "TEXT", visible_alias = "text")]
    pub search: Option<String>,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Logs {
    /// A job's id, the start of one, or a name that only one job has
    pub id: String,
    /// Go on until the job ends
    #[arg(short, long)]
    pub follow: bool,
    /// Only this op's output
    #[arg(long, value_name = "ID")]
    pub op: Option<String>,
    /// Begin this many lines before the end
    #[arg(short = 'n', long, value_name = "N")]
    pub tail: Option<u64>,
    /// Put the time before each line
    #[arg(short, long)]
    pub timestamps: bool,
    /// Only this attempt, from 1: a fleet's delivery of the job, or on a node a run of its ops [default: a fleet's last]
    #[arg(long, value_name = "N")]
    pub attempt: Option<u32>,
    #[command(flatten)]
    pub place: Place,
}

/// Several jobs, by their ids or by what they have in common.
#[derive(Args)]
pub struct Selection {
    /// Each a job's id, the start of one, or a name that only one job has
    #[arg(value_name = "ID", required_unless_present_any = ["label", "owner"], conflicts_with_all = ["label", "owner"])]
    pub ids: Vec<String>,
    /// The jobs with this label; may be repeated, and a job must have all
    #[arg(long, value_name = "KEY=VALUE")]
    pub label: Vec<String>,
    /// The jobs of a user, an address, or `operator`
    #[arg(long, value_name = "OWNER")]
    pub owner: Option<String>,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Stop {
    #[command(flatten)]
    pub jobs: Selection,
    /// Give the containers no time to end
    #[arg(long)]
    pub kill: bool,
}

#[derive(Args)]
pub struct Exec {
    /// A job's id, the start of one, or a name that only one job has
    pub id: String,
    /// The op [default: the first that runs]
    #[arg(long, value_name = "ID")]
    pub op: Option<String>,
    /// Use the node on this rented worker [default: the attached one]
    #[arg(long, value_name = "NAME")]
    pub worker: Option<String>,
    /// The command, whose exit code becomes Berth's [default: a shell]
    #[arg(trailing_var_arg = true)]
    pub command: Vec<String>,
}
