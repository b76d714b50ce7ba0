//! Reads the `to` of an output, and has its plugin check it.

use berth_fields::Reader;
use berth_job::Problem;
use berth_sandbox::publisher::Publisher;
use berth_sandbox::{Failure, Kind, Plugins, SpecInput};
use serde_json::Value;

use crate::Destination;

const FORMS: &str = "write a short form such as s3://BUCKET/PREFIX, or an object with a `type`";

/// Checks `to`, which is an object with a `type` or a short form. It uses no network.
///
/// `unresolved` and the problems' places are pointers from `to`. There is no destination if a problem is an error, or if
/// `to` or its `type` is unresolved.
pub async fn plan(plugins: &Plugins, to: &Value, unresolved: Vec<String>) -> (Option<Destination>, Vec<Problem>) {
    if unresolved.iter().any(String::is_empty) {
        return (None, Vec::new());
    }
    let Some(text) = to.as_str() else { return plan_spec(plugins, to, unresolved).await };
    let spec = match expand(plugins, text).await {
        Ok(spec) => spec,
        Err(problem) => return (None, vec![problem]),
    };
    let (destination, problems) = plan_spec(plugins, &spec, Vec::new()).await;
    // The job has only the text, so no place inside the spec means anything to its author.
    (destination, problems.into_iter().map(|problem| Problem { at: String::new(), ..problem }).collect())
}

/// The spec that a short form stands for. An added plugin is asked before the bundled ones.
async fn expand(plugins: &Plugins, text: &str) -> Result<Value, Problem> {
    let mut first_failure = None;
    for plugin in plugins.of_kind(Kind::Publisher) {
        match Publisher::expand_short_form(plugin, text).await {
            Ok(Some(json)) => return Ok(serde_json::from_str(&json).unwrap_or_default()),
            Ok(None) => {}
            // A plugin that crashes must not take the others' short forms with it.
            Err(failure) => first_failure = first_failure.or(Some(failure)),
        }
    }
    Err(match first_failure {
        Some(Failure { message, help, .. }) => Problem { help, ..Problem::error("", message, "") },
        None => Problem::error("", "no enabled plugin knows that form of destination", FORMS),
    })
}

async fn plan_spec(plugins: &Plugins, spec: &Value, unresolved: Vec<String>) -> (Option<Destination>, Vec<Problem>) {
    let Some(fields) = spec.as_object() else {
        return (None, vec![Problem::error("", "a destination is text or an object", FORMS)]);
    };
    let (type_name, mut problems) = read_type(spec, &unresolved);
    let Some(type_name) = type_name else { return (None, problems) };
    let plugin = match plugins.require(Kind::Publisher, &type_name) {
        Ok(plugin) => plugin,
        Err((message, help)) => return (None, vec![Problem::error("/type", message, help)]),
    };
    let mut fields = fields.clone();
    fields.retain(|key, value| key != "type" && !value.is_null());
    let input = SpecInput { type_name: type_name.clone(), fields: Value::from(fields).to_string(), unresolved };
    let publisher = Publisher::new(plugin, input);
    let findings = match publisher.check().await {
        Ok(findings) => findings,
        Err(Failure { message, help, .. }) => {
            return (None, vec![Problem { help, ..Problem::error("", plugin.attribute(message), "") }]);
        }
    };
    problems.extend(findings.problems);
    if problems.iter().any(Problem::is_error) {
        return (None, problems);
    }
    let name = findings.name.unwrap_or_else(|| type_name.clone());
    (Some(Destination::new(publisher, type_name, name)), problems)
}

fn read_type(spec: &Value, unresolved: &[String]) -> (Option<String>, Vec<Problem>) {
    let reader = Reader::skipping(unresolved.iter().cloned());
    let type_name = reader.root(spec).open_object().and_then(|spec| Some(spec.require("type")?.text()?.to_owned()));
    (type_name, reader.take_problems())
}
