//! Tries what an admission plugin must do: decide about any job that a node may describe, and allow none on a guess.

use berth_sandbox::{Kind, Plugin};
use serde_json::{Value, json};

use super::case::{Call, Case, Message};
use super::conformance::expects_crash;
use super::trials::{Trial, crash, failing_replies, try_all, try_bad_replies};
use super::verdict::Verdict;

/// What a stranger may write where a job has text.
const ODD_TEXT: &str = "\u{e9}\u{1f600} \"q\" \\ %00 ?a=b#c {0} ${x} @:/";

pub(super) async fn conform(plugin: &Plugin, cases: &[Case]) -> Vec<Verdict> {
    let seeds = seeds(plugin, cases);
    let odd = seeds.iter().flat_map(odd_jobs).collect();
    let unexplained = |outcome: &Value| {
        let is_blank = outcome.get("reason").and_then(Value::as_str).is_some_and(|reason| reason.trim().is_empty());
        crash(outcome).or_else(|| is_blank.then(|| "a refusal must give its reason".into()))
    };
    let expects_allowed = |case: &&Case| case.expect.as_ref().is_some_and(|it| says_allowed(&it.clone().into()));
    let unanswered = seeds.iter().filter(expects_allowed).flat_map(without_last_answer).collect();
    let guessed = |outcome: &Value| {
        says_allowed(outcome).then(|| "a job must not be allowed when the request that decides has failed".into())
    };
    vec![
        try_all(plugin, "a decision about any job", odd, unexplained).await,
        try_bad_replies(plugin, "an admission's errors, not crashes, on bad replies", &seeds).await,
        try_all(plugin, "nothing allowed without an answer", unanswered, guessed).await,
    ]
}

fn says_allowed(outcome: &Value) -> bool {
    outcome.get("allowed") == Some(&Value::Bool(true))
}

/// The plugin's cases that admit, or the plainest job if it has none.
fn seeds(plugin: &Plugin, cases: &[Case]) -> Vec<Case> {
    let manifest = &plugin.manifest;
    let is_fit = |case: &&Case| case.call == Call::Admit && case.config(manifest).is_ok() && !expects_crash(case);
    // Tighter limits than a node's are for the case that sets them.
    let loosen = |case: &Case| Case { limits: Default::default(), ..case.clone() };
    let mut seeds = Vec::from_iter(cases.iter().filter(is_fit).map(loosen));
    if seeds.is_empty() {
        seeds.extend(
            manifest
                .names(Kind::Admission)
                .map(|name| Case { call: Call::Admit, ..Case::about(Kind::Admission, name) }),
        );
    }
    seeds
}

/// Trials with jobs that a node may describe, and that an author may not have thought of.
fn odd_jobs(case: &Case) -> Vec<Trial> {
    let named = json!([{"type": ODD_TEXT, "name": ODD_TEXT}]);
    let jobs = [
        json!({}),
        json!({"ops": [{"images": []}]}),
        json!({"ops": [{"id": ODD_TEXT, "type": ODD_TEXT, "images": [ODD_TEXT, ""], "resources": named}]}),
        json!({"ops": [{"gpus": "all", "memory": u64::MAX, "outputs": [{"type": null, "name": null}]}]}),
        json!({"owner": {"kind": "stranger", "name": null}, "origin": "flashml", "price": null}),
        json!({"origin": "market", "price": {"per-hour": 0.0, "currency": "NOS"}}),
        json!({"origin": "later", "later": [null], "ops": [{"later": {}}]}),
    ];
    let with = |job: Value| {
        let mut input = case.input.clone();
        input.extend(job.as_object().cloned().unwrap_or_default());
        (Case { input, ..case.clone() }, Message::default())
    };
    jobs.map(with).into()
}

/// Trials in which the case's last request is refused or fails.
fn without_last_answer(case: &Case) -> Vec<Trial> {
    let Some((_, earlier)) = case.host.split_last() else { return Vec::new() };
    let replies = failing_replies().into_iter().filter(|reply| reply.status != Some(200));
    replies.map(|reply| (Case { host: earlier.into(), ..case.clone() }, reply)).collect()
}
