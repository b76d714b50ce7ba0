//! A job's envelope: everything but the meaning of each op's `args`, which is its plugin's business.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_fields::{Field, Object, Problem, Reader, quote};
use serde_json::{Map, Value};

use crate::logistics::Logistics;
use crate::requirements::Requirements;
use crate::results::{self, Pattern};
use crate::ssh::{self, SshKey};

const MAX_OPS: usize = 1000;
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, Clone, Default)]
pub struct Definition {
    pub ops: Vec<Op>,
    /// Defaults for the ops, without `variables`.
    pub global: Map<String, Value>,
    pub variables: BTreeMap<String, String>,
    pub deployment_id: Option<String>,
    pub requirements: Requirements,
    pub logistics: Logistics,
    pub ssh_keys: Vec<SshKey>,
}

#[derive(Debug, Clone)]
pub struct Op {
    /// The op's place in the file, as a JSON Pointer.
    pub at: String,
    pub id: String,
    /// The op's type. `None` if it is missing or `args` is no object; then the definition has an error.
    pub type_name: Option<String>,
    pub args: Map<String, Value>,
    pub results: Option<Vec<Pattern>>,
    pub declared_group: Option<String>,
    pub depends_on: Vec<Dependency>,
    pub stop_if_dependent_stops: bool,
    /// Whether the op runs after a failure, a stop or a timeout too.
    pub always: bool,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct Dependency {
    pub at: String,
    pub id: String,
}

impl Op {
    pub fn group(&self) -> &str {
        self.declared_group.as_deref().unwrap_or(&self.id)
    }
}

impl Definition {
    /// Reads as much as it can, so that later checks can add their problems to these.
    pub fn read(value: &Value) -> (Self, Vec<Problem>) {
        let reader = Reader::default();
        let keys = ["version", "type", "ops", "meta", "global", "deployment_id", "logistics", "ssh", "$schema"];
        let definition = reader.root(value).object(&keys).map(|top| Self::read_top(&top)).unwrap_or_default();
        let mut problems = reader.take_problems();
        // As in Compose, a top-level `x-` key is the author's own: a place for YAML anchors.
        problems.retain(|problem| !problem.at.starts_with("/x-"));
        (definition, problems)
    }

    pub fn op_index(&self, id: &str) -> Option<usize> {
        self.ops.iter().position(|op| op.id == id)
    }

