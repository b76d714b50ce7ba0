//! `berth nodes`, and the commands that take `--nats`. None of them needs an engine.

use std::io;
use std::time::Duration;

use berth_node::Purpose;
use berth_sources::SourceError;
use berth_sources::nats::{Fleet, Member, Mirror, Order, Record};
use berth_store::log::Merged;
use berth_store::{FlowReport, Store};
use serde::Serialize;
use serde_json::json;
use tokio::runtime::Handle;

use super::logs::{Source, choose};
use super::submit::{conclude, shortened};
use crate::args::{self, Global, Jobs, Logs, Stop, Submit};
use crate::display::{
    self, Level, Stream, notice, output_failure, print_error_stream, print_json, print_line, print_problems, report,
    table,
};
use crate::exit::{Exit, Refusal};
use crate::job_file::JobFile;
use crate::setup::Setup;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

/// Something of a job, and where in the fleet it is.
#[derive(Serialize)]
struct Placed<'a, T> {
    #[serde(flatten)]
    state: T,
    source: &'a str,
    pool: Option<&'a str>,
    node: Option<&'a str>,
    attempt: u32,
}

fn placed<T>(record: &Record, state: T) -> Placed<'_, T> {
    Placed {
        state,
        source: &record.source,
        pool: record.pool.as_deref(),
        node: record.node.as_deref(),
        attempt: record.attempt,
    }
}

async fn connect(Setup { home, config, .. }: &Setup, options: &args::Fleet) -> Result<Fleet, Refusal> {
    let url = options.nats.clone().flatten().or(config.work.nats.clone());
    let url = url
        .ok_or_else(|| Refusal::new("no NATS server is named", "give --nats URL, or set `work.nats` in berth.toml"))?;
    Ok(Fleet::connect(&url, &config.nats, Store::open_existing(home)?.as_ref()).await?)
}

async fn mirror<'a>(fleet: &'a Fleet, id: &str) -> Result<Mirror<'a>, Refusal> {
    let mut mirror = Mirror::new(fleet, fleet.find(id).await?).map_err(SourceError::from)?;
    mirror.refresh().await?;
    if mirror.has_gaps() {
        print_error_stream(&notice(
            Level::Warning,
            "the server no longer has the start of this job's logs; see `nats.keep` and `nats.max-logs`",
        ));
    }
    Ok(mirror)
}

/// Its reads block.
fn logs_of<'a>(mirror: &'a mut Mirror<'_>, op: Option<&'a String>, follow: bool) -> Result<Source<'a>, Refusal> {
    let open = move |mirror: &Mirror<'_>| choose(&mirror.home, &mirror.record.flow.id, &mirror.record.ops, op);
    let (chosen, may_grow, mut is_away) = (open(mirror)?, follow && mirror.record.flow.outcome.is_none(), false);
    let refill = move |logs: &mut Merged| {
        std::thread::sleep(FOLLOW_INTERVAL);
        let (before, refreshed) = (mirror.record.attempt, Handle::current().block_on(mirror.refresh()));
        if mirror.record.attempt != before {
            *logs = open(mirror).map_err(|refusal| io::Error::other(refusal.message))?.1;
            (before > 0).then(|| {
                print_error_stream(&notice(
                    Level::Warning,
                    &format!("the job starts again, as attempt {}", mirror.record.attempt),
                ))
            });
        }
        match (&refreshed, std::mem::replace(&mut is_away, refreshed.is_err())) {
            (Err(SourceError::Unreachable(cause)), false) => {
                print_error_stream(&notice(Level::Warning, &format!("{cause}; trying again")))
            }
            (Ok(()) | Err(SourceError::Unreachable(_)), _) => {}
            (Err(other), _) => return Err(io::Error::other(other.to_string())),
        }
        Ok(is_away || mirror.record.flow.outcome.is_none())
    };
    Ok(Source::new(chosen, may_grow.then(|| Box::new(refill) as _)))
}

pub async fn submit(global: &Global, options: &Submit) -> Result<Exit, Refusal> {
    let setup = Setup::load(global)?;
    let file = JobFile::named(&setup.client, options.file.as_deref(), options.url.as_deref()).await;
    let (job, verdict) = file.check(&setup.plugins().await?, Purpose::Run).await;
    print_problems(&verdict);
    let Some(job) = job else { return global.json.then(|| print_json(&verdict)).transpose().map(|_| Exit::BadInput) };
    let (fleet, timeout) =
        (connect(&setup, &options.fleet).await?, options.timeout.map(|span| span.0).filter(|it| !it.is_zero()));
    let order = Order {
        source: shortened(&file.name),
        pool: options.pool.clone(),
        owner: options.owner.clone(),
        timeout,
        fail_fast: options.fail_fast,
    };
    let id = fleet.submit(&job, order, &setup.config.nats).await?;
    if !options.follow {
        return report(global.json, &json!({"id": id}), &id).map(|()| Exit::Success);
    }
    print_error_stream(&format!("job {id}; Ctrl-C leaves it running"));
    let mut mirror = mirror(&fleet, &id).await?;
    tokio::task::block_in_place(|| logs_of(&mut mirror, None, true)?.print(global.json).or_else(output_failure))?;
    conclude(&mirror.home, &mirror.record.flow, &mirror.record.ops, global.json)
}

