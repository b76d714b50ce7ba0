//! What the submitter adds to a job's file: variables, an environment, and the secrets that the job may read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::document::MAX_BYTES;
use crate::literal::{self, Target};
use crate::path::{Trail, visit_texts};
use crate::{Diagnostic, Problem, quote, secrets};

/// What a submitter adds to a job's definition.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobInputs {
    /// Values for `global.variables`.
    pub variables: BTreeMap<String, String>,
    /// Environment variables for every op, in place of any of the same names.
    pub env: BTreeMap<String, String>,
    /// The secrets that the job may read. Null stands for the submitter's stored secret of that name.
    pub secrets: BTreeMap<String, Option<String>>,
}

/// The object under `key`, which is made if it is missing. `None` if something else is there.
fn table<'a>(parent: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Map<String, Value>> {
    let value = parent.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = Map::new().into();
    }
    value.as_object_mut()
}

fn set_all(definition: &mut Value, key: &str, values: &BTreeMap<String, String>) -> Option<()> {
    let top = definition.as_object_mut().filter(|_| !values.is_empty())?;
    let entries = values.iter().map(|(name, value)| (name.clone(), value.as_str().into()));
    table(table(top, "global")?, key).map(|table| table.extend(entries))
}

/// Whether an op of the definition has a literal for the variable `name`.
pub fn uses_variable(definition: &Value, name: &str) -> bool {
    let mut is_used = false;
    visit_texts(definition.get("ops").unwrap_or(&Value::Null), &Trail::Root, &mut |text, _| {
        is_used |= literal::all_in(text).any(|literal| literal.target == Target::Variable(name));
    });
    is_used
}

impl JobInputs {
    const MAX_VARIABLES: usize = 256;

    pub fn is_empty(&self) -> bool {
        self.variables.is_empty() && self.env.is_empty() && self.secrets.is_empty()
    }

    pub fn check(&self) -> Result<(), Diagnostic> {
        let texts = self.variables.iter().chain(&self.env);
        let bytes: usize = texts.map(|(name, value)| name.len() + value.len()).sum();
        if self.variables.len().max(self.env.len()) > Self::MAX_VARIABLES || bytes > MAX_BYTES {
            let limit = format!("{} variables of each kind, and {} MiB", Self::MAX_VARIABLES, MAX_BYTES >> 20);
            return Err(Diagnostic::invalid(format!("a job may be given {limit} in all"), "give fewer"));
        }
        secrets::check_names(self.secrets.keys())
    }

    /// Writes the variables and the environment into a definition, and gives what is wrong with the inputs for it.
    /// A definition of the wrong shape is left as it is, for its reader to refuse.
    pub fn apply(&self, definition: &mut Value) -> Vec<Problem> {
        set_all(definition, "variables", &self.variables);
        set_all(definition, "env", &self.env);
        // An op's own variable would win over that of `global`.
        for op in definition.get_mut("ops").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(env) = op.pointer_mut("/args/env").and_then(Value::as_object_mut) {
                env.retain(|name, _| !self.env.contains_key(name));
            }
        }
        let unused = self.variables.keys().filter(|name| !uses_variable(definition, name)).map(|name| {
            let message = format!("the variable {} is given, and no op uses it", quote(name));
            let help = format!("write `%%global.variables.{name}%%` in an op; -e sets an environment variable");
            Problem::warning("", message, help)
        });
        unused.chain(secrets::problems_of_passing(definition, &self.secrets)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn inputs_win_over_the_file_and_an_unused_variable_is_told_of() {
        let args = json!({"cmd": "%%global.variables.lr%%", "env": {"A": "own", "B": "kept"}});
        let mut definition = json!({"global": {"variables": {"lr": 1}, "env": null}, "ops": [{"args": args}]});
        let inputs = json!({"variables": {"lr": "0.10", "rl": "2"}, "env": {"A": "given"}});
        let problems = JobInputs::deserialize(inputs).unwrap().apply(&mut definition);
        assert_eq!(definition["global"], json!({"variables": {"lr": "0.10", "rl": "2"}, "env": {"A": "given"}}));
        assert_eq!(definition["ops"][0]["args"]["env"], json!({"B": "kept"}));
        assert!(matches!(&problems[..], [only] if only.message.contains("rl") && !only.is_error()));
    }
}
