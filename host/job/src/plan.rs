//! Which ops run together, and which wait for which.

use std::collections::HashMap;

use berth_fields::{Problem, quote, suggest};

use crate::definition::{Definition, Op};
use crate::literal::{self, OpPath, Target};

/// One entry for each op, in the order of the definition.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub ops: Vec<Planned>,
}

#[derive(Debug, Clone, Default)]
pub struct Planned {
    /// Stages run one at a time, lowest first.
    pub stage: usize,
    pub depends_on: Vec<usize>,
    pub stops_with_dependencies: bool,
    pub always: bool,
}

impl Plan {
    /// Plans a definition's ops. The plan can run only if no problem is an error.
    pub fn new(definition: &Definition) -> (Self, Vec<Problem>) {
        let mut problems = Vec::new();
        let mut stages = HashMap::new();
        let mut plan = Self::default();
        for (index, op) in definition.ops.iter().enumerate() {
            if definition.op_index(&op.id) != Some(index) {
                let message = format!("two ops have the id {}", quote(&op.id));
                problems.push(Problem::error(format!("{}/id", op.at), message, "give each op its own id"));
            }
            plan.ops.push(Planned {
                stage: *stages.entry(op.group()).or_insert(index),
                depends_on: dependencies(definition, op, &mut problems),
                stops_with_dependencies: op.stop_if_dependent_stops,
                always: op.always,
            });
        }
        match plan.dependencies_first() {
            Ok(order) => order.into_iter().for_each(|index| problems.extend(plan.settle(definition, index))),
            Err(cycle) => problems.extend(describe_cycle(definition, &cycle)),
        }
        (plan, problems)
    }

    pub fn stage_of(&self, op: usize) -> usize {
        self.ops.get(op).map_or(0, |planned| planned.stage)
    }

    /// Orders the ops so that each comes after all that it depends on. The error is a cycle.
    fn dependencies_first(&self) -> Result<Vec<usize>, Vec<usize>> {
        let mut placed = vec![false; self.ops.len()];
        let mut order = Vec::new();
        while let Some(start) = placed.iter().position(|placed| !placed) {
            let mut path = vec![start];
            while let Some(&here) = path.last() {
                let mut waits_for = self.ops.get(here).into_iter().flat_map(|op| &op.depends_on);
                match waits_for.find(|other| placed.get(**other) == Some(&false)) {
                    Some(other) => match path.iter().position(|op| op == other) {
                        Some(first) => return Err(path.split_off(first)),
                        None => path.push(*other),
                    },
                    None => {
                        placed.get_mut(here).into_iter().for_each(|placed| *placed = true);
                        order.extend(path.pop());
                    }
                }
            }
        }
        Ok(order)
    }

    /// Settles an op's stage. An op with no group of its own starts once its dependencies are up, so it joins their
    /// stage. If it reads their results it keeps its own turn, because results exist only after an op has ended.
    fn settle(&mut self, definition: &Definition, index: usize) -> Option<Problem> {
        let op = definition.ops.get(index)?;
        let planned = self.ops.get(index)?;
        let latest = *planned.depends_on.iter().max_by_key(|other| self.stage_of(**other))?;
        let is_in_group = definition.ops.iter().any(|other| other.declared_group.as_deref() == Some(op.group()));
        if is_in_group {
            let outsider = *planned.depends_on.iter().find(|other| self.stage_of(**other) != planned.stage)?;
            let outsider = definition.ops.get(outsider)?;
            return Some(Problem::error(
                &op.depends_on.iter().find(|dependency| dependency.id == outsider.id)?.at,
                format!(
                    "{} is in group {}, not in {}",
                    quote(&outsider.id),
                    quote(outsider.group()),
                    quote(op.group())
                ),
                "put both ops in one group, or drop the dependency: groups run one after another anyway",
            ));
        }
        let stage = self.stage_of(latest);
        if stage > planned.stage || !reads_results_of_dependency(op) {
            self.ops.get_mut(index)?.stage = stage;
        }
        None
    }
}

