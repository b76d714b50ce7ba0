//! The host's own checks of what a plugin says that an op needs. Places are relative to the op's `args`.

use berth_job::container::is_plain_name;
use berth_job::image::ImageRef;
use berth_job::{Problem, quote};
use berth_sandbox::{Declared, Needs, Plugins};

use crate::stock::{Planned, plan};

const MOST_VOLUME_NAME_BYTES: usize = 200;
const MOST_RESOURCES: usize = 256;

/// The resources that are sound, and every problem with what an op needs.
pub(crate) async fn examine(plugins: &Plugins, needs: &Needs, unresolved: &[String]) -> (Vec<Planned>, Vec<Problem>) {
    let (mut resources, mut problems) = (Vec::new(), problems(needs));
    if let Some(surplus) = needs.resources.get(MOST_RESOURCES) {
        problems.push(Problem::error(
            &surplus.at,
            format!("an op may have {MOST_RESOURCES} resources"),
            "name a prefix, or several `files`",
        ));
    }
    for Declared { at, need: json } in needs.resources.iter().take(MOST_RESOURCES) {
        let within = unresolved.iter().filter_map(|place| place.strip_prefix(at).filter(|rest| rest.starts_with('/')));
        let within: Vec<String> = within.map(String::from).collect();
        let is_known = within.is_empty();
        let (planned, found) = plan(plugins, json, within, true).await;
        resources.extend(planned.filter(|_| is_known));
        problems.extend(found.into_iter().map(|problem| problem.under(at)));
    }
    (resources, problems)
}

fn problems(needs: &Needs) -> Vec<Problem> {
    let images = needs.images.iter().filter_map(|image| {
        let cause = image.need.reference.parse::<ImageRef>().err()?;
        Some(Problem::error(&image.at, cause.to_string(), "write one such as `ubuntu:24.04` or `ghcr.io/owner/name:1`"))
    });
    let volumes = needs.volumes.iter().filter(|volume| !is_plain_name(&volume.need, MOST_VOLUME_NAME_BYTES));
    let volumes = volumes.map(|volume| {
        let help =
            format!("use 1 to {MOST_VOLUME_NAME_BYTES} letters, digits, `_`, `.` and `-`; it is a name, not a path");
        Problem::error(&volume.at, format!("{} cannot name a volume", quote(&volume.need)), help)
    });
    needs.problems.iter().cloned().chain(images).chain(volumes).collect()
}

/// What this node cannot give, each with its place. The job is valid, and the op fails.
pub(crate) fn unsupported(needs: &Needs) -> impl Iterator<Item = (&str, &'static str)> {
    [
        (needs.gpus.as_ref().map(|gpus| &gpus.at), "GPUs"),
        (needs.health_checks.first().map(|check| &check.at), "health checks"),
        (needs.trusted_execution.as_ref().map(|kind| &kind.at), "trusted execution environments"),
    ]
    .into_iter()
    .filter_map(|(at, what)| Some((at?.as_str(), what)))
}

pub(crate) fn warnings(needs: &Needs) -> Vec<Problem> {
    let unsupported = unsupported(needs).map(|(at, what)| {
        Problem::warning(at, format!("{what} are unsupported, so this op will fail"), "run it on a node that has them")
    });
    let exposed = needs.exposed.first().map(|exposed| {
        Problem::warning(
            &exposed.at,
            "exposed ports get no URL on this node",
            "the job's other ops can still reach them",
        )
    });
    unsupported.chain(exposed).collect()
}
