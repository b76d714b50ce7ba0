//! What every plugin must do, whatever its cases say. Inputs are made by spoiling those of the cases.

use std::collections::HashSet;
use std::sync::Arc;

use berth_job::container::is_mount_path;
use berth_job::quote;
use berth_sandbox::{Kind, Plugin};
use serde_json::{Value, json};

use super::case::{Call, Case, Message};
use super::script::Script;
use super::trials::{Trial, crash, odd_values, spoilt, try_all, try_bad_replies, with_each};
use super::verdict::Verdict;

const CLIMBING: [&str; 3] = ["../up", "/etc/passwd", "a/../../up"];

pub async fn conform(plugin: &Arc<Plugin>, cases: &[Case]) -> Vec<Verdict> {
    let mut verdicts = vec![Verdict::new("a sound manifest", manifest_faults(plugin).await, Vec::new())];
    let plugin = &super::schema_conformance::with_required_settings(plugin, cases);
    verdicts.extend(super::schema_conformance::conform(plugin).await);
    if plugin.manifest.provides.iter().any(|(kind, _)| matches!(kind, Kind::Operation | Kind::Resource | Kind::Health))
    {
        verdicts.extend(conform_for_jobs(plugin, cases).await);
    }
    if plugin.manifest.names(Kind::Provider).next().is_some() {
        verdicts.extend(super::provider_conformance::conform(plugin, cases).await);
    }
    if plugin.manifest.names(Kind::Publisher).next().is_some() {
        verdicts.extend(super::publisher_conformance::conform(plugin, cases).await);
    }
    if plugin.manifest.names(Kind::Notifier).next().is_some() {
        verdicts.extend(super::notifier_conformance::conform(plugin, cases).await);
    }
    if plugin.manifest.names(Kind::Admission).next().is_some() {
        verdicts.extend(super::admission_conformance::conform(plugin, cases).await);
    }
    verdicts
}

async fn conform_for_jobs(plugin: &Arc<Plugin>, cases: &[Case]) -> Vec<Verdict> {
    let seeds = seeds(plugin, cases);
    let bad_input =
        [spoilt(&seeds, &odd_values()), unresolved(&seeds), odd_short_forms(plugin, Kind::Resource)].concat();
    let climbing = spoilt(&seeds, &CLIMBING.map(Value::from));
    let crash_or_path = |outcome: &Value| crash(outcome).or_else(|| unsafe_path(outcome));
    let refused = |outcome: &Value| crash(outcome).or_else(|| refusal(plugin, outcome));
    vec![
        try_all(plugin, "errors, not crashes, on bad input", bad_input, refused).await,
        try_bad_replies(plugin, "errors, not crashes, on bad replies", &seeds).await,
        try_all(plugin, "safe paths", climbing, |it| crash_or_path(it).or_else(|| refusal(plugin, it))).await,
    ]
}

async fn manifest_faults(plugin: &Arc<Plugin>) -> Vec<String> {
    let manifest = &plugin.manifest;
    let mut faults = Vec::new();
    if manifest.summary.trim().is_empty() {
        faults.push("it has no summary, which is what an operator reads first".into());
    }
    let provided = manifest.provides.iter().map(|(kind, name)| format!("the {kind} type {}", quote(name)));
    let settings = manifest.settings.iter().map(|(name, _)| format!("the setting {}", quote(name)));
    let mut seen = HashSet::new();
    faults.extend(
        provided.chain(settings).filter(|it| !seen.insert(it.clone())).map(|it| format!("{it} is there twice")),
    );
    for name in manifest.wants_http.iter().filter_map(|grant| grant.strip_prefix("setting:")) {
        if !manifest.settings.iter().any(|(declared, _)| declared == name) {
            faults.push(format!("it asks to reach the setting {}, which it does not declare", quote(name)));
        }
    }
    let asks = !manifest.wants_http.is_empty() || !manifest.wants_secrets.is_empty();
    if asks && manifest.provides.iter().all(|(kind, _)| *kind == Kind::Health) {
        faults.push("it asks for grants, which a health check can never use".into());
    }
    let later = Case { seed: 1, clock: vec![std::time::Duration::from_secs(1 << 31)], ..Case::default() };
    let again = plugin.with(Default::default(), Arc::new(Script::strict(&later))).describe().await;
    if again.as_ref() != Ok(manifest) {
        faults.push("it differs from call to call, and a node keeps the first".into());
    }
    faults
}

