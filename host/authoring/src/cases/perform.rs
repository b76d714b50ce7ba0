//! Makes a case's call, in the order in which a node would, and gives its outcome.

use std::sync::Arc;

use berth_cache::Listing;
use berth_job::Problem;
use berth_net::Request;
use berth_sandbox::{Failure, FailureKind, Kind, OpInput, Plugin, Port, Probe, ResourceSource, SpecInput};
use serde_json::{Value, json};

use super::case::{Call, Case};
use super::refusals::{self, REFUSED};
use super::script::Script;
use super::shapes::{self, joined};

const MAX_PAGES: usize = 1000;

/// Makes the case's call with `script` as the host, and returns the outcome. An error means a mistake in the case.
pub(super) async fn perform(plugin: &Plugin, case: &Case, script: &Script) -> Result<Value, String> {
    let plugin = plugin.with(case.config(&plugin.manifest)?, Arc::new(script.clone()));
    perform_with(&plugin, case, script, Box::new(script.clone())).await
}

/// Makes the case's call on a plugin that is already configured. `script` plays the job, if the call needs one.
pub(super) async fn perform_with(
    plugin: &Arc<Plugin>,
    case: &Case,
    script: &Script,
    port: Box<dyn Port>,
) -> Result<Value, String> {
    let (kind, type_name) = case.subject(&plugin.manifest)?;
    let fields = Value::Object(case.input.clone()).to_string();
    let input = SpecInput { type_name, fields, unresolved: case.unresolved.clone() };
    let outcome = match kind {
        Kind::Operation => operation(plugin, case, input, script).await,
        Kind::Health => health(&Probe::new(plugin, input), case, port).await,
        Kind::Resource => resource(plugin, &plugin.source(input).optional(case.optional), case, script).await?,
        Kind::Publisher => super::publisher::perform(plugin, case, input).await?,
        Kind::Notifier => super::notifier::perform(plugin, case, input).await,
        Kind::Admission => super::admission::perform(plugin, case).await,
        Kind::Provider => super::provider::perform(plugin, case).await?,
    };
    let outcome = outcome.unwrap_or_else(|failure| shapes::failure(&failure));
    let refusal = refusals::of_short_form(&outcome);
    Ok(with_refusal(outcome, refusal))
}

fn with_refusal(outcome: Value, refusal: Option<String>) -> Value {
    refusal.into_iter().fold(outcome, |outcome, cause| joined(outcome, json!({REFUSED: cause})))
}

/// Whether the case ends at its check. A node goes no further than a check that finds an error.
pub(super) fn ends_here(case: &Case, problems: &[Problem]) -> bool {
    case.call == Call::Check || problems.iter().any(Problem::is_error)
}

async fn operation(plugin: &Arc<Plugin>, case: &Case, input: SpecInput, script: &Script) -> Result<Value, Failure> {
    let SpecInput { type_name, fields: args, unresolved } = input;
    let global = Value::Object(case.global.clone()).to_string();
    let job_id = (case.call == Call::Run).then(|| "job".into());
    let input = Arc::new(OpInput { type_name, id: "op".into(), args, global, job_id, unresolved });
    let needs = plugin.check_op(input.clone()).await?;
    let refusal = if script.is_strict() { refusals::of_needs(plugin, case, &needs).await } else { None };
    if ends_here(case, &needs.problems) {
        return Ok(with_refusal(shapes::needs(&needs), refusal));
    }
    let ran = plugin.run_op_once(input, &needs, Arc::new(script.clone())).await;
    let ran = ran.map_or_else(|it| shapes::failure(&it), |code| json!({"exit-code": code}));
    Ok(with_refusal(joined(ran, script.printed()), refusal))
}

async fn health(probe: &Probe, case: &Case, port: Box<dyn Port>) -> Result<Value, Failure> {
    let found = probe.check().await?;
    if ends_here(case, &found.problems) {
        return Ok(json!({"problems": shapes::problems(&found.problems), "status-path": found.status_path}));
    }
    probe.probe(port, case.limits.call_timeout).await.outcome.map(|()| json!({"healthy": true}))
}

async fn resource(
    plugin: &Arc<Plugin>,
    source: &ResourceSource,
    case: &Case,
    script: &Script,
) -> Result<Result<Value, Failure>, String> {
    Ok(match case.call {
        Call::FromShortForm => plugin.expand_short_form(&case.text).await.map(shapes::short_form),
        Call::Authorize => {
            let given = case.request.as_ref().ok_or("`authorize` needs a `request`")?;
            let method = given.method.as_deref().unwrap_or("GET");
            let url = given.url.as_deref().unwrap_or_default();
            let request = Request::parse(method, url, &given.header_list(), given.bytes());
            let request = request.map_err(|cause| format!("`request`: {cause}"))?;
            match source.authorized(&case.context, &request).await {
                Ok(it) => Ok(with_refusal(shapes::request(&it), refusals::of_request(plugin, case, it).await)),
                Err(failure) => Err(failure),
            }
        }
        Call::Explain => {
            let given = case.response.as_ref().ok_or("`explain` needs a `response`")?;
            let url = berth_net::parse_url(given.url.as_deref().unwrap_or("https://server.example/file"));
            let response = url.and_then(|url| given.response(url)).map_err(|cause| format!("`response`: {cause}"))?;
            source.explanation(&case.context, &response, given.bytes()).await.map(|never| match never {})
        }
        _ => resolve(plugin, source, case, script).await,
    })
}

async fn resolve(plugin: &Plugin, source: &ResourceSource, case: &Case, script: &Script) -> Result<Value, Failure> {
    let found = source.check().await?;
    if ends_here(case, &found.problems) {
        let problems = shapes::problems(&found.problems);
        return Ok(json!({"problems": problems, "name": found.name, "default-target": found.default_target}));
    }
    let mut files = Vec::new();
    let mut listing = Listing::new(case.optional);
    let mut cursor = None::<String>;
    for _ in 0..MAX_PAGES {
        let page = source.resolve(cursor.as_deref()).await?;
        files.extend(page.files.iter().map(shapes::file));
        let is_public = listing.is_public && page.is_public;
        let is_present = listing.is_present && page.is_present;
        let refusal = match listing.add(page) {
            Ok(Some(next)) => {
                cursor = Some(next);
                continue;
            }
            Ok(None) if script.is_strict() => refusals::of_files(plugin, case, &listing.files).await,
            Ok(None) => None,
            Err(error) => Some(error.message),
        };
        let outcome = json!({"public": is_public, "present": is_present.then_some(true), "files": files});
        return Ok(with_refusal(outcome, refusal));
    }
    Err(Failure::new(FailureKind::Fault, format!("the listing had not ended after {MAX_PAGES} pages")))
}
