//! Times a release build against its peers, turn and turn about, beside a private engine.

mod authoring;
mod background;
mod cold;
mod daemon;
mod fleet;
mod hub;
mod ingress;
mod jobs;
mod market;
mod object_server;
mod ollama;
mod outputs;
mod plugins;
mod resources;
mod services;
mod sleep;
mod stored;
mod submitted;
mod uploads;
mod work;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub use self::hub::proxy::serve as serve_hub_proxy;
use crate::engine::{self, Kind};
use crate::shell::{Run, command, release_binary, say};
use crate::{inference, packages};

const KINDS: [&str; 11] =
    ["jobs", "resources", "outputs", "services", "plugins", "daemon", "work", "fleet", "hub", "market", "authoring"];
const MAX_MEBIBYTES: u64 = 64;
/// Berth gives each job a network of its own, which costs the engine more than its default one.
const OWN_NETWORK: &str = "baseline";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "docker")]
    engine: Kind,
    /// Rounds for each case, after one to warm up
    #[arg(long, default_value_t = 11)]
    rounds: usize,
    /// Only the cases with this in their names; `jobs`, `resources`, `outputs`, `services`, `plugins`, `daemon`, `work`, `fleet`, `hub`, `market` and `authoring` name all of a kind
    #[arg(default_value = "")]
    filter: String,
    /// Measure this binary instead of building one
    #[arg(long)]
    berth: Option<PathBuf>,
    /// An earlier binary to compare `authoring` with
    #[arg(long)]
    baseline: Option<PathBuf>,
}

impl Options {
    fn wants(&self, kind: &str, case: &str) -> bool {
        if KINDS.contains(&self.filter.as_str()) { self.filter == kind } else { case.contains(&self.filter) }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let berth = release_binary(options.berth.as_deref())?;
    authoring::measure(options, &berth)?;
    if options.filter == "authoring" {
        return Ok(());
    }
    packages::install_missing(&[
        ("docker", "docker-cli"),
        ("/usr/bin/time", "time"),
        ("openssl", "openssl"),
        ("curl", "curl"),
        ("docker-registry", "docker-registry"),
        ("nginx", "nginx-light"),
        ("wrk", "wrk"),
    ])?;
    if !packages::install_servers()? {
        say("MinIO, s5cmd and Ollama are missing, and so is micromamba to install them; their cases are left out");
    }
    plugins::measure_calls(options)?;
    hub::measure_download(options, &berth)?;
    if options.wants("hub", hub::first_token::CASE) {
        crate::tools::install_hub_client()?;
    }
    if fleet::is_wanted(options) {
        packages::install_missing(&[("nats-server", "nats-server")])?;
    }
    if options.wants("services", sleep::FIRST_TOKEN) {
        inference::pull_weights(&berth, inference::MODELS[0].1)?;
    }
    options.wants("work", work::CASE).then(crate::tools::install_clients).transpose()?;
    if options.wants("market", market::CASE) {
        ensure!(crate::tools::install_market_rig()?, "the market's cases need micromamba, to install kubo");
    }
    let rounds = options.rounds.to_string();
    let args = ["measure", "--rounds", &rounds, &options.filter, "--berth"].map(OsString::from);
    engine::run_beside(options.engine, &[&[std::env::current_exe()?.into()], &args[..], &[berth.into()]].concat())
}

fn seconds(batches: impl IntoIterator<Item = Vec<Command>>) -> Result<f64> {
    let started = Instant::now();
    for batch in batches {
        let spawn = |mut command: Command| command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        for mut child in batch.into_iter().map(spawn).collect::<Result<Vec<Child>, _>>()? {
            ensure!(child.wait()?.success(), "a measured command failed");
        }
    }
    Ok(started.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Runs one round to warm up and then `rounds` more. Gives the median of each figure over those.
fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
    round()?;
    medians_without_warm_up(rounds, round)
}

fn medians_without_warm_up<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| round()).collect::<Result<_>>()?;
    Ok(std::array::from_fn(|at| median(rounds.iter().filter_map(|round| round.get(at).copied()).collect())))
}

pub fn measure(options: &Options) -> Result<()> {
    let berth = options.berth.as_deref().context("--berth is missing")?;
    command("docker", &["network", "create", OWN_NETWORK]).read()?;
    jobs::measure(options, berth)
        .and_then(|()| cold::measure(options, berth))
        .and_then(|()| submitted::measure(options, berth))
        .and_then(|()| resources::measure(options, berth))
        .and_then(|()| uploads::measure(options, berth))
        .and_then(|()| services::measure(options, berth))
        .and_then(|()| ingress::measure(options, berth))
        .and_then(|()| sleep::measure(options, berth))
        .and_then(|()| hub::first_token::measure(options, berth))
        .and_then(|()| outputs::measure(options, berth))
        .and_then(|()| plugins::measure(options, berth))
        .and_then(|()| daemon::measure(options, berth))
        .and_then(|()| work::measure(options, berth))
        .and_then(|()| market::measure(options, berth))
        .and_then(|()| fleet::measure(options, berth))
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

/// What the command printed, and its peak memory.
fn with_peak_mebibytes(measured: &Command) -> Result<(String, u64)> {
    let peak = tempfile::NamedTempFile::new()?;
    let mut timed = command("/usr/bin/time", &["-f", "%M", "-o"]);
    timed.envs(measured.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let printed = timed.arg(peak.path()).arg(measured.get_program()).args(measured.get_args()).read()?;
    Ok((printed, std::fs::read_to_string(peak)?.trim().parse::<u64>()?.div_ceil(1024)))
}
