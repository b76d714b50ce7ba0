//! The host's own checks of what a plugin says that an op needs. Places are relative to the op's `args`.

use berth_job::container::is_plain_name;
use berth_job::image::ImageRef;
use berth_job::{Problem, quote};
use berth_sandbox::Needs;

const MOST_VOLUME_NAME_BYTES: usize = 200;

/// The plugin's problems, and then the host's.
pub(crate) fn problems(needs: &Needs) -> Vec<Problem> {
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
        (needs.resources.first().map(|resource| &resource.at), "resources"),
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
