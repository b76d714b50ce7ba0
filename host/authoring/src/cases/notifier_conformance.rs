//! Tries the promises of a notifier that lose an event when they are broken.

use berth_sandbox::{Kind, Plugin};
use serde_json::{Value, json};

use super::case::{Call, Case, Message};
use super::conformance::expects_crash;
use super::trials::{Trial, crash, failing_replies, odd_values, spoilt, try_all, try_bad_replies};
use super::verdict::Verdict;

/// What a job's name or its error may hold.
const ODD_TEXT: &str = "\u{e9}\u{1f600} \"q\" \\ <!channel> @everyone %00 ?a=b#c {0} ${x}";

pub(super) async fn conform(plugin: &Plugin, cases: &[Case]) -> Vec<Verdict> {
    let seeds = seeds(plugin, cases);
    let expects_delivery = |case: &&Case| case.expect.as_ref().is_some_and(|it| says_delivered(&it.clone().into()));
    let delivered = Vec::from_iter(seeds.iter().filter(expects_delivery));
    let refused = delivered.iter().flat_map(|case| refusals(case)).collect();
    let false_success = |outcome: &Value| {
        says_delivered(outcome).then(|| "a request that failed must be an error, or the event is lost".into())
    };
    let odd = delivered.iter().flat_map(|case| odd_events(case)).collect();
    let undelivered = |outcome: &Value| {
        let cause = outcome.pointer("/error/message").unwrap_or(outcome);
        (!says_delivered(outcome)).then(|| format!("an event of any type and text must be delivered: {cause}"))
    };
    vec![
        try_all(plugin, "a notifier's errors, not crashes, on bad input", spoilt(&seeds, &odd_values()), crash).await,
        try_bad_replies(plugin, "a notifier's errors, not crashes, on bad replies", &seeds).await,
        try_all(plugin, "odd events", odd, undelivered).await,
        try_all(plugin, "no delivery without an answer", refused, false_success).await,
    ]
}

fn says_delivered(outcome: &Value) -> bool {
    outcome.get("delivered") == Some(&Value::Bool(true))
}

/// The notifier's cases and an empty input for each of its types, all as calls that notify.
fn seeds(plugin: &Plugin, cases: &[Case]) -> Vec<Case> {
    let manifest = &plugin.manifest;
    let empty = manifest.names(Kind::Notifier).map(|name| Case::about(Kind::Notifier, name));
    let is_notifiers = |case: &Case| case.subject(manifest).is_ok_and(|(kind, _)| kind == Kind::Notifier);
    let is_fit = |case: &Case| is_notifiers(case) && case.config(manifest).is_ok() && !expects_crash(case);
    // Tighter limits than a node's are for the case that sets them.
    let deepen = |case| Case { call: Call::Notify, limits: Default::default(), ..case };
    cases.iter().cloned().chain(empty).filter(is_fit).map(deepen).collect()
}

/// Trials in which the receiver refuses the case's last request, which is the one that delivers.
fn refusals(case: &Case) -> Vec<Trial> {
    let Some((_, earlier)) = case.host.split_last() else { return Vec::new() };
    let moved = Message { status: Some(301), ..Message::default() };
    let replies = failing_replies().into_iter().filter(|reply| reply.status != Some(200)).chain([moved]);
    replies.map(|reply| (Case { host: earlier.into(), ..case.clone() }, reply)).collect()
}

/// Trials with a stranger's text, and with an event of a later Berth.
fn odd_events(case: &Case) -> Vec<Trial> {
    let events = [
        json!({"summary": ODD_TEXT, "data": {"name": ODD_TEXT}, "node": {"name": ODD_TEXT, "address": "a"}}),
        json!({"summary": "\u{1f600}".repeat(500)}),
        json!({"type": "later.event", "data": {}, "later": [null]}),
    ];
    let with = |event: Value| Case { event: event.as_object().cloned().unwrap_or_default(), ..case.clone() };
    events.map(|event| (with(event), Message::default())).into()
}
