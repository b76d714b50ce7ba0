//! `submit`, `jobs`, `logs` and `stop`, for the node on a rented worker.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use berth_job::state::{FlowState, OpState, Stream};
use berth_job::timeline::Stretch;
use berth_job::{quote, suggest};
use berth_store::Store;
use berth_store::log::{Chunk, Origin};
use berth_workers::{Link, Roll, Worker};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::jobs::{Listed, print_job, print_list};
use super::serve::accepted;
use super::stop::report_end;
use super::submit::{exit_of, queue};
use crate::args::{Command, Global, Jobs, Logs, Stop, Submit};
use crate::display::{self, LogPrinter, output_failure, print_error_stream, print_json, print_line};
use crate::exit::{Exit, Refusal};
use crate::setup::{self, Setup};

const ID_LENGTH: usize = 32;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MOST_ENTRY_BYTES: usize = 16 << 20;
const MOST_SUBMIT_TRIES: usize = 3;

enum Deed<'a> {
    Submit(&'a Submit),
    Jobs(&'a Jobs),
    Logs(&'a Logs),
    Stop(&'a Stop),
}

pub struct Target<'a> {
    roll: Roll,
    worker: Worker,
    deed: Deed<'a>,
}

#[derive(Deserialize)]
struct Progress {
    #[serde(flatten)]
    flow: FlowState,
    ops: Vec<OpState>,
    timeline: Vec<Stretch>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    operation_id: String,
    log: String,
    #[serde(rename = "type")]
    stream: Stream,
}

impl<'a> Target<'a> {
    /// `None` if the command is for this machine. So is one that names a job of this machine.
    pub fn of(global: &Global, command: &'a Command) -> Result<Option<Self>, Refusal> {
        let (deed, fleet, remote, id) = match command {
            Command::Submit(it) => (Deed::Submit(it), &it.fleet, &it.remote, None),
            Command::Jobs(it) => (Deed::Jobs(it), &it.fleet, &it.remote, it.id.as_ref()),
            Command::Logs(it) => (Deed::Logs(it), &it.fleet, &it.remote, Some(&it.id)),
            Command::Stop(it) => (Deed::Stop(it), &it.fleet, &it.remote, Some(&it.id)),
            _ => return Ok(None),
        };
        if fleet.nats.is_some() || remote.local {
            return Ok(None);
        }
        let home = setup::home(global)?;
        if let Some(name) = &remote.worker {
            let roll = Roll(Arc::new(Store::open(&home)?));
            return Ok(Some(Self { worker: roll.find(name)?, roll, deed }));
        }
        let Some(roll) = Store::open_existing(&home)?.map(Arc::new).map(Roll) else { return Ok(None) };
        let is_meant = |it: &Worker| it.facts.profile.is_node || matches!(deed, Deed::Submit(_));
        let Some(worker) = roll.attached()?.filter(is_meant) else { return Ok(None) };
        if id.map(|id| roll.0.jobs_starting_with(id)).transpose()?.is_some_and(|local| !local.is_empty()) {
            return Ok(None);
        }
        print_error_stream(&format!("on the attached worker {}", worker.name));
        Ok(Some(Self { roll, worker, deed }))
    }

    pub async fn perform(self, global: &Global) -> Result<Exit, Refusal> {
        let setup = Setup::load(global)?;
        let link = &self.roll.link(&self.worker, &setup.config.http).await?;
        match self.deed {
            Deed::Submit(options) => {
                self.roll.touch(self.worker)?;
                submit(global, options, &setup, link).await
            }
            Deed::Jobs(options) => jobs(global, options, link).await.map(|()| Exit::Success),
            Deed::Logs(options) => {
                let (job, op) = (find(link, &options.id).await?, options.op.as_ref());
                let manner = if global.json { Manner::Json } else { Manner::Text };
                logs(link, &job, op, options.follow, manner).await.map(|()| Exit::Success)
            }
            Deed::Stop(options) => stop(global, options, link).await,
        }
    }
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// The path of the job whose id starts with `prefix`.
async fn find(link: &Link, prefix: &str) -> Result<String, Refusal> {
    let path = |id: &str| format!("/jobs/{}", encoded(id));
    if prefix.len() == ID_LENGTH {
        return Ok(path(prefix));
    }
    let refusal = |message| Refusal::new(message, format!("`berth jobs --worker {}` lists the ids", link.name));
    let listed: Vec<Listed> = link.get("/jobs?limit=1000").await?;
    match Vec::from_iter(listed.iter().filter(|it| it.flow.id.starts_with(prefix))).as_slice() {
        [only] => Ok(path(&only.flow.id)),
        [] => Err(refusal(format!("{} has no job {}", link.name, quote(prefix)))),
        _ => Err(refusal(format!("several jobs start with {}", quote(prefix)))),
    }
}

async fn progress(link: &Link, job: &str) -> Result<Progress, Refusal> {
    Ok(link.get(&format!("{job}/progress")).await?)
}

async fn end_of(link: &Link, job: &str) -> Result<Progress, Refusal> {
    loop {
        match progress(link, job).await? {
            ended if ended.flow.outcome.is_some() => return Ok(ended),
            _ => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

async fn submit(global: &Global, options: &Submit, setup: &Setup, link: &Link) -> Result<Exit, Refusal> {
    // The job has its id already, so asking again makes no second one.
    let send = async |target: &str, definition: &[u8]| {
        for _ in 1..MOST_SUBMIT_TRIES {
            match link.call("POST", target, definition).await {
                Ok(reply) => return Ok(reply),
                Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
        Ok(link.call("POST", target, definition).await?)
    };
    let job = match queue(global, options, &setup.client, send).await? {
        Continue(id) => format!("/jobs/{id}"),
        Break(exit) => return Ok(exit),
    };
    logs(link, &job, None, true, if global.json { Manner::SparingStdout } else { Manner::Text }).await?;
    let Progress { flow, ops, .. } = end_of(link, &job).await?;
    print_error_stream(&display::summary(&flow, &ops, display::Stream::Error));
    if global.json {
        print_json(&link.get::<Value>(&job).await?)?;
    }
    Ok(exit_of(&flow))
}

async fn jobs(global: &Global, options: &Jobs, link: &Link) -> Result<(), Refusal> {
    let Some(id) = &options.id else {
        return print_list(&link.get::<Vec<Listed>>(&format!("/jobs?limit={}", options.limit)).await?, global.json);
    };
    let job = find(link, id).await?;
    if global.json {
        return print_json(&link.get::<Value>(&job).await?);
    }
    progress(link, &job).await.and_then(|it| print_job(&it.flow, &it.ops, &it.timeline))
}

async fn stop(global: &Global, options: &Stop, link: &Link) -> Result<Exit, Refusal> {
    let job = find(link, &options.id).await?;
    let before = progress(link, &job).await?.flow;
    accepted(link.call("POST", &format!("{job}/stop?kill={}", options.kill), &[]).await?)?;
    report_end(global, &before, end_of(link, &job).await?.flow.outcome)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Text,
    SparingStdout,
    Json,
}

async fn logs(link: &Link, job: &str, op: Option<&String>, follow: bool, manner: Manner) -> Result<(), Refusal> {
    let mut ids = Vec::from_iter(progress(link, job).await?.ops.into_iter().map(|op| op.operation_id));
    if let Some(unknown) = op.filter(|op| !ids.contains(op)) {
        return Err(Refusal::new(format!("the job has no op {}", quote(unknown)), suggest(unknown, &ids)));
    }
    ids.retain(|id| op.is_none_or(|op| op == id));
    let only = op.map(|op| format!("&op={}", encoded(op))).unwrap_or_default();
    let mut reply = link.send("GET", &format!("{job}/logs?follow={follow}{only}"), &[]).await?;
    let (mut printer, mut pending, mut lead) =
        (LogPrinter::new(&ids, manner == Manner::SparingStdout), Vec::new(), "[");
    let garbled = || Refusal::new(format!("the log that {} sends is not Berth's", link.name), "upgrade its image");
    while let Some(piece) = reply.chunk().await.map_err(|cause| link.lost(cause))? {
        pending.extend_from_slice(&piece);
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        for line in pending.drain(..whole).as_slice().split_inclusive(|byte| *byte == b'\n') {
            if manner == Manner::Json {
                let entry: Value = serde_json::from_slice(line).map_err(|_| garbled())?;
                print_line(&format!("{}{entry}", std::mem::replace(&mut lead, ",")))?;
                continue;
            }
            let Entry { operation_id, log, stream } = serde_json::from_slice(line).map_err(|_| garbled())?;
            let chunk = Chunk { origin: Origin::default(), stream, time: Duration::ZERO, bytes: log.into() };
            if let Err(cause) = printer.print(ids.iter().position(|id| *id == operation_id).unwrap_or(0), &chunk) {
                return output_failure(cause);
            }
        }
        if pending.len() > MOST_ENTRY_BYTES {
            return Err(garbled());
        }
    }
    match manner {
        _ if !reply.status().is_success() || !pending.is_empty() => Err(garbled()),
        Manner::Json => print_line(if lead == "[" { "[]" } else { "]" }),
        _ => Ok(()),
    }
}
