//! Reads one of an op's `outputs`, and has the publisher plugin check its `to`.

use std::time::Duration;

use berth_fields::{Field, Reader};
use berth_job::Problem;
use berth_job::container::is_kernel_path;
use berth_job::output::{ON_NODE, OutputState};
use berth_job::units::Span;
use berth_publish::Destination;
use berth_sandbox::Plugins;
use serde_json::Value;

const MAX_PATH_BYTES: usize = 2048;
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct PlannedOutput {
    pub path: String,
    /// `None` for an output that stays on the node.
    pub to: Option<Destination>,
    /// The time between two rounds of publishing while the op runs.
    pub every: Option<Duration>,
}

impl PlannedOutput {
    pub fn first_state(&self) -> OutputState {
        let place = match &self.to {
            None => ON_NODE.into(),
            Some(to) if to.name() == ON_NODE => format!("{}:{ON_NODE}", to.type_name()),
            Some(to) => to.name().into(),
        };
        OutputState::waiting(self.path.clone(), place)
    }
}

/// Checks an output's spec. There is no plan if a problem is an error, or if a literal hides a part that it needs.
pub(crate) async fn plan(
    plugins: &Plugins,
    json: &str,
    unresolved: Vec<String>,
) -> (Option<PlannedOutput>, Vec<Problem>) {
    let spec: Value = serde_json::from_str(json).unwrap_or_default();
    let (mut planned, mut problems) = read(&spec, &unresolved);
    if let Some(to) = spec.get("to").filter(|to| !to.is_null()) {
        let within = unresolved.iter().filter_map(|place| place.strip_prefix("/to")).map(String::from).collect();
        let (destination, of_to) = berth_publish::plan(plugins, to, within).await;
        problems.extend(of_to.into_iter().map(|problem| problem.under("/to")));
        planned = planned.zip(destination).map(|(planned, to)| PlannedOutput { to: Some(to), ..planned });
    }
    (planned.filter(|_| !problems.iter().any(Problem::is_error)), problems)
}

/// Reads all but the destination.
fn read(spec: &Value, unresolved: &[String]) -> (Option<PlannedOutput>, Vec<Problem>) {
    let reader = Reader::skipping(unresolved.iter().cloned());
    let planned = reader.root(spec).object(&["path", "to", "every"]).and_then(|output| {
        let every = output.get("every").and_then(|every| match output.may_have("to") {
            true => interval(&every),
            false => every.fail("`every` needs a `to` to publish to", "add one, such as `to: s3://BUCKET/PREFIX`"),
        });
        Some(PlannedOutput { path: path(&output.require("path")?)?, to: None, every })
    });
    (planned, reader.take_problems())
}

fn path(field: &Field<'_>) -> Option<String> {
    let path = field.text()?;
    let help = "name a file or a folder in the container, such as `/out`";
    if path.trim_matches('/').is_empty() {
        return field.fail("an output cannot be empty, or the container's root", help);
    }
    if path.len() > MAX_PATH_BYTES || path.contains(char::is_control) {
        return field.fail("the path is over 2,048 bytes long, or holds a control character", help);
    }
    if is_kernel_path(path) {
        return field.fail("what is in /dev, /proc or /sys goes with the container's last process", help);
    }
    if path.contains('*') || path.starts_with('~') {
        return field.fail("an output's path is taken as it is, so `*` and `~` would match nothing", help);
    }
    Some(path.into())
}

fn interval(field: &Field<'_>) -> Option<Duration> {
    let help = "write a time such as `30s` or `5m`";
    match field.scalar_text()?.parse() {
        Ok(Span(time)) if time >= MIN_INTERVAL => Some(time),
        Ok(_) => field.fail("`every` is under a second", help),
        Err(cause) => field.fail(cause, help),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_interval_is_seconds_or_has_a_unit() {
        for (every, seconds) in [(json!("5m"), 300), (json!(30), 30), (json!("1h 30m"), 5400)] {
            let (planned, problems) = read(&json!({"path": "out", "to": "x", "every": every}), &[]);
            assert_eq!(problems, []);
            assert_eq!(planned.unwrap().every, Some(Duration::from_secs(seconds)));
        }
    }

    #[test]
    fn each_mistake_is_an_error_at_its_place() {
        let mistakes = [
            (json!({"path": "//"}), "/path"),
            (json!({"path": "/dev/shm/a"}), "/path"),
            (json!({"path": "/out/*.pt"}), "/path"),
            (json!({"path": "a\0b"}), "/path"),
            (json!({"path": "/out", "every": "5m"}), "/every"),
            (json!({"path": "/out", "to": "x", "every": "10ms"}), "/every"),
            (json!({"path": "/out", "to": "x", "every": "often"}), "/every"),
        ];
        for (spec, place) in mistakes {
            let errors = read(&spec, &[]).1.into_iter().filter(Problem::is_error);
            assert_eq!(Vec::from_iter(errors.map(|error| error.at)), [place], "{spec}");
        }
    }
}