    fn read_top(top: &Object<'_>) -> Self {
        // Read only to check their shape: a Nosana node ignores them too.
        top.get("version").map(|version| version.scalar_text());
        top.text("type");
        let logistics = top.get("logistics").and_then(|logistics| Logistics::read(&logistics)).unwrap_or_default();
        let ssh_keys = top.get("ssh").and_then(|ssh| ssh::read_keys(&ssh)).unwrap_or_default();
        let (global, variables) = top.get("global").and_then(|global| read_global(&global)).unwrap_or_default();
        let ops = top.require("ops").and_then(|ops| read_ops(&ops)).unwrap_or_default();
        let requirements = top.get("meta").and_then(|meta| Requirements::read(&meta)).unwrap_or_default();
        let deployment_id = top.get("deployment_id").and_then(|id| id.scalar_text()).filter(|id| !id.is_empty());
        Self { ops, global, variables, deployment_id, requirements, logistics, ssh_keys }
    }
}

fn read_ops(field: &Field<'_>) -> Option<Vec<Op>> {
    let items = field.items();
    if items.len() > MAX_OPS {
        return field.fail(format!("{} ops are more than the limit of {MAX_OPS}", items.len()), "split the job");
    }
    Some(items.iter().filter_map(read_op).collect())
}

fn read_op(field: &Field<'_>) -> Option<Op> {
    let op = field.object(&["type", "id", "args", "results", "execution"])?;
    let type_name = op.require("type").and_then(|field| field.text());
    let args = op.require("args").and_then(|args| args.open_object().and(args.value().as_object()));
    let execution = op
        .get("execution")
        .and_then(|field| field.object(&["group", "depends_on", "stop_if_dependent_stops", "always", "timeout"]));
    let setting = |key| execution.as_ref()?.get(key);
    let dependency = |field: &Field<'_>| Some(Dependency { at: field.at().into(), id: name(field)? });
    Some(Op {
        at: field.at().into(),
        // The stand-in is unique, so the op's other problems are still found.
        id: op.require("id").and_then(|id| name(&id)).unwrap_or_else(|| field.at().into()),
        type_name: args.and(type_name).map(String::from),
        args: args.cloned().map(without_null_env).unwrap_or_default(),
        results: op.get("results").map(|field| results::read(&field)),
        declared_group: setting("group").and_then(|group| name(&group)).filter(|group| !group.is_empty()),
        depends_on: setting("depends_on").iter().flat_map(Field::items).filter_map(|item| dependency(&item)).collect(),
        stop_if_dependent_stops: setting("stop_if_dependent_stops").and_then(|flag| flag.boolean()).unwrap_or(false),
        always: setting("always").and_then(|flag| flag.boolean()).unwrap_or(false),
        timeout: setting("timeout").and_then(|seconds| timeout(&seconds)),
    })
}

fn name(field: &Field<'_>) -> Option<String> {
    let name = field.text()?;
    if name.len() > MAX_NAME_BYTES {
        return field.fail(format!("{} is longer than {MAX_NAME_BYTES} bytes", quote(name)), "use a shorter name");
    }
    Some(name.into())
}

fn timeout(field: &Field<'_>) -> Option<Duration> {
    let seconds = field.number()?;
    if seconds < 0.0 {
        return field.fail("the timeout is negative", "give it in seconds; 0 means no limit");
    }
    Duration::try_from_secs_f64(seconds).ok().filter(|timeout| !timeout.is_zero())
}

fn read_global(field: &Field<'_>) -> Option<(Map<String, Value>, BTreeMap<String, String>)> {
    let global = field.object(&["image", "gpu", "entrypoint", "work_dir", "env", "variables"])?;
    global.text("image");
    global.flag("gpu");
    for word in global.get("entrypoint").iter().flat_map(Field::one_or_many) {
        process_text(&word);
    }
    if let Some(work_dir) = global.get("work_dir")
        && work_dir.text().is_some_and(|path| !path.is_empty() && !path.starts_with('/'))
    {
        work_dir.error("`work_dir` is not an absolute path", "start the path with `/`");
    }
    for (name, value) in global.entries("env") {
        if name.is_empty() || name.contains(['=', '\0']) {
            value.error(
                format!("{} cannot name a variable", quote(name)),
                "use a name that is not empty and has no `=`",
            );
        } else if !value.value().is_null() {
            process_text(&value);
        }
    }
    let variables = global.entries("variables").into_iter().filter(|(_, value)| !value.value().is_null());
    let variables = variables.filter_map(|(name, value)| Some((name.to_owned(), value.scalar_text()?))).collect();
    let mut defaults = field.value().as_object()?.clone();
    defaults.retain(|key, value| key != "variables" && !value.is_null());
    Some((without_null_env(defaults), variables))
}

/// Removes the variables of `env` that are written as `null`, which count as absent. A plugin could not tell one from a
/// `null` that a result brings in later, which a Nosana node makes an empty variable.
fn without_null_env(mut settings: Map<String, Value>) -> Map<String, Value> {
    if let Some(Value::Object(env)) = settings.get_mut("env") {
        env.retain(|_, value| !value.is_null());
    }
    settings
}

fn process_text(field: &Field<'_>) {
    if field.scalar_text().is_some_and(|text| text.contains('\0')) {
        field.error("a process cannot be given a NUL character", "remove it, or encode the value");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn places(value: &Value) -> Vec<String> {
        let mut places: Vec<String> = Definition::read(value).1.into_iter().map(|problem| problem.at).collect();
        places.sort();
        places
    }

    #[test]
    fn loose_files_are_accepted() {
        let value = json!({
            "version": 0.1, "meta": {"deep": {"er": [true]}}, "deployment_id": null,
            "global": {"env": {"N": 1, "B": true}, "variables": {"SIZE": 7}, "gpu": null},
            "ops": [{"type": "t", "id": "a b", "args": {}, "execution": {"timeout": 1.5, "group": null}}],
        });
        let (definition, problems) = Definition::read(&value);
        assert_eq!(problems, []);
        assert_eq!(definition.variables["SIZE"], "7");
        assert_eq!(Value::from(definition.global), json!({"env": {"N": 1, "B": true}}));
        assert_eq!(definition.ops[0].timeout, Some(Duration::from_millis(1500)));
    }

    #[test]
    fn a_null_variable_is_absent() {
        let env = json!({"env": {"A": null, "B": ""}});
        let (definition, _) = Definition::read(&json!({"global": env, "ops": [{"type": "t", "id": "a", "args": env}]}));
        assert_eq!(definition.global["env"], json!({"B": ""}));
        assert_eq!(definition.ops[0].args["env"], json!({"B": ""}));
    }

    #[test]
    fn only_the_top_level_takes_x_keys() {
        let value = json!({"x-base": {"any": 1}, "x-": null, "xbase": 1, "global": {"x-base": 1}, "ops": []});
        assert_eq!(places(&value), ["/global/x-base", "/xbase"]);
    }

    #[test]
    fn every_problem_is_found_in_one_pass() {
        assert_eq!(places(&json!({})), ["/ops"]);
        let value = json!({
            "globl": {}, "global": {"work_dir": "tmp", "env": {"A": []}}, "ssh": {"public_keys": [1]},
            "ops": [7, {"type": "t", "args": [], "execution": {"depends_on": "a", "timeout": -1}}],
        });
        let expected = [
            "/global/env/A",
            "/global/work_dir",
            "/globl",
            "/ops/0",
            "/ops/1/args",
            "/ops/1/execution/depends_on",
            "/ops/1/execution/timeout",
            "/ops/1/id",
            "/ssh/public_keys/0",
        ];
        assert_eq!(places(&value), expected);
    }
}
