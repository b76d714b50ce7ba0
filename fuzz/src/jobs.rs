//! Job files, and the literals in them.

use berth_job::definition::Definition;
use berth_job::document::Document;
use berth_job::expand::{Found, expand, preview};
use berth_job::literal::{Target, all_in};
use berth_job::plan::Plan;
use berth_job::schedule::Schedule;
use serde_json::{Map, Value};

/// Every problem has a place, and a job without one can start.
pub fn job_file(bytes: &[u8]) {
    for document in ["job.json", "job.yaml"].into_iter().filter_map(|name| Document::parse(name, bytes).ok()) {
        let (definition, mut problems) = Definition::read(&document.value);
        let (plan, of_plan) = Plan::new(&definition);
        problems.extend(of_plan);
        let count = definition.ops.len();
        problems.extend(berth_job::lint::literals(&definition, &plan, &vec![Default::default(); count]));
        for problem in &problems {
            let (line, column) = document.locate(&problem.at);
            assert!(line >= 1 && column >= 1 && !problem.message.is_empty(), "{problem:?}");
        }
        if count > 0 && !problems.iter().any(|problem| problem.is_error()) {
            assert!(Schedule::new(&plan, false).next_step().is_some(), "a valid job has no first step");
        }
    }
}

/// The first line is an op's `args`, or else its `cmd`; the others are what each result matched.
pub fn literals(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (first, matched) = text.split_once('\n').unwrap_or((&text, ""));
    let written = Document::parse("args.json", first.as_bytes()).ok().and_then(|it| it.value.as_object().cloned());
    let args = written.clone().unwrap_or_else(|| Map::from_iter([("cmd".into(), Value::from(first))]));
    let lookup = |target: Target<'_>| {
        Some(match target {
            Target::Op { .. } => Found::Matches(matched.lines().map(String::from).collect()),
            _ => Found::Text(matched.into()),
        })
    };
    let expanded = expand(&args, &lookup);
    preview(&args, &[("v".into(), matched.into())].into());
    if written.is_none() && all_in(first).next().is_none() {
        assert_eq!(expanded, Ok(args), "text with no literal was changed");
    }
}
