//! `berth jobs`.

use berth_job::quote;
use berth_job::state::{FlowState, OpState};
use berth_job::timeline::Stretch;
use berth_node::as_it_is;
use berth_store::{FlowReport, Home, JobRecord, Store};
use serde::{Deserialize, Serialize};

use crate::args::{Global, Jobs};
use crate::display::{self, Stream, print_json, print_line, printable};
use crate::exit::{Exit, Refusal};
use crate::setup;

#[derive(Serialize, Deserialize)]
pub struct Listed {
    #[serde(flatten)]
    pub flow: FlowState,
    source: String,
}

pub fn jobs(global: &Global, options: &Jobs) -> Result<Exit, Refusal> {
    let home = setup::home(global)?;
    match &options.id {
        Some(id) if global.json => {
            find(&home, id).and_then(|(flow, ops)| print_json(&FlowReport::new(&home, &flow, &ops)?))
        }
        Some(id) => find(&home, id).and_then(|(flow, ops)| print_job(&flow, &ops, &home.timeline(&flow, &ops))),
        None => list(&home, options.limit, global.json),
    }
    .map(|()| Exit::Success)
}

pub fn print_job(flow: &FlowState, ops: &[OpState], timeline: &[Stretch]) -> Result<(), Refusal> {
    let timeline = display::timeline(timeline).map(|text| format!("\n\n{text}"));
    print_line(&(display::summary(flow, ops, Stream::Output) + &timeline.unwrap_or_default()))
}

/// The job whose id starts with `prefix`.
pub fn find(home: &Home, prefix: &str) -> Result<(FlowState, Vec<OpState>), Refusal> {
    let refusal = |message: String| Refusal::new(message, "`berth jobs` lists the ids");
    let unknown = || refusal(format!("{} has no job {}", home.path().display(), quote(prefix)));
    let store = Store::open_existing(home)?.ok_or_else(unknown)?;
    match <[JobRecord; 1]>::try_from(store.jobs_starting_with(prefix)?) {
        Ok([record]) => Ok(as_it_is(home, &store, record)?),
        Err(none) if none.is_empty() => Err(unknown()),
        Err(_) => Err(refusal(format!("several jobs start with {}", quote(prefix)))),
    }
}

/// The stored record of the job whose id starts with `prefix`, and the store.
pub fn open(home: &Home, prefix: &str) -> Result<(Store, JobRecord), Refusal> {
    let (id, store) = (find(home, prefix)?.0.id, Store::open(home)?);
    let record =
        store.job(&id)?.ok_or_else(|| Refusal::new(format!("job {id} has just been removed"), "see `serve.keep`"))?;
    Ok((store, record))
}

/// Whether more may happen in it. A daemon's job goes on while the daemon is down.
pub fn is_active(home: &Home, store: &Store, job: &str) -> bool {
    store.job(job).is_ok_and(|record| record.as_ref().is_some_and(berth_node::awaits_daemon)) || home.is_job_alive(job)
}

fn list(home: &Home, limit: u32, as_json: bool) -> Result<(), Refusal> {
    let mut jobs = Vec::new();
    if let Some(store) = Store::open_existing(home)? {
        for record in store.recent_jobs(limit, None)? {
            let source = record.source.clone();
            jobs.push(Listed { flow: berth_node::flow_as_it_is(home, &store, record)?, source });
        }
    }
    print_list(&jobs, as_json)
}

pub fn print_list(jobs: &[Listed], as_json: bool) -> Result<(), Refusal> {
    if as_json {
        return print_json(&jobs);
    }
    if jobs.is_empty() {
        return print_line("no jobs yet; start one with `berth run FILE`");
    }
    print_line(&format!("{:32}  {:9}  {:20}  {:>8}  SOURCE", "ID", "OUTCOME", "STARTED", "TOOK"))?;
    jobs.iter().try_for_each(|Listed { flow, source }| {
        let (outcome, started) = (display::job_outcome(flow, Stream::Output), display::time(flow.start_time));
        let took = display::elapsed(flow.start_time, flow.end_time);
        print_line(&format!("{}  {outcome:9}  {started}  {took:>8}  {}", printable(&flow.id), printable(source)))
    })
}
