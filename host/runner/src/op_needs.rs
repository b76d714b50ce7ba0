//! The host's own checks of what a plugin says that an op needs. Places are relative to the op's `args`.

use berth_job::container::{PortRange, is_mount_path, is_plain_name};
use berth_job::image::ImageRef;
use berth_job::{Capacity, Problem, quote};
use berth_sandbox::{Declared, Exposed, HealthCheck, Kind, Needs, Plugins};

use crate::artifacts::{PlannedResource, plan};
use crate::health::{self, PlannedCheck};
use crate::output_plan::{self, PlannedOutput};

const MAX_VOLUME_NAME_BYTES: usize = 200;
const MIN_DISK_BYTES: u64 = 1 << 20;
const MAX_RESOURCES: usize = 256;
const MAX_OUTPUTS: usize = 16;
const MAX_RESULTS: usize = 16;
const MAX_RESULT_NAME_BYTES: usize = 64;
const MAX_FOLDERS: usize = 64;
const MAX_EXPOSED: usize = 256;
const MAX_HEALTH_CHECKS: usize = 256;

#[derive(Default)]
pub(crate) struct Examined {
    /// The op's resources that are sound, and that no literal can change.
    pub resources: Vec<PlannedResource>,
    pub checks: Vec<PlannedCheck>,
    pub outputs: Vec<PlannedOutput>,
    pub problems: Vec<Problem>,
}

impl Examined {
    /// The types of the op's resources, health checks and destinations.
    pub fn types(&self) -> impl Iterator<Item = (Kind, String)> {
        let of_resources = self.resources.iter().map(|it| (Kind::Resource, it.want.type_name.clone()));
        let of_checks = self.checks.iter().map(|it| (Kind::Health, it.type_name.clone()));
        let of_outputs =
            self.outputs.iter().filter_map(|it| Some((Kind::Publisher, it.to.as_ref()?.type_name().into())));
        of_resources.chain(of_checks).chain(of_outputs)
    }
}

fn surplus<T>(all: &[Declared<T>], most: usize, what: &str, help: &str) -> Option<Problem> {
    all.get(most).map(|first| Problem::error(&first.at, format!("an op may have {most} {what}"), help))
}

/// The problems of an op's needs that no other plugin is asked about.
pub fn problems_of_needs(needs: &Needs) -> Vec<Problem> {
    let surpluses = [
        surplus(&needs.resources, MAX_RESOURCES, "resources", "name a prefix, or several `files`"),
        surplus(&needs.outputs, MAX_OUTPUTS, "outputs", "name a folder that holds several"),
        surplus(&needs.results, MAX_RESULTS, "results that its plugin sets", "set one object with several keys"),
        surplus(&needs.folders, MAX_FOLDERS, "folders", "mount fewer"),
        surplus(&needs.exposed, MAX_EXPOSED, "exposed entries", "expose a range"),
        surplus(&needs.health_checks, MAX_HEALTH_CHECKS, "health checks", "check less"),
    ];
    let surpluses = surpluses.into_iter().flatten().collect();
    [problems(needs), port_problems(needs), capacity_problems(needs), surpluses].concat()
}

/// The problems of an op's needs, with those that the plugins of its resources, health checks and outputs find.
pub async fn problems_of_specs(plugins: &Plugins, needs: &Needs, unresolved: &[String]) -> Vec<Problem> {
    examine(plugins, needs, unresolved).await.problems
}

pub(crate) async fn examine(plugins: &Plugins, needs: &Needs, unresolved: &[String]) -> Examined {
    let mut examined = Examined { problems: problems_of_needs(needs), ..Examined::default() };
    let within = |at: &String| -> Vec<String> {
        let places = unresolved.iter().filter_map(|place| place.strip_prefix(at).filter(|rest| rest.starts_with('/')));
        places.map(String::from).collect()
    };
    for Declared { at, need: json } in needs.resources.iter().take(MAX_RESOURCES) {
        let (planned, found) = plan(plugins, json, within(at), true).await;
        examined.resources.extend(planned.filter(|_| within(at).is_empty()));
        examined.problems.extend(found.into_iter().map(|problem| problem.under(at)));
    }
    for Declared { at, need } in needs.health_checks.iter().take(MAX_HEALTH_CHECKS) {
        let (check, found) = health::plan(plugins, need, within(at)).await;
        examined.checks.extend(check);
        examined.problems.extend(found.into_iter().map(|problem| problem.under(at)));
    }
    for Declared { at, need: json } in needs.outputs.iter().take(MAX_OUTPUTS) {
        let (output, found) = output_plan::plan(plugins, json, within(at)).await;
        examined.outputs.extend(output);
        examined.problems.extend(found.into_iter().map(|problem| problem.under(at)));
    }
    examined
}

