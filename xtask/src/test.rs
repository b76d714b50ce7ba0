//! Everything that CI checks.
//!
//! Installing waits on the network, and the engine tests wait on the engine. So the first runs beside the build of the
//! tests, and the second beside all the other builds. No two builds run at once.

use anyhow::{Result, ensure};

use crate::authoring::Workshop;
use crate::engine::Kind;
use crate::engine_tests::{ALONE, EngineTests, test_threads};
use crate::shell::{Run, cargo, command, leave_out, say, target_folder};
use crate::stages::{Stages, give_way, side_by_side};
use crate::{newer, package_tests, plugins, templates, tools};

/// These need the example plugins, which are built meanwhile.
pub const EXAMPLES: &str = "plugins::examples::";
/// Which engine runs is nothing to these, and many use none.
const ON_ONE_ENGINE: [&str; 48] = [
    "::a_hung_engine",
    "daemon::access",
    "daemon::openapi",
    "daemon::shares",
    "daemon::team::finding",
    "daemon::team::limits",
    "daemon::team::maintenance",
    "daemon::team::remotes::an_admin",
    "daemon::team::secrets::the_engines_state",
    "daemon::team::sweeps",
    "daemon::team::users",
    "dashboard::",
    "data::always",
    "data::hub_client",
    "data::outputs::a_job_stays",
    "data::served::a_",
    "data::trainer",
    "deployed::access",
    "deployed::chaos",
    "deployed::clients",
    "deployed::sleep::a_",
    "deployed::swapping",
    "deployed::updates::a_",
    "drift::",
    "faults::clock",
    "faults::disk",
    "gpu_health::",
    "hosts::the_doctor",
    "job_values::",
    "limits::",
    "market::backend",
    "market::chaos",
    "market::endings",
    "market::entry",
    "market::results",
    "market::rounds",
    "notify::",
    "plugins::",
    "publishers::",
    "resources::hub::the_shipped",
    "resources::ollama",
    "resources::rate",
    "resources::s3",
    "resources::served",
    "work::doors",
    "work::fleet",
    "work::leases",
    "workers::",
];
/// These are about a rootless engine, and run on no other.
const ROOTLESS_ONLY: &str = "::rootless_";
/// These are about what only Docker does.
const DOCKER_ONLY: &str = "_docker_";
const PODMAN_ONLY: &str = "::alone_on_podman_";
/// What differs without root is how ports and files are reached and how jobs are isolated. Limits do not exist there.
const ON_ROOTLESS: [&str; 10] = [
    "job_calls::an_operation",
    "services::",
    "deployed::sleep::two_hundred",
    "isolation::",
    "container_files::any_user",
    "image_users::ops_of_several",
    "data::copies",
    "data::volumes::a_kept",
    "data::warm::a_cache",
    "uploads::a_folder_and",
];
/// A sample for the newer Docker, all of whose tests take too long to run twice.
const SAMPLE_ON_DOCKER_26: [&str; 3] = ["isolation::", "first_process::", "containerds_store"];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests that need an engine, on this one
    #[arg(long)]
    engine: Option<Kind>,
    /// Run only the tests that need an engine and have this in their names
    filter: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    if options.engine.is_none() && options.filter.is_empty() {
        return Stages::time(everything);
    }
    let engines = match options.engine {
        Some(kind) => vec![kind],
        None => usual_engines()?.into(),
    };
    Stages::time(|stages| {
        let tests = EngineTests::prepare(stages, &engines)?;
        if options.filter.is_empty() || options.filter.iter().any(|filter| filter.starts_with("plugins")) {
            stages.run("build the example plugins", || Workshop::open()?.build_examples())?;
        }
        let filter = Vec::from_iter(options.filter.iter().map(String::as_str));
        ensure!(!tests.list(&filter, &[])?.is_empty(), "no test that needs an engine has that in its name");
        engines.iter().try_for_each(|kind| on_engine(stages, &tests, *kind, &filter, &[]))
    })
}

