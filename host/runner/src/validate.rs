//! Finds every problem of a job definition, with the help of its plugins. Needs no engine and no network.

use std::collections::HashMap;
use std::sync::Arc;

use berth_job::admission::OpSummary;
use berth_job::container::RegistryLogin;
use berth_job::definition::{Definition, Op};
use berth_job::document::Document;
use berth_job::image::ImageRef;
use berth_job::inputs::JobInputs;
use berth_job::lint::OpValues;
use berth_job::plan::Plan;
use berth_job::report::ValidationReport;
use berth_job::{Capacity, Problem, Severity, expand, lint, quote, secrets};
use berth_sandbox::{Exposed, Failure, FailureKind, Kind, Needs, OpInput, Plugin, Plugins};
use serde_json::Value;

use crate::data_needs::DataNeeds;
use crate::gpus::GpuDemand;
use crate::op_needs::{self, Examined};
use crate::{PlannedResource, admission};

/// The most bytes of input that plugins are given for all of a job's ops.
/// `global` and variables are repeated for each op, so a small file could otherwise cost minutes.
const MAX_INPUT_BYTES: usize = 64 << 20;
/// How many faults a plugin may have before it is asked no more, since it may take its whole time limit on every op.
const MAX_FAULTS: usize = 3;
/// The most results that plugins may set in one job. Each is held in memory until its op ends.
const MAX_SET_RESULTS: usize = 256;

/// A definition that may run.
pub struct Job {
    pub definition: Definition,
    /// The definition as it was written.
    pub document: Value,
    pub(crate) plan: Plan,
    pub(crate) ops: Vec<CheckedOp>,
}

impl Job {
    pub fn has_outputs(&self) -> bool {
        self.ops.iter().any(|op| op.has_outputs)
    }

    /// Whether it may want URLs. A literal can add ports when its op starts.
    pub fn may_expose(&self) -> bool {
        self.ops.iter().any(CheckedOp::may_expose)
    }

    /// Whether the definition writes this port out, or may get it from a literal.
    pub fn may_expose_port(&self, op: usize, port: u16) -> bool {
        let covers = |exposed: &Exposed| (exposed.ports.first..=exposed.ports.last).contains(&port);
        self.ops.get(op).is_some_and(|op| op.has_literals || op.exposed.iter().any(covers))
    }

    /// The types of the job's ops, resources, health checks and publishers.
    pub fn types(&self) -> impl Iterator<Item = &(Kind, String)> {
        self.ops.iter().flat_map(|op| &op.types)
    }

    /// The images that no literal can change.
    pub fn images(&self) -> impl Iterator<Item = &ImageRef> {
        self.ops.iter().flat_map(|op| &op.images).map(|(image, _)| image)
    }

    pub fn first_op_id(&self) -> Option<&str> {
        self.definition.ops.first().map(|op| op.id.as_str())
    }

    pub fn wants_trusted_execution(&self) -> bool {
        self.ops.iter().any(|op| op.wants_trusted_execution)
    }
}

pub(crate) struct CheckedOp {
    pub plugin: Arc<Plugin>,
    /// The op's own type, and those of its resources, health checks and publishers.
    pub types: Vec<(Kind, String)>,
    /// The ports written out in the definition.
    pub exposed: Vec<Exposed>,
    pub has_image: bool,
    pub has_outputs: bool,
    pub has_literals: bool,
    pub gpus: Option<GpuDemand>,
    pub capacity: Capacity,
    pub wants_trusted_execution: bool,
    /// The images that no literal can change, and so can be fetched ahead.
    pub images: Vec<(ImageRef, Option<RegistryLogin>)>,
    pub resources: Vec<PlannedResource>,
    pub data: DataNeeds,
    /// The results that its plugin may set.
    pub set_results: Vec<String>,
    /// What admission plugins are told of it.
    pub summary: OpSummary,
}

impl CheckedOp {
    pub fn may_expose(&self) -> bool {
        !self.exposed.is_empty() || self.has_literals
    }