fn dependencies(definition: &Definition, op: &Op, problems: &mut Vec<Problem>) -> Vec<usize> {
    let mut found = Vec::new();
    for dependency in &op.depends_on {
        match definition.op_index(&dependency.id) {
            Some(index) => found.push(index),
            // Comparing every bad id with every op is slow, and nobody reads this far.
            None if problems.len() > 100 => {}
            None => {
                let ids: Vec<&str> = definition.ops.iter().map(|op| op.id.as_str()).filter(|id| *id != op.id).collect();
                let message = format!("no op has the id {}", quote(&dependency.id));
                problems.push(Problem::error(&dependency.at, message, suggest(&dependency.id, &ids)));
            }
        }
    }
    found.sort_unstable();
    found.dedup();
    found
}

fn reads_results_of_dependency(op: &Op) -> bool {
    let mut reads = false;
    literal::visit(&op.args, &mut |literal| {
        if let Target::Op { id, path } = literal.target {
            reads |= matches!(OpPath::parse(path), Some(OpPath::Result { .. }))
                && op.depends_on.iter().any(|dependency| dependency.id == id);
        }
    });
    reads
}

fn describe_cycle(definition: &Definition, cycle: &[usize]) -> Option<Problem> {
    let first = definition.ops.get(*cycle.first()?)?;
    let mut names: Vec<String> =
        cycle.iter().take(8).filter_map(|op| Some(quote(&definition.ops.get(*op)?.id))).collect();
    names.extend((cycle.len() > names.len()).then(|| "…".into()));
    Some(Problem::error(
        format!("{}/execution/depends_on", first.at),
        format!("the dependencies form a cycle: {} → {}", names.join(" → "), quote(&first.id)),
        "remove one of these dependencies",
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn plan(ops: &[(&str, Value, Value)]) -> (Vec<usize>, Vec<String>) {
        let op = |(id, execution, args): &(&str, Value, Value)| json!({"type": "t", "id": id, "execution": execution, "args": args});
        let (plan, problems) = Plan::new(&Definition::read(&json!({"ops": ops.iter().map(op).collect::<Vec<_>>()})).0);
        (plan.ops.iter().map(|op| op.stage).collect(), problems.into_iter().map(|problem| problem.message).collect())
    }

    fn op(id: &str, execution: Value) -> (&str, Value, Value) {
        (id, execution, json!({}))
    }

    #[test]
    fn groups_run_in_order_of_first_appearance() {
        let ops = [op("a", json!({"group": "g"})), op("b", json!({})), op("c", json!({"group": "g"}))];
        assert_eq!(plan(&ops), (vec![0, 1, 0], vec![]));
    }

    #[test]
    fn an_ungrouped_dependent_joins_its_dependency_unless_it_reads_results() {
        let after_a = || json!({"depends_on": ["a"]});
        let reader = ("c", after_a(), json!({"cmd": "%%ops.a.results.x%%"}));
        let ops = [op("z", json!({"depends_on": ["b"]})), op("a", json!({})), op("b", after_a()), reader];
        assert_eq!(plan(&ops), (vec![1, 1, 1, 3], vec![]));
    }

    #[test]
    fn plans_that_could_never_run_are_errors() {
        let on = |id: &str| json!({"depends_on": [id]});
        assert_eq!(plan(&[op("a", json!({})), op("a", json!({}))]).1, ["two ops have the id `a`"]);
        assert_eq!(plan(&[op("a", on("x"))]).1, ["no op has the id `x`"]);
        assert_eq!(plan(&[op("a", on("a"))]).1, ["the dependencies form a cycle: `a` → `a`"]);
        let cycle = [op("a", on("b")), op("b", on("c")), op("c", on("b"))];
        assert_eq!(plan(&cycle).1, ["the dependencies form a cycle: `b` → `c` → `b`"]);
        let across = [op("a", json!({"group": "g"})), op("b", json!({"group": "h", "depends_on": ["a"]}))];
        assert_eq!(plan(&across).1, ["`a` is in group `g`, not in `h`"]);
    }
}
