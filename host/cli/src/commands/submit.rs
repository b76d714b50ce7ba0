//! `berth submit`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use berth_api::call_daemon;
use berth_job::state::{FlowState, OpState, Outcome};
use berth_net::Client;
use berth_node::{Verdict, random_text};
use berth_store::{FlowReport, Home};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::jobs::find;
use super::logs::Source;
use super::serve::{accepted, no_daemon};
use crate::args::{Global, Logs, Submit};
use crate::display::{self, output_failure, print_error_stream, print_json, print_problems, report};
use crate::exit::{Exit, Refusal};
use crate::job_file::JobFile;
use crate::setup::Setup;

/// A daemon that died with the request may be back within so many pauses.
const MOST_TRIES: usize = 50;
const PAUSE: Duration = Duration::from_millis(200);
const MOST_SOURCE_CHARACTERS: usize = 120;

/// The job has its id already, so asking again makes no second one.
async fn send(home: &Home, target: &str, definition: &[u8]) -> Result<(u16, Value), Refusal> {
    let lost = match call_daemon(home, target, definition).await {
        Ok(reply) => return reply.ok_or_else(|| no_daemon(home)),
        Err(lost) => lost,
    };
    for _ in 0..MOST_TRIES {
        tokio::time::sleep(PAUSE).await;
        if let Ok(Some(reply)) = call_daemon(home, target, definition).await {
            return Ok(reply);
        }
    }
    Err(lost.into())
}

/// The end of a long name says most, and has its format.
pub fn shortened(name: &str) -> String {
    name.chars().skip(name.chars().count().saturating_sub(MOST_SOURCE_CHARACTERS)).collect()
}

fn target(id: &str, name: &str, options: &Submit) -> String {
    let timeout = options.timeout.map(|span| span.0.as_secs_f64().to_string());
    let terms = [("source", Some(shortened(name))), ("owner", options.owner.clone()), ("timeout", timeout)];
    let term = |(key, value): (&str, Option<String>)| {
        Some(format!("&{key}={}", utf8_percent_encode(&value?, NON_ALPHANUMERIC)))
    };
    format!("/jobs?id={id}&failFast={}{}", options.fail_fast, terms.into_iter().filter_map(term).collect::<String>())
}

pub async fn submit(global: &Global, options: &Submit) -> Result<Exit, Refusal> {
    let Setup { home, client, .. } = Setup::load(global)?;
    match queue(global, options, &client, async |target, definition| send(&home, target, definition).await).await? {
        Continue(id) => tokio::task::block_in_place(|| follow(&home, id, global.json)),
        Break(exit) => Ok(exit),
    }
}

/// Hands the job to a node through `send`. Gives its id if it is to be followed.
pub async fn queue(
    global: &Global,
    options: &Submit,
    client: &Client,
    send: impl AsyncFnOnce(&str, &[u8]) -> Result<(u16, Value), Refusal>,
) -> Result<ControlFlow<Exit, String>, Refusal> {
    let (id, file) =
        (random_text(32, 36)?, JobFile::named(client, options.file.as_deref(), options.url.as_deref()).await);
    let verdict = match file.bytes() {
        Ok(definition) => {
            let reply = send(&target(&id, &file.name, options), definition).await?;
            match reply.1.get("verdict").and_then(|verdict| Verdict::deserialize(verdict).ok()) {
                Some(verdict) => verdict,
                None => {
                    return accepted(reply).and(Err(Refusal::new("the daemon's reply is not Berth's", "restart it")));
                }
            }
        }
        Err(verdict) => verdict,
    };
    print_problems(&verdict);
    if !verdict.valid {
        return global.json.then(|| print_json(&verdict)).transpose().map(|_| Break(Exit::BadInput));
    }
    if !options.follow {
        return report(global.json, &json!({"id": id}), &id).map(|()| Break(Exit::Success));
    }
    print_error_stream(&format!("job {id}; Ctrl-C leaves it running"));
    Ok(Continue(id))
}

fn follow(home: &Home, id: String, as_json: bool) -> Result<Exit, Refusal> {
    let options = Logs { id, follow: true, op: None, fleet: Default::default(), remote: Default::default() };
    Source::open(home, &options)?.print(as_json).or_else(output_failure)?;
    let (flow, ops) = find(home, &options.id)?;
    conclude(home, &flow, &ops, as_json)
}

/// Ends as `berth run` does.
pub fn conclude(home: &Home, flow: &FlowState, ops: &[OpState], as_json: bool) -> Result<Exit, Refusal> {
    print_error_stream(&display::summary(flow, ops, display::Stream::Error));
    if as_json {
        print_json(&FlowReport::new(home, flow, ops)?)?;
    }
    Ok(exit_of(flow))
}

pub fn exit_of(flow: &FlowState) -> Exit {
    match flow.outcome {
        Some(Outcome::Succeeded) => Exit::Success,
        Some(Outcome::Stopped) => Exit::Interrupted,
        _ => Exit::Failed,
    }
}
