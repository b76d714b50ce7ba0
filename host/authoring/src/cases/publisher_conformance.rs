//! Tries the promises of a publisher that lose a file or leak a key when they are broken.

use std::collections::HashSet;

use berth_sandbox::{Kind, Plugin};
use serde_json::{Value, json};

use super::case::{Call, Case, CaseFile, Message};
use super::conformance::{expects_crash, odd_short_forms, unresolved};
use super::scrub::Scrubber;
use super::trials::{Trial, crash, failing_replies, odd_values, spoilt, try_all, try_all_with_calls, try_bad_replies};
use super::verdict::Verdict;

/// A path whose end a URL takes for a query and a fragment, unless it is encoded.
const ODD_PATH: &str = "a b/\u{e9}+&<\n/100%?query#fragment";
const NO_CREDENTIAL: &str = "no credential on disk";

pub(super) async fn conform(plugin: &Plugin, cases: &[Case]) -> Vec<Verdict> {
    let seeds = seeds(plugin, cases);
    let inputs = distinct_inputs(&seeds);
    let bad_input = [spoilt(&inputs, &odd_values()), unresolved(&inputs), odd_short_forms(plugin, Kind::Publisher)];
    let is_stored = |case: &&Case| case.expect.as_ref().is_some_and(|expected| says_stored(&expected.clone().into()));
    let stored = Vec::from_iter(seeds.iter().filter(is_stored));
    let refused = stored.iter().flat_map(|case| refusals(case)).collect();
    let false_success = |outcome: &Value| {
        says_stored(outcome).then(|| "a request that failed must be an error, or the node drops its only copy".into())
    };
    let renamed = seeds.iter().filter(|case| case.call != Call::Check).map(with_odd_path).collect();
    vec![
        try_all(plugin, "a publisher's errors, not crashes, on bad input", bad_input.concat(), crash).await,
        try_bad_replies(plugin, "a publisher's errors, not crashes, on bad replies", &seeds).await,
        try_all_with_calls(plugin, "odd file names", renamed, |it, calls| crash(it).or_else(|| unencoded(calls))).await,
        try_all(plugin, "no success without an answer", refused, false_success).await,
        find_credentials(plugin, &seeds).await,
    ]
}

fn says_stored(outcome: &Value) -> bool {
    outcome.get("stored") == Some(&Value::Bool(true))
}

/// The publisher's cases that have a spec, and an empty input for each of its types.
fn seeds(plugin: &Plugin, cases: &[Case]) -> Vec<Case> {
    let manifest = &plugin.manifest;
    let empty = manifest.names(Kind::Publisher).map(|name| Case::about(Kind::Publisher, name));
    let is_fit = |case: &Case| {
        let is_publishers = case.subject(manifest).is_ok_and(|(kind, _)| kind == Kind::Publisher);
        is_publishers && case.call != Call::FromShortForm && case.config(manifest).is_ok() && !expects_crash(case)
    };
    // Tighter limits than a node's are for the case that sets them.
    let loosen = |case| Case { kind: Some(Kind::Publisher), limits: Default::default(), ..case };
    cases.iter().cloned().chain(empty).filter(is_fit).map(loosen).collect()
}

/// A call that publishes an empty file, for each distinct input.
fn distinct_inputs(seeds: &[Case]) -> Vec<Case> {
    let mut seen = HashSet::new();
    let distinct = seeds.iter().filter(|seed| seen.insert(json!([seed.type_name, seed.input]).to_string()));
    distinct
        .map(|seed| Case { call: Call::Publish, file: CaseFile::default(), unresolved: Vec::new(), ..seed.clone() })
        .collect()
}

/// Trials in which the store refuses everything from one call on, up to the call that follows the last part.
fn refusals(case: &Case) -> Vec<Trial> {
    let last_part = case.host.iter().rposition(|step| step.expect.get("call").is_some_and(|it| it == "http.upload"));
    let needed_calls = last_part.map_or(0, |position| position + 2).min(case.host.len());
    let replies = Vec::from_iter(failing_replies().into_iter().filter(|reply| reply.status != Some(200)));
    let cut = |answered| Case { host: case.host.iter().take(answered).cloned().collect(), ..case.clone() };
    (0..needed_calls).flat_map(|answered| replies.iter().map(move |reply| (cut(answered), reply.clone()))).collect()
}

fn with_odd_path(case: &Case) -> Trial {
    (Case { file: CaseFile { path: ODD_PATH.into(), ..case.file.clone() }, ..case.clone() }, Message::default())
}

fn unencoded(calls: &[Value]) -> Option<String> {
    let mut urls = calls.iter().filter_map(|call| call.get("url")?.as_str());
    let url = urls.find(|url| url.contains("?query") || url.contains("#fragment"))?;
    Some(format!("the path {ODD_PATH:?} must be percent-encoded, and the URL is {url}"))
}

/// Looks for the cases' credentials in what a node writes to disk: the name, the state and the receipts.
async fn find_credentials(plugin: &Plugin, seeds: &[Case]) -> Verdict {
    let mut scrubber = match Scrubber::new() {
        Ok(scrubber) => scrubber,
        Err(cause) => return Verdict::new(NO_CREDENTIAL, vec![cause.to_string()], Vec::new()),
    };
    for seed in seeds {
        seed.secrets.values().for_each(|secret| scrubber.hide(secret, "[secret]"));
        scrubber.search_json(&json!([seed.input, seed.settings]), false);
    }
    let checks = seeds.iter().map(|seed| Case { call: Call::Check, ..seed.clone() });
    let trials = seeds.iter().cloned().chain(checks).map(|case| (case, Message::default())).collect();
    let leak = |outcome: &Value| {
        let holds_one = |key: &&str| outcome.get(key).map(Value::to_string).is_some_and(|it| scrubber.text(&it) != it);
        let key = ["name", "state", "receipts"].into_iter().find(holds_one)?;
        Some(format!("a credential is in the `{key}`, which a node writes to disk"))
    };
    try_all(plugin, NO_CREDENTIAL, trials, leak).await
}