pub async fn logs(global: &Global, options: &Logs) -> Result<Exit, Refusal> {
    let fleet = connect(&Setup::load(global)?, &options.fleet).await?;
    let mut mirror = mirror(&fleet, &options.id).await?;
    tokio::task::block_in_place(|| logs_of(&mut mirror, options.op.as_ref(), options.follow)?.print_as_asked(global))
}

/// The id in `berth jobs --nats ID`. The command needs no id, so the word counts as one only if it looks like one and
/// `work.nats` names the server.
fn id_after_flag<'a>(setup: &Setup, options: &'a Jobs) -> Option<&'a String> {
    let word = options.fleet.nats.as_ref()?.as_ref()?;
    let looks_like_id = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_lowercase());
    (options.id.is_none() && setup.config.work.nats.is_some() && looks_like_id).then_some(word)
}

pub async fn jobs(global: &Global, options: &Jobs) -> Result<Exit, Refusal> {
    let setup = Setup::load(global)?;
    let (id, fleet) = match id_after_flag(&setup, options) {
        Some(id) => (Some(id), connect(&setup, &args::Fleet::default()).await?),
        None => (options.id.as_ref(), connect(&setup, &options.fleet).await?),
    };
    let Some(id) = id else {
        return list(global, &fleet.recent(options.limit as usize).await?).map(|()| Exit::Success);
    };
    let Mirror { home, record, .. } = &mirror(&fleet, id).await?;
    if global.json {
        return print_json(&placed(record, FlowReport::new(home, &record.flow, &record.ops)?)).map(|()| Exit::Success);
    }
    let place =
        record.node.as_ref().map(|node| format!("\nattempt {}, on node {}", record.attempt, display::printable(node)));
    print_line(&(display::summary(&record.flow, &record.ops, Stream::Output) + &place.unwrap_or_default()))
        .map(|()| Exit::Success)
}

fn list(global: &Global, records: &[Record]) -> Result<(), Refusal> {
    let row = |Record { flow, node, source, .. }: &Record| {
        let (outcome, took) =
            (display::job_outcome(flow, Stream::Output).to_string(), display::elapsed(flow.start_time, flow.end_time));
        [
            flow.id.clone(),
            outcome,
            display::time(flow.start_time),
            took,
            node.clone().unwrap_or_default(),
            source.clone(),
        ]
    };
    let rows = [["ID", "OUTCOME", "STARTED", "TOOK", "NODE", "SOURCE"].map(String::from)]
        .into_iter()
        .chain(records.iter().map(row));
    let text = if records.is_empty() {
        "no jobs yet; queue one with `berth submit FILE --nats URL`".into()
    } else {
        table(&Vec::from_iter(rows)).join("\n")
    };
    report(global.json, &Vec::from_iter(records.iter().map(|record| placed(record, &record.flow))), &text)
}

pub async fn stop(global: &Global, options: &Stop) -> Result<Exit, Refusal> {
    let fleet = connect(&Setup::load(global)?, &options.fleet).await?;
    let before = fleet.find(&options.id).await?.flow;
    let outcome = fleet.stop(&before.id).await?.and_then(|record| record.flow.outcome);
    super::stop::report_end(global, &before, outcome)
}

pub async fn nodes(global: &Global, options: &args::Fleet) -> Result<Exit, Refusal> {
    let members = connect(&Setup::load(global)?, options).await?.members().await?;
    let row = |it: &Member| {
        let busy = format!("{} of {}{}", it.running.len(), it.slots, if it.is_draining { ", draining" } else { "" });
        [
            it.id.clone(),
            it.host_name.clone(),
            busy,
            it.accepted.to_string(),
            it.failed.to_string(),
            it.pools.join(","),
            it.gpus.join(", "),
        ]
    };
    let rows = [["NODE", "HOST", "BUSY", "ACCEPTED", "FAILED", "POOLS", "GPUS"].map(String::from)]
        .into_iter()
        .chain(members.iter().map(row));
    let text = if members.is_empty() {
        "no nodes; start one with `berth work --nats URL`".into()
    } else {
        table(&Vec::from_iter(rows)).join("\n")
    };
    report(global.json, &members, &text).map(|()| Exit::Success)
}
