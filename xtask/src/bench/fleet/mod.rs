//! Cold nodes of a fleet that all want one file: what its origin sends, how long they take, and what NATS carries.

mod lan;
mod model;
mod nats;
mod nodes;

use std::path::Path;

use anyhow::Result;

use self::lan::ORIGIN_MEGABITS;
use self::model::{Model, Pin};
use self::nodes::{Driver, Fetch, Fleet};
use super::{Options, medians, medians_without_warm_up, verdict};
use crate::shell::target_folder;

const MODEL_CASES: [(&str, Pin); 2] = [("8 nodes, with a sha256", Pin::Sha256), ("8 nodes, with an ETag", Pin::Etag)];
const GROWTH_CASE: &str = "32 nodes";
const NODES: usize = 8;
const MANY_NODES: usize = 32;
const MODEL_MEBIBYTES: u64 = 512;
const SMALL_MEBIBYTES: u64 = 8;
const MAX_ROUNDS: usize = 3;
const MAX_COPIES: f64 = 1.1;
const MAX_TIME_RATIO: f64 = 1.5;
/// How much more the origin may send to the larger fleet, and still count as flat.
const MAX_ORIGIN_GROWTH: f64 = 1.1;
/// What traffic may exceed linear growth by. A cost for each node but the first already grows by 31/7.
const LINEAR_ALLOWANCE: f64 = 1.25;

pub fn is_wanted(options: &Options) -> bool {
    MODEL_CASES.iter().map(|(name, _)| *name).chain([GROWTH_CASE]).any(|name| options.wants("fleet", name))
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let served = tempfile::tempdir_in(target_folder())?;
    large_model(options, berth, served.path())?;
    if options.wants("fleet", GROWTH_CASE) { growth(options, berth, served.path()) } else { Ok(()) }
}

fn large_model(options: &Options, berth: &Path, served: &Path) -> Result<()> {
    let cases = Vec::from_iter(MODEL_CASES.into_iter().filter(|(name, _)| options.wants("fleet", name)));
    if cases.is_empty() {
        return Ok(());
    }
    let alone = Fleet::start(berth, 1, served)?;
    let fleet = Fleet::start(berth, NODES, served)?;
    // A small file warms up the same code, where a large one may take minutes.
    let small = Model::new(served, SMALL_MEBIBYTES, Pin::Sha256)?;
    alone.fetch(&small, Driver::Jobs)?;
    fleet.fetch(&small, Driver::Jobs)?;
    println!(
        "\n| {MODEL_MEBIBYTES} MiB from an origin of {ORIGIN_MEGABITS} Mb/s | One node | The fleet | Ratio | Target |\n|---|---|---|---|---|"
    );
    for (name, pin) in cases {
        let [baseline, baseline_copies, ours, copies] =
            medians_without_warm_up(options.rounds.min(MAX_ROUNDS), || {
                let model = Model::new(served, MODEL_MEBIBYTES, pin)?;
                let one = alone.fetch(&model, Driver::Jobs)?;
                let all = fleet.fetch(&model, Driver::Jobs)?;
                Ok([one.seconds, one.copies, all.seconds, all.copies])
            })?;
        println!(
            "| {name}: copies that the origin sent | {baseline_copies:.2} | {copies:.2} | {:.2}× | {MAX_COPIES} copies, {} |",
            copies / baseline_copies,
            verdict(copies <= MAX_COPIES)
        );
        let ratio = ours / baseline;
        println!(
            "| the same: until every job has ended | {baseline:.1} s | {ours:.1} s | {ratio:.2}× | {MAX_TIME_RATIO}×, {} |",
            verdict(ratio <= MAX_TIME_RATIO)
        );
    }
    Ok(())
}

/// The figures of one fleet's fetch of a small file.
struct Cost {
    seconds: f64,
    copies: f64,
    messages: NatsCost,
    bytes: NatsCost,
}

struct NatsCost {
    /// In a second with no work.
    idle_rate: f64,
    total: f64,
    /// The total, less what the idle fleet would have sent in that time.
    beyond_idle: f64,
}

/// Only one fleet runs at a time, so that neither takes the CPU from the other.
fn cost(options: &Options, berth: &Path, served: &Path, size: usize) -> Result<Cost> {
    let fleet = Fleet::start(berth, size, served)?;
    let [message_rate, byte_rate] = fleet.idle_rates()?;
    let [seconds, copies, messages, bytes, more_messages, more_bytes] = medians(options.rounds, || {
        let Fetch { seconds, copies, traffic: [window, messages, bytes] } =
            fleet.fetch(&Model::new(served, SMALL_MEBIBYTES, Pin::Sha256)?, Driver::Pull)?;
        Ok([seconds, copies, messages, bytes, messages - message_rate * window, bytes - byte_rate * window])
    })?;
    let messages = NatsCost { idle_rate: message_rate, total: messages, beyond_idle: more_messages };
    let bytes = NatsCost { idle_rate: byte_rate, total: bytes, beyond_idle: more_bytes };
    Ok(Cost { seconds, copies, messages, bytes })
}

fn growth(options: &Options, berth: &Path, served: &Path) -> Result<()> {
    let few = cost(options, berth, served, NODES)?;
    let many = cost(options, berth, served, MANY_NODES)?;
    println!(
        "\n| {SMALL_MEBIBYTES} MiB, by `resource pull --nats` | {NODES} nodes | {MANY_NODES} nodes | Ratio | Target |\n|---|---|---|---|---|"
    );
    let row = |name: &str, decimals: usize, few: f64, many: f64, target: &str| {
        println!("| {name} | {few:.decimals$} | {many:.decimals$} | {:.2}× | {target} |", many / few);
    };
    let flat = verdict(many.copies <= MAX_ORIGIN_GROWTH * few.copies);
    row("copies that the origin sent", 2, few.copies, many.copies, &format!("{MAX_ORIGIN_GROWTH}×, {flat}"));
    row("seconds", 2, few.seconds, many.seconds, "");
    let linear = (MANY_NODES / NODES) as f64;
    for (unit, few, many) in [("messages", few.messages, many.messages), ("bytes", few.bytes, many.bytes)] {
        row(&format!("NATS {unit} in an idle second"), 0, few.idle_rate, many.idle_rate, "");
        row(&format!("NATS {unit} during the fetch"), 0, few.total, many.total, "");
        let verdict = verdict(many.beyond_idle <= LINEAR_ALLOWANCE * linear * few.beyond_idle);
        let target = format!("about {linear}×, {verdict}");
        row("the same, less the idle rate", 0, few.beyond_idle, many.beyond_idle, &target);
    }
    Ok(())
}
