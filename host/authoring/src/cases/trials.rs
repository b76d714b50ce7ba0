//! Trials: copies of a case with a spoilt input or a failing host, and the running of them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use berth_sandbox::{Kind, Plugin};
use serde_json::{Value, json};

use super::case::{Call, Case, Message};
use super::perform::perform;
use super::script::Script;
use super::shapes::{CRASH, tidy};
use super::spoilt_replies::spoilt_fields;
use super::verdict::Verdict;

/// The most trials that one check runs, so that a plugin with many cases is still tested in seconds.
const MAX_TRIALS: usize = 1200;
const MAX_THREADS: usize = 8;

/// A call, and the host's answer once the case's own are used up.
pub(super) type Trial = (Case, Message);

pub(super) fn odd_values() -> [Value; 8] {
    [json!(null), json!(true), json!(-1), json!(1e300), json!(""), json!("é\0\n%"), json!([null]), json!({"": {}})]
}

/// The pointer of every value inside `value`.
pub(super) fn places(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(object) => object.iter().map(|(key, it)| (berth_job::child_pointer(at, key), it)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().take(2).map(|(index, it)| (format!("{at}/{index}"), it)).collect()
        }
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(at, child)| [places(child, &at), vec![at]].concat()).collect()
}

/// Copies of `seed`, each with one input value replaced by `value`, and the pointer of that value.
pub(super) fn with_each(seed: &Case, value: &Value) -> Vec<(Case, String)> {
    let input = Value::from(seed.input.clone());
    let replace = |at: String| {
        let mut input = input.clone();
        *input.pointer_mut(&at)? = value.clone();
        Some((Case { input: input.as_object()?.clone(), ..seed.clone() }, at))
    };
    places(&input, "").into_iter().filter_map(replace).collect()
}

pub(super) fn spoilt(seeds: &[Case], values: &[Value]) -> Vec<Trial> {
    let changed = seeds.iter().flat_map(|seed| values.iter().flat_map(|value| with_each(seed, value)));
    let shortened = seeds.iter().flat_map(|seed| {
        seed.input.keys().map(|key| Case {
            input: seed.input.clone().into_iter().filter(|it| it.0 != *key).collect(),
            ..seed.clone()
        })
    });
    seeds
        .iter()
        .cloned()
        .chain(changed.map(|(case, _)| case))
        .chain(shortened)
        .map(|it| (it, Message::default()))
        .collect()
}

pub(super) fn failing_replies() -> Vec<Message> {
    let reply = |(status, body): (u16, &[u8])| Message {
        status: Some(status),
        exit_code: Some(137),
        ..Message::of_bytes(body)
    };
    let garbled = [&b""[..], b"{}", b"[null]", b"null", b"\xff\xfe<html>"].map(|body| (200, body));
    let refusals = [(401, &b"{}"[..]), (429, b"null"), (503, b"\xff<html>")];
    garbled.into_iter().chain(refusals).map(reply).chain([Message::failure("connection refused")]).collect()
}

/// Trials in which the host fails at each call of each seed in turn.
pub(super) fn bad_replies(plugin: &Plugin, seeds: &[Case]) -> Vec<Trial> {
    let replies = failing_replies();
    let refusals = Vec::from_iter(replies.iter().filter(|reply| reply.status >= Some(400)).cloned());
    let mut trials = Vec::new();
    for seed in seeds {
        for answered in 0..seed.host.len().max(1) {
            let cut = Case { host: seed.host.iter().take(answered).cloned().collect(), ..seed.clone() };
            trials.extend(replies.iter().map(|reply| (cut.clone(), reply.clone())));
        }
        // A node asks this only about a spec that has been resolved.
        let is_sound = seed.expect.as_ref().is_some_and(|expected| expected.contains_key("files"));
        if is_sound && plugin.manifest.names(Kind::Resource).next().is_some() {
            let explain = |it: &Message| Case { call: Call::Explain, response: Some(it.clone()), ..seed.clone() };
            trials.extend(refusals.iter().map(|refusal| (explain(refusal), refusal.clone())));
        }
    }
    trials
}

