//! Finds what a node would refuse of a call that has succeeded. The node's own code decides.

use std::sync::Arc;

use berth_cache::{Content, FetchErrorKind, FileSource, Remote, RemoteFile};
use berth_job::{Problem, quote};
use berth_net::Request;
use berth_sandbox::publisher::Publisher;
use berth_sandbox::{Declared, FailureKind, Kind, Needs, Plugin, Plugins, ResourceSource, SpecInput};
use serde_json::Value;

use super::case::{Case, Message};
use super::script::Script;

/// The key of an outcome that holds the refusal.
pub(super) const REFUSED: &str = "refused";
/// The most files of one listing for which `authorize` is called.
const MAX_AUTHORIZED: usize = 16;

/// The resource under the case's grants, with a host that is down. So a request fails as refused only if it may not be
/// sent, and the case's own script is not used up.
fn offline_source(plugin: &Plugin, case: &Case) -> Option<ResourceSource> {
    let script = Script::lenient(&Case { host: Vec::new(), ..case.clone() }, Message::failure("offline"));
    let (_, type_name) = case.subject(&plugin.manifest).ok()?;
    let input = SpecInput { type_name, fields: Value::from(case.input.clone()).to_string(), unresolved: Vec::new() };
    Some(plugin.with(case.config(&plugin.manifest).ok()?, Arc::new(script)).source(input).optional(case.optional))
}

async fn denial(source: &ResourceSource, request: Request) -> Option<String> {
    let error = source.send(request, None).await.err()?;
    (error.kind == FetchErrorKind::Refused).then_some(error.message)
}

/// Why the request that `authorize` returned would not be sent.
pub(super) async fn of_request(plugin: &Plugin, case: &Case, request: Request) -> Option<String> {
    denial(&offline_source(plugin, case)?, request).await
}

/// Why one of the files would not be asked for.
pub(super) async fn of_files(plugin: &Plugin, case: &Case, files: &[RemoteFile]) -> Option<String> {
    let source = offline_source(plugin, case)?;
    let mut authorized = 0;
    for file in files {
        let Content::Remote(remote) = &file.content else { continue };
        authorized += usize::from(remote.context.is_some());
        if let Some(fault) = of_remote(&source, remote, authorized <= MAX_AUTHORIZED).await {
            return Some(format!("{}: {fault}", quote(&file.path)));
        }
    }
    None
}

async fn of_remote(source: &ResourceSource, remote: &Remote, may_authorize: bool) -> Option<String> {
    let is_git_blob = remote.digest.as_ref().is_some_and(|digest| digest.kind != berth_cache::DigestKind::Sha256);
    if is_git_blob && remote.size.is_none() {
        return Some("it has a git blob id and no size, so its content cannot match".into());
    }
    let request = match Request::parse(&remote.method, &remote.url, &remote.headers, remote.body.clone()) {
        Ok(request) => request,
        Err(cause) => return Some(cause.to_string()),
    };
    let Some(context) = &remote.context else { return denial(source, request).await };
    if !may_authorize {
        return None;
    }
    match source.authorized(context, &request).await {
        Ok(request) => denial(source, request).await,
        // Any other failure may come from the host being down.
        Err(failure) => matches!(failure.kind, FailureKind::Fault | FailureKind::Denied).then_some(failure.message),
    }
}

/// Why a node would not take the spec that a short form stands for.
pub(super) fn of_short_form(outcome: &Value) -> Option<String> {
    let spec = outcome.get("spec").filter(|spec| !spec.is_null())?;
    let has_type = spec.get("type").is_some_and(Value::is_string);
    (!has_type).then(|| "the spec is not a JSON object with a `type`".into())
}

/// Why a node would refuse an op with these needs, although its plugin found no error.
pub(super) async fn of_needs(plugin: &Arc<Plugin>, case: &Case, needs: &Needs) -> Option<String> {
    if needs.problems.iter().any(Problem::is_error) {
        return None;
    }
    let mut problems = berth_runner::problems_of_needs(needs);
    let mut made = made_specs(case, needs);
    if made.resources.len() + made.health_checks.len() + made.outputs.len() > 0 {
        let plugins = match plugin.with_bundled().await {
            Ok(plugins) => plugins,
            Err(error) => return Some(error.message),
        };
        drop_unknown_types(&plugins, &mut made).await;
        problems.extend(berth_runner::problems_of_specs(&plugins, &made, &case.unresolved).await);
    }
    let Problem { at, message, help, .. } = problems.into_iter().find(Problem::is_error)?;
    let place = if at.is_empty() { String::new() } else { format!("at {at}, ") };
    Some(format!("{place}{message}{}", help.map(|help| format!("; {help}")).unwrap_or_default()))
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn contains(whole: &Value, part: &Value) -> bool {
    whole == part
        || match whole {
            Value::Object(object) => object.values().any(|inner| contains(inner, part)),
            Value::Array(items) => items.iter().any(|inner| contains(inner, part)),
            _ => false,
        }
}

/// The needs with only the specs that the plugin made. One that it passes on is the job's to get right.
fn made_specs(case: &Case, needs: &Needs) -> Needs {
    let given = Value::from(vec![case.input.clone(), case.global.clone()]);
    let is_made = |json: &str| parsed(json).is_null() || !contains(&given, &parsed(json));
    let mut made = needs.clone();
    made.resources.retain(|it| is_made(&it.need));
    made.health_checks.retain(|it| is_made(&it.need.spec));
    made.outputs.retain(|it| is_made(&it.need));
    made
}

/// Leaves out the specs of types that are not bundled, since a node may have a plugin for them.
async fn drop_unknown_types(plugins: &Plugins, needs: &mut Needs) {
    let is_known = |kind, spec: &Value| {
        spec.get("type").and_then(Value::as_str).is_none_or(|name| plugins.require(kind, name).is_ok())
    };
    needs.resources.retain(|it| is_known(Kind::Resource, &parsed(&it.need)));
    needs.health_checks.retain(|it| is_known(Kind::Health, &parsed(&it.need.spec)));
    for Declared { at, need } in std::mem::take(&mut needs.outputs) {
        let is_known = match parsed(&need).get("to") {
            Some(Value::String(text)) => is_short_form(plugins, text).await,
            to => to.is_none_or(|to| is_known(Kind::Publisher, to)),
        };
        needs.outputs.extend(is_known.then_some(Declared { at, need }));
    }
}

async fn is_short_form(plugins: &Plugins, text: &str) -> bool {
    for plugin in plugins.of_kind(Kind::Publisher) {
        if matches!(Publisher::expand_short_form(plugin, text).await, Ok(Some(_))) {
            return true;
        }
    }
    false
}