fn problems(needs: &Needs) -> Vec<Problem> {
    let images = needs.images.iter().filter_map(|image| {
        let cause = image.need.reference.parse::<ImageRef>().err()?;
        Some(Problem::error(&image.at, cause.to_string(), "write one such as `ubuntu:24.04` or `ghcr.io/owner/name:1`"))
    });
    let volumes = needs.volumes.iter().filter(|volume| !is_plain_name(&volume.need, MAX_VOLUME_NAME_BYTES));
    let volumes = volumes.map(|volume| {
        let help =
            format!("use 1 to {MAX_VOLUME_NAME_BYTES} letters, digits, `_`, `.` and `-`; it is a name, not a path");
        Problem::error(&volume.at, format!("{} cannot name a volume", quote(&volume.need)), help)
    });
    let folders = needs.folders.iter().filter(|folder| !is_mount_path(&folder.need.path)).map(|folder| {
        let message = format!("a folder cannot be mounted at {}", quote(&folder.need.path));
        Problem::error(&folder.at, message, "write an absolute path such as `/data`")
    });
    // A dot would end the name in a literal.
    let is_result_name = |name: &str| is_plain_name(name, MAX_RESULT_NAME_BYTES) && !name.contains('.');
    let results = needs.results.iter().filter(|result| !is_result_name(&result.need)).map(|result| {
        let help = format!("use 1 to {MAX_RESULT_NAME_BYTES} letters, digits, `_` and `-`");
        Problem::error(&result.at, format!("{} cannot name a result", quote(&result.need)), help)
    });
    needs.problems.iter().cloned().chain(images).chain(volumes).chain(folders).chain(results).collect()
}

fn capacity_problems(needs: &Needs) -> Vec<Problem> {
    let minimums = [
        (&needs.cpus, Capacity::MIN_MILLICPUS, "an op needs at least 0.01 CPUs", "write a number such as 2 or 0.5"),
        (&needs.memory, Capacity::MIN_MEMORY, "an op needs at least 6 MiB of memory", "write a size such as \"8GiB\""),
        (&needs.disk, MIN_DISK_BYTES, "an op needs at least 1 MiB of disk", "write a size such as \"20GiB\""),
    ];
    let problem = |(declared, minimum, message, help): (&Option<Declared<u64>>, u64, &str, &str)| {
        declared
            .as_ref()
            .filter(|declared| declared.need < minimum)
            .map(|declared| Problem::error(&declared.at, message, help))
    };
    minimums.into_iter().filter_map(problem).collect()
}

/// Checks the exposed ports and those of health checks, since a plugin may declare what `container/run` would refuse.
fn port_problems(needs: &Needs) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (position, Declared { at, need: Exposed { ports, .. } }) in needs.exposed.iter().enumerate().take(MAX_EXPOSED) {
        let mut earlier = needs.exposed.iter().take(position).map(|other| other.need.ports);
        if ports.first == 0
            || ports.first > ports.last
            || earlier.any(|it| it.first <= ports.last && ports.first <= it.last)
        {
            problems.push(Problem::error(
                at,
                format!("{ports} cannot be exposed"),
                "list each port from 1 to 65535 once",
            ));
        }
    }
    for Declared { at, need: HealthCheck { port, .. } } in needs.health_checks.iter().take(MAX_HEALTH_CHECKS) {
        if !needs.exposed.iter().any(|exposed| exposed.need.ports == PortRange { first: *port, last: *port }) {
            problems.push(Problem::error(
                at,
                format!("port {port} is checked and not exposed"),
                "expose it on its own",
            ));
        }
    }
    problems
}