    fn values(&self) -> OpValues {
        OpValues {
            ports: self.exposed.iter().map(|exposed| exposed.ports).collect(),
            may_expose: self.may_expose(),
            set_results: self.set_results.clone(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// An op that its plugin crashes on is an error: nothing vouches for it.
    Validate,
    /// An op that its plugin crashes on is a warning: it fails when its turn comes, and the others go on.
    Run,
    /// As `Run`, for a job in the daemon's queue.
    Queue,
}

struct Checker<'a> {
    plugins: &'a Plugins,
    purpose: Purpose,
    definition: &'a Definition,
    global: &'a str,
    problems: Vec<Problem>,
    input_bytes: usize,
    faults: HashMap<String, usize>,
}

/// Checks the definition in a file, and returns the job if it is valid. It may name any secret.
pub async fn check_definition(
    file: &str,
    bytes: &[u8],
    plugins: &Plugins,
    purpose: Purpose,
) -> (Option<Job>, ValidationReport) {
    check_submission(file, bytes, None, plugins, purpose).await
}

/// Checks the definition in a file together with what its submitter adds, and returns the job if it is valid.
pub async fn check_submission(
    file: &str,
    bytes: &[u8],
    inputs: Option<&JobInputs>,
    plugins: &Plugins,
    purpose: Purpose,
) -> (Option<Job>, ValidationReport) {
    let mut document = match Document::parse(file, bytes) {
        Ok(document) => document,
        Err(error) => {
            return (None, ValidationReport::unreadable(file, error.position, error.message, Some(error.help)));
        }
    };
    let of_inputs = inputs.map(|inputs| inputs.apply(&mut document.value)).unwrap_or_default();
    let (job, problems) = validate(plugins, &document, of_inputs, purpose).await;
    let report = ValidationReport::of(file, &document, problems, job.is_some());
    (job, report)
}

/// Checks a definition that was stored or sent as JSON, under the limits of a file. The error has a line for each problem.
pub async fn check_stored(definition: &Value, plugins: &Plugins) -> Result<Job, Vec<String>> {
    let (job, report) = check_definition("job.json", definition.to_string().as_bytes(), plugins, Purpose::Queue).await;
    job.ok_or_else(|| report.errors())
}

/// Checks a parsed definition. Returns its problems, and the job if none of them is an error.
async fn validate(
    plugins: &Plugins,
    document: &Document,
    of_inputs: Vec<Problem>,
    purpose: Purpose,
) -> (Option<Job>, Vec<Problem>) {
    let (definition, of_envelope) = Definition::read(&document.value);
    let (plan, of_plan) = Plan::new(&definition);
    let global = Value::Object(definition.global.clone()).to_string();
    let of_secrets = secrets::problems_of_places(&document.value);
    let problems = [document.warnings.clone(), of_inputs, of_envelope, of_plan, of_secrets].concat();
    let input_bytes = Default::default();
    let faults = Default::default();
    let mut checker =
        Checker { plugins, purpose, definition: &definition, global: &global, problems, input_bytes, faults };
    let mut ops = Vec::new();
    for op in &definition.ops {
        ops.push(checker.check(op).await);
    }
    let values = Vec::from_iter(ops.iter().map(|op| op.as_ref().map(CheckedOp::values).unwrap_or_default()));
    let mut problems = [checker.problems, lint::literals(&definition, &plan, &values)].concat();
    if values.iter().map(|op| op.set_results.len()).sum::<usize>() > MAX_SET_RESULTS {
        let message = format!("the plugins of a job's ops may set {MAX_SET_RESULTS} results in all");
        problems.push(Problem::error("/ops", message, "split the job"));
    }
    let uses_no_gpu = |op: &Option<CheckedOp>| op.as_ref().is_some_and(|op| op.gpus.is_none() && !op.has_literals);
    if definition.requirements != Default::default() && ops.iter().all(uses_no_gpu) {
        problems.push(Problem::warning(
            "/meta",
            "these GPU requirements have no effect, since no op asks for a GPU",
            "add `gpu: true` to an op",
        ));
    }
    let only_for_daemon =
        [("logistics", definition.logistics != Default::default()), ("ssh", !definition.ssh_keys.is_empty())];
    for (key, _) in only_for_daemon.into_iter().filter(|(_, is_there)| *is_there && purpose == Purpose::Run) {
        let help = "submit the job to `berth serve`";
        problems.push(Problem::warning(
            format!("/{key}"),
            format!("`{key}` has an effect only in the daemon's queue"),
            help,
        ));
    }
    let ops = ops.into_iter().collect::<Option<Vec<_>>>().filter(|_| !problems.iter().any(Problem::is_error));
    (ops.map(|ops| Job { definition, document: document.value.clone(), plan, ops }), problems)
}

impl Checker<'_> {
    async fn check(&mut self, op: &Op) -> Option<CheckedOp> {
        let type_name = op.type_name.as_ref()?;
        let plugin = match self.plugins.require(Kind::Operation, type_name) {
            Ok(plugin) => plugin.clone(),
            Err((message, help)) => {
                self.problems.push(Problem::error(format!("{}/type", op.at), message, help));
                return None;
            }
        };
        let input = self.input(op, type_name)?;
        let at = format!("{}/args", op.at);
        let unresolved = input.unresolved.clone();
        let needs = match self.faults.get(&plugin.name) {
            Some(&MAX_FAULTS) => Needs::default(),
            _ => plugin.check_op(Arc::new(input)).await.unwrap_or_else(|failure| self.needs_after(&plugin, failure)),
        };
        let examined = op_needs::examine(self.plugins, &needs, &unresolved).await;
        let summary = admission::summary_of(op, &needs, &examined);
        let types = examined.types().chain([(Kind::Operation, type_name.clone())]).collect();
        let Examined { resources, problems, .. } = examined;
        self.problems.extend(problems.into_iter().map(|problem| problem.under(&at)));
        let set_results = Vec::from_iter(needs.results.iter().map(|result| result.need.clone()));
        for pattern in op.results.iter().flatten().filter(|pattern| set_results.contains(&pattern.name)) {
            let message = format!("{plugin} sets the result {} itself", quote(&pattern.name));
            self.problems.push(Problem::error(format!("{}/results", op.at), message, "give the pattern another name"));
        }
        let exposed = needs.exposed.iter().map(|exposed| exposed.need).collect();
        let known = needs.images.iter().filter(|image| image.need.login.is_none() || unresolved.is_empty());
        let images = known.filter_map(|it| Some((it.need.reference.parse().ok()?, it.need.login.clone()))).collect();
        Some(CheckedOp {
            types,
            set_results,
            summary,
            data: DataNeeds::of(&needs),
            plugin,
            exposed,
            has_image: !needs.images.is_empty(),
            has_outputs: !needs.outputs.is_empty(),
            has_literals: !unresolved.is_empty(),
            gpus: GpuDemand::of(&needs),
            capacity: needs.capacity(),
            wants_trusted_execution: needs.trusted_execution.is_some(),
            images,
            resources,
        })
    }

    fn input(&mut self, op: &Op, type_name: &str) -> Option<OpInput> {
        if self.input_bytes > MAX_INPUT_BYTES {
            return None;
        }
        let (args, unresolved) = expand::preview(&op.args, &self.definition.variables);
        let args = Value::Object(args).to_string();
        let global = self.global.to_owned();
        self.input_bytes += args.len() + global.len();
        if self.input_bytes > MAX_INPUT_BYTES {
            let message = format!("with `global` and variables filled in, the ops pass {} MiB", MAX_INPUT_BYTES >> 20);
            self.problems.push(Problem::error(&op.at, message, "pass large data in a volume"));
        }
        Some(OpInput { type_name: type_name.into(), id: op.id.clone(), args, global, job_id: None, unresolved })
    }

    fn needs_after(&mut self, plugin: &Plugin, Failure { kind, message, help, .. }: Failure) -> Needs {
        let is_fault = kind == FailureKind::Fault;
        *self.faults.entry(plugin.name.clone()).or_default() += usize::from(is_fault);
        let severity = if is_fault && self.purpose != Purpose::Validate { Severity::Warning } else { Severity::Error };
        let problem = Problem { severity, at: String::new(), message: plugin.attribute(message), help };
        Needs { problems: vec![problem], ..Needs::default() }
    }
}