/// The cases that trials start from: an empty input for each type, and each distinct input of `cases`. Each gets the
/// call that runs the most of the plugin.
fn seeds(plugin: &Plugin, cases: &[Case]) -> Vec<Case> {
    let empty = plugin.manifest.provides.iter().map(|(kind, name)| Case::about(*kind, name));
    let mut seen = HashSet::new();
    let deepen = |case: Case| {
        let (kind, name) = case.subject(&plugin.manifest).ok().filter(|_| case.config(&plugin.manifest).is_ok())?;
        let call = match kind {
            Kind::Operation => Call::Run,
            Kind::Health => Call::Probe,
            Kind::Resource => Call::Resolve,
            Kind::Provider | Kind::Publisher | Kind::Notifier | Kind::Admission => return None,
        };
        // Tighter limits than a node's are for the case that sets them.
        let deepened = Case { call, unresolved: Vec::new(), limits: Default::default(), ..case };
        seen.insert((name, Value::from(deepened.input.clone()).to_string())).then_some(deepened)
    };
    let mut ordered: Vec<&Case> = cases.iter().filter(|case| !expects_crash(case)).collect();
    ordered.sort_by_key(|case| case.host.is_empty());
    ordered.into_iter().cloned().chain(empty).filter_map(deepen).collect()
}

pub(super) fn expects_crash(case: &Case) -> bool {
    case.expect.as_ref().is_some_and(|expected| crash(&expected.clone().into()).is_some())
}

/// Trials in which one input value is an unresolved literal, as it may be while a job is validated.
pub(super) fn unresolved(seeds: &[Case]) -> Vec<Trial> {
    let changed = seeds.iter().flat_map(|seed| with_each(seed, &json!("%%ops.other.results.value%%")));
    changed.map(|(case, at)| (Case { call: Call::Check, unresolved: vec![at], ..case }, Message::default())).collect()
}

pub(super) fn odd_short_forms(plugin: &Plugin, kind: Kind) -> Vec<Trial> {
    let name = &plugin.manifest.name;
    let has_kind = plugin.manifest.names(kind).next().is_some();
    let texts = [String::new(), "://".into(), format!("{name}://"), format!("{name}://é/@:%")];
    let trial =
        |text| (Case { call: Call::FromShortForm, kind: Some(kind), text, ..Case::default() }, Message::default());
    texts.into_iter().filter(|_| has_kind).map(trial).collect()
}

/// The error message, if an operation whose `check` passed asked for a container that the host refuses.
fn refusal(plugin: &Plugin, outcome: &Value) -> Option<String> {
    let message = outcome.pointer("/error/message")?.as_str()?;
    let deed = message.strip_prefix(&format!("plugin `{}` {} ", plugin.manifest.name, plugin.manifest.version))?;
    (deed.starts_with("may not use the") || deed.starts_with("asked for a container")).then(|| message.into())
}

/// A path or pointer in the outcome that a node would refuse.
pub(super) fn unsafe_path(outcome: &Value) -> Option<String> {
    let items = |key| outcome.get(key).and_then(Value::as_array).into_iter().flatten();
    let text = |value: &Value, key: &str| value.get(key).and_then(Value::as_str).map(String::from);
    let holds_many = |file: &Value| text(file, "archive").is_some_and(|format| !matches!(&*format, "gzip" | "zstd"));
    let paths =
        items("files").filter_map(|file| text(file, "path").filter(|path| !path.is_empty() || !holds_many(file)));
    let of_files = paths.filter_map(|path| berth_cache::paths::check(&path).err()).map(|error| error.message);
    let target =
        text(outcome, "default-target").filter(|path| !is_mount_path(path) || path.split('/').any(|it| it == ".."));
    let status_path = text(outcome, "status-path").filter(|path| !path.starts_with('/'));
    let pointers =
        items("problems").filter_map(|it| text(it, "at")).filter(|at| !at.is_empty() && !at.starts_with('/'));
    let others = target.into_iter().chain(status_path).chain(pointers);
    let fault = of_files.chain(others.map(|path| format!("{} is not a plain path from `/`", quote(&path)))).next();
    fault.map(|fault| format!("a node would refuse this: {fault}"))
}