/// One version of each sort of engine. Podman's two passes have different ones, so that both are in use.
fn usual_engines() -> Result<[Kind; 3]> {
    if newer::can_have_podman_5() {
        return Ok([Kind::Docker, Kind::Podman5, Kind::Rootless]);
    }
    leave_out("Podman 5, since it is missing, and so is micromamba")?;
    Ok([Kind::Docker, Kind::Podman, Kind::Rootless])
}

fn everything(stages: &Stages) -> Result<()> {
    stages.run("rustfmt", || {
        lint_tool("fmt", "rustfmt", &["--all", "--check"])?;
        // A build script compiles the gate and the SFTP server, so Cargo does not know their files.
        command("rustfmt", &["--check", "--edition=2024", "host/engine/gate/main.rs", "host/engine/sftp/main.rs"]).run()
    })?;
    let engines = usual_engines()?;
    let tests = EngineTests::prepare(stages, &[&engines[..], &[Kind::Docker26]].concat())?;
    let unit_tests = || cargo(&["test", "--workspace", "--locked", "--", &test_threads()]).run();
    let install = || plugins::compiler().and_then(|_| tools::install());
    side_by_side(
        || stages.run("the tests that need only Rust", unit_tests),
        || stages.run("install the plugin toolchains", install),
    )?;
    side_by_side(
        || engines.into_iter().try_for_each(|kind| on_engine(stages, &tests, kind, &[], &[EXAMPLES])),
        || {
            give_way()?;
            let clippy = ["--workspace", "--all-targets", "--locked", "--", "--deny", "warnings"];
            stages.run("clippy", || lint_tool("clippy", "clippy", &clippy))?;
            stages.run("rebuild the bundled plugins", || plugins::rebuild(true))?;
            authoring(stages, &tests)
        },
    )?;
    side_by_side(
        || {
            let examples = tests.list(&[EXAMPLES], &[])?;
            stages.run("the example plugins on docker", || tests.run(Kind::Docker, &examples, &[]))?;
            on_engine(stages, &tests, Kind::Docker26, &SAMPLE_ON_DOCKER_26, &[])
        },
        || stages.run("the Debian package", || package_tests::check(&target_folder().join("debug/berth"))),
    )
    .map(drop)
}

/// Runs the tests that have one of `filter` in their names. With no filter, it runs those that are due on this engine.
pub fn on_engine(stages: &Stages, tests: &EngineTests, kind: Kind, filter: &[&str], skipped: &[&str]) -> Result<()> {
    let mut skipped = skipped.to_vec();
    if !kind.is_rootless() {
        skipped.push(ROOTLESS_ONLY);
    }
    if !kind.is_docker() {
        skipped.push(DOCKER_ONLY);
    } else {
        skipped.push(PODMAN_ONLY);
    }
    if !kind.is_docker() && filter.is_empty() {
        skipped.extend(ON_ONE_ENGINE);
    }
    let filter = if kind.is_rootless() && filter.is_empty() { &ON_ROOTLESS } else { filter };
    let (alone, together): (Vec<String>, Vec<String>) =
        tests.list(filter, &skipped)?.into_iter().partition(|name| name.contains(ALONE));
    for (names, title) in [(together, "the tests on"), (alone, "the tests that run alone on")] {
        if !names.is_empty() {
            stages.run(&format!("{title} {}", kind.name()), || tests.run(kind, &names, &[]))?;
        }
    }
    Ok(())
}

fn lint_tool(tool: &str, component: &str, args: &[&str]) -> Result<()> {
    if cargo(&[tool, "--version"]).read().is_err() {
        say(format!("installing {component} with rustup"));
        command("rustup", &["component", "add", component]).run()?;
    }
    cargo(&[tool]).args(args).run()
}

pub fn check_authoring() -> Result<()> {
    Stages::time(|stages| authoring(stages, &EngineTests::prepare(stages, &[Kind::Docker])?))
}

fn authoring(stages: &Stages, tests: &EngineTests) -> Result<()> {
    let workshop = Workshop::open()?;
    stages.run("build the example plugins", || workshop.build_examples())?;
    stages.run("lint the examples, Python, JavaScript and C", || workshop.lint())?;
    templates::check_some(stages, &workshop, tests)?;
    stages.run("the plugin tutorials", || workshop.follow_tutorials())
}
