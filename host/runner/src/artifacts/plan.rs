//! Reads a resource's envelope (`type`, `target`, `allowWrite`, `optional`), and has its plugin check the rest.

use std::sync::Arc;

use berth_cache::FetchRequest;
use berth_fields::Reader;
use berth_job::container::is_mount_path;
use berth_job::{Diagnostic, Problem, json_path, quote};
use berth_sandbox::{Failure, Findings, Kind, Plugins, SpecInput};
use serde_json::Value;

const ENVELOPE: [&str; 4] = ["type", "target", "allowWrite", "optional"];

#[derive(Clone)]
pub struct PlannedResource {
    pub want: FetchRequest,
    /// Where the resource is mounted: an absolute path, with no empty or `.` part.
    pub target: Option<String>,
    pub is_writable: bool,
}

/// Checks a resource's spec, and returns its plan unless a problem is an error. Places are relative to the spec.
pub async fn plan(
    plugins: &Plugins,
    json: &str,
    unresolved: Vec<String>,
    needs_target: bool,
) -> (Option<PlannedResource>, Vec<Problem>) {
    let mut spec: Value = serde_json::from_str(json).unwrap_or_default();
    let (envelope, mut problems) = read_envelope(&spec, &unresolved);
    let Some(Envelope { type_name, target, may_have_target, is_writable, is_optional }) = envelope else {
        return (None, problems);
    };
    let plugin = match plugins.require(Kind::Resource, &type_name) {
        Ok(plugin) => plugin,
        Err((message, help)) => return (None, [problems, vec![Problem::error("/type", message, help)]].concat()),
    };
    spec.as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|key, value| !ENVELOPE.contains(&&**key) && !value.is_null()));
    spec.sort_all_objects();
    let source = plugin.source(SpecInput { type_name: type_name.clone(), fields: spec.to_string(), unresolved });
    let source = source.optional(is_optional);
    let findings = source.check().await.unwrap_or_else(|Failure { message, help, .. }| Findings {
        problems: vec![Problem { help, ..Problem::error("", plugin.attribute(message), "") }],
        ..Findings::default()
    });
    problems.extend(findings.problems);
    let target = target.or_else(|| tidy(&findings.default_target?));
    if needs_target && target.is_none() && !may_have_target {
        problems.push(Problem::error(
            "/target",
            "`target` is missing",
            "add the folder in which the container should find the files",
        ));
    }
    let want = FetchRequest {
        key: source.key.clone(),
        name: findings.name.unwrap_or(type_name.clone()),
        type_name,
        source: Arc::new(source),
    };
    ((!problems.iter().any(Problem::is_error)).then_some(PlannedResource { want, target, is_writable }), problems)
}

struct Envelope {
    type_name: String,
    target: Option<String>,
    may_have_target: bool,
    is_writable: bool,
    is_optional: bool,
}

fn read_envelope(spec: &Value, unresolved: &[String]) -> (Option<Envelope>, Vec<Problem>) {
    let reader = Reader::skipping(unresolved.iter().cloned());
    let envelope = reader.root(spec).open_object().and_then(|spec| {
        let target = spec.get("target").and_then(|field| {
            let text = field.text()?;
            let help = "write an absolute path such as `/models`, with no `..`, `,`, `:` or `\"`";
            tidy(text).or_else(|| field.fail(format!("a resource cannot be mounted at {}", quote(text)), help))
        });
        let may_have_target = spec.may_have("target");
        let is_writable = spec.flag("allowWrite");
        let is_optional = spec.flag("optional");
        Some(Envelope {
            type_name: spec.require("type")?.text()?.into(),
            target,
            may_have_target,
            is_writable,
            is_optional,
        })
    });
    (envelope, reader.take_problems())
}

fn tidy(path: &str) -> Option<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    (is_mount_path(path) && !parts.is_empty() && !parts.contains(&"..")).then(|| format!("/{}", parts.join("/")))
}

/// The spec that a short form stands for. An added plugin is asked before the bundled ones.
async fn expand(plugins: &Plugins, text: &str) -> Result<Option<String>, Failure> {
    let mut first_failure = None;
    for plugin in plugins.of_kind(Kind::Resource) {
        match plugin.expand_short_form(text).await {
            Ok(Some(json)) => return Ok(Some(json)),
            Ok(None) => {}
            // A plugin that crashes must not take the others' short forms with it.
            Err(failure) => {
                tracing::warn!("{}", failure.message.escape_debug());
                first_failure.get_or_insert(failure);
            }
        }
    }
    first_failure.map_or(Ok(None), Err)
}

/// Plans a resource from a spec that the operator wrote, as JSON or in a short form.
pub async fn plan_from_text(plugins: &Plugins, text: &str) -> Result<PlannedResource, Diagnostic> {
    let json = if text.trim_start().starts_with('{') { Some(text.to_owned()) } else { expand(plugins, text).await? };
    let forms = "write a resource's JSON, or a short form such as hf://OWNER/REPO, s3://BUCKET/PREFIX, ollama://MODEL \
        or url+https://HOST/FILE";
    let json = json.ok_or_else(|| Diagnostic::invalid("no enabled plugin knows that form of resource", forms))?;
    let spec: Value = serde_json::from_str(&json)
        .map_err(|cause| Diagnostic::invalid(format!("the resource is not JSON: {cause}"), forms))?;
    let (planned, problems) = plan(plugins, &json, Vec::new(), false).await;
    let first = problems.into_iter().find(Problem::is_error);
    let worded = first.map(|it| {
        Diagnostic::invalid(format!("{}: {}", json_path(&spec, &it.at), it.message), it.help.unwrap_or_default())
    });
    planned.ok_or_else(|| worded.unwrap_or_else(|| Diagnostic::invalid("that is no resource", forms)))
}
