//! Warns of literals that will not do what their author meant. The job still runs, as on a Nosana node: an op with a
//! literal that cannot resolve starts and then fails, and text that is no literal reaches the container as it is.

mod misspelling;

use berth_fields::{Problem, quote, suggest};

use self::misspelling::{Misspelling, Names};
use crate::container::PortRange;
use crate::definition::Definition;
use crate::literal::{self, OpPath, Target};
use crate::path::{Trail, visit_texts};
use crate::plan::Plan;

const MAX_WARNINGS: usize = 100;

/// What an op's plugin has said that other ops' literals can ask of it.
#[derive(Debug, Clone, Default)]
pub struct OpValues {
    /// The ports that are written out in its definition.
    pub ports: Vec<PortRange>,
    /// Whether it has or may get any port.
    pub may_expose: bool,
    /// The results that its plugin sets.
    pub set_results: Vec<String>,
}

/// Warns of literals that cannot resolve, are misspelt, or are in `global`. `values` has an entry for each op.
pub fn literals(definition: &Definition, plan: &Plan, values: &[OpValues]) -> Vec<Problem> {
    let job = Job { definition, plan, values };
    let names = Names::of(definition);
    let mut warnings = Warnings::default();
    for (index, op) in definition.ops.iter().enumerate() {
        let place = format!("{}/args", op.at);
        for (key, value) in &op.args {
            visit_texts(value, &Trail::Key(&Trail::Root, key), &mut |text, trail| {
                let unresolvable = literal::all_in(text).filter_map(|literal| {
                    let (cause, help) = job.fault(index, literal.target)?;
                    Some((format!("{} cannot resolve: {cause}", quote(literal.text)), help))
                });
                let misspelt = names.misspellings_in(text).map(|Misspelling { text, help }| {
                    (format!("{} is not a literal, so it stays as it is written", quote(&text)), help)
                });
                warnings.add(&place, trail, unresolvable.chain(misspelt));
            });
        }
    }
    for (key, value) in &definition.global {
        visit_texts(value, &Trail::Key(&Trail::Root, key), &mut |text, trail| {
            warnings.add("/global", trail, unexpanded(text));
        });
    }
    for (name, text) in &definition.variables {
        warnings.add("/global/variables", &Trail::Key(&Trail::Root, name), unexpanded(text));
    }
    warnings.0
}

/// The message and help for each literal in a text of `global`, where only secrets are filled in.
fn unexpanded(text: &str) -> impl Iterator<Item = (String, String)> {
    literal::all_in(text).filter(|literal| !matches!(literal.target, Target::Secret(_))).map(|literal| {
        let message = format!("{} stays as it is written: literals in `global` are not expanded", quote(literal.text));
        (message, "move it to the `args` of each op that needs it".into())
    })
}

#[derive(Default)]
struct Warnings(Vec<Problem>);

impl Warnings {
    /// Takes messages with their help until the limit is reached. `trail` starts at the pointer `place`.
    fn add(&mut self, place: &str, trail: &Trail<'_>, found: impl Iterator<Item = (String, String)>) {
        for (message, help) in found.take(MAX_WARNINGS.saturating_sub(self.0.len())) {
            self.0.push(Problem::warning(format!("{place}{}", trail.pointer()), message, help));
        }
    }
}

struct Job<'a> {
    definition: &'a Definition,
    plan: &'a Plan,
    values: &'a [OpValues],
}

