//! Reads a health check's envelope (`type`, `continuous`), and has its plugin check the rest.

use berth_fields::Reader;
use berth_job::Problem;
use berth_sandbox::{CheckFindings, Failure, HealthCheck, Kind, Plugins, Probe, SpecInput};
use serde_json::Value;

const ENVELOPE: [&str; 2] = ["type", "continuous"];

#[derive(Clone)]
pub struct PlannedCheck {
    pub port: u16,
    pub type_name: String,
    pub probe: Probe,
    /// Whether the check is repeated after it has passed.
    pub is_continuous: bool,
    pub status_path: Option<String>,
}

/// Checks a health check's spec, and returns its plan if its plugin exists. Places are relative to the spec.
pub async fn plan(
    plugins: &Plugins,
    check: &HealthCheck,
    unresolved: Vec<String>,
) -> (Option<PlannedCheck>, Vec<Problem>) {
    let mut spec: Value = serde_json::from_str(&check.spec).unwrap_or_default();
    let (envelope, mut problems) = read_envelope(&spec, &unresolved);
    let Some((type_name, is_continuous)) = envelope else { return (None, problems) };
    let plugin = match plugins.require(Kind::Health, &type_name) {
        Ok(plugin) => plugin,
        Err((message, help)) => return (None, [problems, vec![Problem::error("/type", message, help)]].concat()),
    };
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|key, _| !ENVELOPE.contains(&&**key));
    }
    let probe = Probe::new(plugin, SpecInput { type_name: type_name.clone(), fields: spec.to_string(), unresolved });
    let findings = probe.check().await.unwrap_or_else(|Failure { message, help, .. }| CheckFindings {
        problems: vec![Problem { help, ..Problem::error("", message, "") }],
        status_path: None,
    });
    problems.extend(findings.problems);
    (
        Some(PlannedCheck { port: check.port, type_name, probe, is_continuous, status_path: findings.status_path }),
        problems,
    )
}

fn read_envelope(spec: &Value, unresolved: &[String]) -> (Option<(String, bool)>, Vec<Problem>) {
    let reader = Reader::skipping(unresolved.iter().cloned());
    let envelope = reader.root(spec).open_object().and_then(|spec| {
        let is_continuous = spec.flag("continuous");
        Some((spec.require("type")?.text()?.to_owned(), is_continuous))
    });
    (envelope, reader.take_problems())
}
