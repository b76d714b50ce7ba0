//! Cases: files that name a call, script the host's answers, and say what must come of it.

mod admission;
mod admission_conformance;
mod case;
mod compare;
mod conformance;
mod fetch;
mod keys;
mod layout;
mod notifier;
mod notifier_conformance;
mod perform;
mod provider;
mod provider_conformance;
mod publisher;
mod publisher_conformance;
mod read;
mod record;
mod refusals;
mod schema_conformance;
mod script;
mod scrub;
mod shapes;
mod spoilt_replies;
mod tap;
mod trials;
mod verdict;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_sandbox::Plugin;
use serde_json::{Map, Value};

pub use self::case::{Call, Case};
pub use self::conformance::conform;
pub use self::fetch::fetch;
pub use self::record::{Recording, is_recordable};
pub use self::script::Script;
pub use self::verdict::Verdict;
use crate::files::Result;

/// The folder that holds a plugin's cases.
pub const CASES: &str = "cases";

/// The `.toml` files in `folder` and below it, by name.
pub fn find(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in folder.read_dir().map_err(crate::files::unusable(folder))?.flatten() {
        let path = entry.path();
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(find(&path)?);
        } else if !is_hidden && path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

pub async fn run(plugin: &Arc<Plugin>, case: &Case) -> Verdict {
    let Some(expected) = &case.expect else {
        let lacking = "it has no `expect`: write one, or have `berth plugin test --record` write it";
        return Verdict::new(&case.name, vec![lacking.into()], Vec::new());
    };
    let script = Script::strict(case);
    let outcome = match perform::perform(plugin, case, &script).await {
        Ok(outcome) => outcome,
        Err(mistake) => return Verdict::new(&case.name, vec![mistake], Vec::new()),
    };
    // After a wrong call, every later failure is only a result of it.
    let failures = script.wrong_call().map_or_else(
        || {
            let difference = compare::outcome(expected, &outcome).map(|diff| format!("the outcome differs:\n{diff}"));
            let refusal = refusal(expected, &outcome);
            let cause = unexpected_failure(expected, &outcome);
            [cause, refusal, difference, script.unused_step()].into_iter().flatten().collect()
        },
        |wrong| vec![wrong],
    );
    Verdict::new(&case.name, failures, script.logged())
}

/// What a node would refuse of the outcome, unless the case says what it expects of that.
fn refusal(expected: &Map<String, Value>, outcome: &Value) -> Option<String> {
    let refused = outcome.get(refusals::REFUSED).and_then(Value::as_str);
    match refused {
        Some(_) if expected.contains_key(refusals::REFUSED) => None,
        Some(cause) => Some(format!("a node would refuse this: {cause}")),
        None => conformance::unsafe_path(outcome),
    }
}

/// The error or the problem that ended the call, if the case does not expect one.
fn unexpected_failure(expected: &Map<String, Value>, outcome: &Value) -> Option<String> {
    let unexpected = |key: &str| outcome.get(key).filter(|_| !expected.contains_key(key));
    let text = |of: &Value, key: &str| of.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
    if let Some(error) = unexpected("error") {
        return Some(format!("the call failed: {}", text(error, "message")));
    }
    let problem = unexpected("problems")?.as_array()?.iter().find(|problem| text(problem, "severity") == "error")?;
    Some(format!("`check` refused the input: {}", text(problem, "message")))
}