impl Job<'_> {
    /// The cause and the help, if `target` has no value when op `user` starts.
    fn fault(&self, user: usize, target: Target<'_>) -> Option<(&'static str, String)> {
        let Definition { ops, variables, deployment_id, .. } = self.definition;
        let (id, path) = match target {
            Target::Variable(name) if !variables.contains_key(name) => {
                return Some(("`global.variables` lacks it", suggest(name, &variables.keys().collect::<Vec<_>>())));
            }
            Target::Global(_) | Target::Variable(_) | Target::Secret(_) => return None,
            Target::Op { id, path } => (id, path),
        };
        let Some(index) = self.definition.op_index(id) else {
            return Some(("no op has that id", suggest(id, &ops.iter().map(|op| &op.id).collect::<Vec<_>>())));
        };
        let values = self.values.get(index)?;
        let ports: Vec<String> = values.ports.iter().map(PortRange::to_string).collect();
        let matched = Vec::from_iter(ops.get(index)?.results.iter().flatten().map(|pattern| pattern.name.as_str()));
        let results = Vec::from_iter(matched.iter().copied().chain(values.set_results.iter().map(String::as_str)));
        match OpPath::parse(path) {
            None => Some((
                "an op has no such value",
                suggest(path, &["host", "endpoint.PORT", "deployment_endpoint", "results.NAME"]),
            )),
            Some(OpPath::Endpoint(port)) if !ports.iter().any(|known| known == port) => {
                Some(("that op does not expose that port", suggest(port, &ports)))
            }
            Some(OpPath::DeploymentEndpoint) if deployment_id.is_none() || !values.may_expose => {
                Some(("there is no deployment URL", "give the job a `deployment_id`, and that op an `expose`".into()))
            }
            Some(OpPath::Result { name, .. }) if !results.contains(&name) => {
                Some(("that op declares no such result", suggest(name, &results)))
            }
            Some(OpPath::Result { name, within: Some(within) })
                if matched.contains(&name) && within.parse::<usize>().is_err() =>
            {
                Some(("that result is a list of matches", format!("write `results.{name}.0` for the first")))
            }
            Some(OpPath::Result { .. }) if self.plan.stage_of(index) >= self.plan.stage_of(user) => {
                Some(("that op need not have ended when this one starts", "move this op to a later group".into()))
            }
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_that_will_not_be_expanded_is_named_at_its_place() {
        let (definition, _) = Definition::read(&json!({
            "global": {"env": {"A": "%%global.job%%", "B": "5%%"}, "variables": {"V": "%%global.host%%"}},
            "ops": [{"type": "t", "id": "a", "args": {"cmd": ["echo", "%%global.variable.V%%"]}}],
        }));
        let warnings = literals(&definition, &Plan::new(&definition).0, &[OpValues::default()]);
        let places: Vec<&str> = warnings.iter().map(|it| it.at.as_str()).collect();
        assert_eq!(places, ["/ops/0/args/cmd/1", "/global/env/A", "/global/variables/V"]);
    }

    #[test]
    fn only_literals_that_cannot_resolve_are_named() {
        let good = "%%global.variables.V%% %%ops.a.results.r.0%% %%ops.a.results.best.x%% %%ops.a.endpoint.80%% %%ops.b.host%%";
        let bad = [
            "global.variables.W",
            "ops.c.host",
            "ops.a.hots",
            "ops.a.endpoint.81",
            "ops.a.deployment_endpoint",
            "ops.a.results.s",
            "ops.a.results.r.x",
        ];
        let (definition, _) = Definition::read(&json!({"global": {"variables": {"V": ""}}, "ops": [
            {"type": "t", "id": "a", "args": {"x": "%%ops.a.results.r%%"}, "results": {"r": "."}},
            {"type": "t", "id": "b", "args": {"good": good, "bad": bad.map(|path| format!("%%{path}%%"))}},
        ]}));
        let ports = vec![PortRange { first: 80, last: 80 }];
        let values = [OpValues { ports, may_expose: true, set_results: vec!["best".into()] }, OpValues::default()];
        let places: Vec<String> =
            literals(&definition, &Plan::new(&definition).0, &values).into_iter().map(|it| it.at).collect();
        let expected = (0..bad.len()).map(|index| format!("/ops/1/args/bad/{index}"));
        assert_eq!(places, ["/ops/0/args/x".to_owned()].into_iter().chain(expected).collect::<Vec<_>>());
    }
}