/// Checks that no reply crashes the plugin: neither a bad one, nor a good one with one field spoilt.
pub(super) async fn try_bad_replies(plugin: &Plugin, name: &str, seeds: &[Case]) -> Verdict {
    let verdict = try_all(plugin, name, bad_replies(plugin, seeds), crash).await;
    if !verdict.passed {
        return verdict;
    }
    let fields = spoilt_fields(seeds);
    // A plugin may pass a server's odd id or digest on, since the host checks those and fails the call cleanly.
    let is_passed_on = |fault: &String| {
        let who = format!("plugin `{}` {}", plugin.manifest.name, plugin.manifest.version);
        ["gave", "listed"].iter().any(|deed| fault.starts_with(&format!("{who} {deed} ")))
    };
    let judge = |outcome: &Value, _: &[Value]| crash(outcome).filter(|fault| !is_passed_on(fault));
    try_each(plugin, name, fields.len(), |number| fields.get(number)?.trial(), judge)
}

pub(super) async fn try_all(
    plugin: &Plugin,
    name: &str,
    trials: Vec<Trial>,
    judge: impl Fn(&Value) -> Option<String> + Sync,
) -> Verdict {
    try_all_with_calls(plugin, name, trials, |outcome, _| judge(outcome)).await
}

/// Runs trials whose judge is given the calls to the host as well as the outcome.
pub(super) async fn try_all_with_calls(
    plugin: &Plugin,
    name: &str,
    trials: Vec<Trial>,
    judge: impl Fn(&Value, &[Value]) -> Option<String> + Sync,
) -> Verdict {
    try_each(plugin, name, trials.len(), |number| trials.get(number).cloned(), judge)
}

/// Runs the trials that are numbered below `count` on all cores, and reports the first that fails. Blocks.
fn try_each(
    plugin: &Plugin,
    name: &str,
    count: usize,
    trial: impl Fn(usize) -> Option<Trial> + Sync,
    judge: impl Fn(&Value, &[Value]) -> Option<String> + Sync,
) -> Verdict {
    let stride = count.div_ceil(MAX_TRIALS).max(1);
    let next = AtomicUsize::new(0);
    let until_failure = async || {
        while let Some(number) = Some(next.fetch_add(stride, Relaxed)).filter(|number| *number < count) {
            let Some(trial) = trial(number) else { continue };
            if let Some(verdict) = try_one(plugin, name, trial, &judge).await {
                next.store(count, Relaxed);
                return Some((number, verdict));
            }
        }
        None
    };
    let unrun =
        |cause: String| Some((0, Verdict::new(name, vec![format!("it could not be run: {cause}")], Vec::new())));
    // With a runtime for each thread, requests that a plugin starts together still reach the script in one order.
    let work = || match tokio::runtime::Builder::new_current_thread().enable_time().build() {
        Ok(runtime) => runtime.block_on(until_failure()),
        Err(cause) => unrun(cause.to_string()),
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(count);
    let first = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| std::thread::Builder::new().spawn_scoped(scope, work)));
        let failures = workers.into_iter().filter_map(|worker| match worker {
            Ok(worker) => worker.join().unwrap_or_else(|_| unrun("a bug in Berth ended it".into())),
            Err(cause) => unrun(cause.to_string()),
        });
        failures.min_by_key(|(number, _)| *number)
    });
    first.map_or_else(|| Verdict::new(name, Vec::new(), Vec::new()), |(_, verdict)| verdict)
}

/// Runs one trial, and returns a verdict if it fails.
async fn try_one(
    plugin: &Plugin,
    name: &str,
    (case, fallback): Trial,
    judge: &impl Fn(&Value, &[Value]) -> Option<String>,
) -> Option<Verdict> {
    let script = Script::lenient(&case, fallback.clone());
    let outcome = perform(plugin, &case, &script).await;
    let fault = outcome.map_or_else(Some, |outcome| judge(&outcome, &script.calls()))?;
    let input = if case.call == Call::FromShortForm { json!(case.text) } else { case.input.into() };
    let mut failure = format!("{fault}\nin the call {} with the input {input}", json!(case.call));
    if !case.unresolved.is_empty() {
        failure += &format!("\nand with `unresolved` = {}", json!(case.unresolved));
    }
    if let Some(change) = &case.spoilt {
        failure += &format!("\nwhen {change}");
    }
    if script.calls().len() > case.host.len() || case.call == Call::Explain {
        failure += &format!("\nafter the reply {}", tidy(&json!(fallback)));
    }
    Some(Verdict::new(name, vec![failure], script.logged()))
}

pub(super) fn crash(outcome: &Value) -> Option<String> {
    let error = outcome.get("error").filter(|error| error.get("kind").is_some_and(|kind| kind == CRASH))?;
    Some(error.get("message").and_then(Value::as_str).unwrap_or(CRASH).into())
}
