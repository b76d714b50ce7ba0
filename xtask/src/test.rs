//! Everything that CI checks.

use std::ffi::OsString;

use anyhow::{Result, anyhow};

use crate::authoring::Workshop;
use crate::engine::{self, Kind};
use crate::packages::{self, Need};
use crate::shell::{Run, build, cargo, command, say, target_folder};
use crate::{dist, plugins, tools};

const TEST_NEEDS: [Need; 14] = [
    ("chromium", "chromium"),
    ("faketime", "faketime"),
    ("nats-server", "nats-server"),
    ("xz", "xz-utils"),
    ("ssh", "openssh-client"),
    ("nc.openbsd", "netcat-openbsd"),
    ("docker", "docker-cli"),
    ("docker-registry", "docker-registry"),
    ("curl", "curl"),
    ("htpasswd", "apache2-utils"),
    ("nginx", "nginx-light"),
    ("openssl", "openssl"),
    ("script", "bsdutils"),
    ("websocketd", "websocketd"),
];

/// These fetch packages, so they cannot run beside a private engine.
const TOOLCHAINS: &str = "toolchains::";
/// These stop the engine, so no other test can run beside them.
const ALONE: &str = "::alone_";
/// Which engine runs is nothing to these.
const ON_ONE_ENGINE: [&str; 12] = [
    "::a_hung_engine",
    "daemon::access",
    "dashboard::",
    "drift::",
    "faults::clock",
    "faults::disk",
    "limits::",
    "plugins::",
    "resources::served",
    "work::fleet",
    "work::leases",
    "workers::",
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests that need an engine, on this one
    #[arg(long)]
    engine: Option<Kind>,
    /// Run only the tests that need an engine and have this in their names
    filter: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    let engines = options.engine.map_or(Kind::ALL.into(), |kind| vec![kind]);
    packages::install_missing(&engines.iter().flat_map(|kind| kind.needs()).chain(TEST_NEEDS).collect::<Vec<_>>())?;
    if options.engine.is_none() && options.filter.is_empty() {
        lint()?;
        // Both leave a core idle for most of their time.
        let installing = std::thread::spawn(|| tools::install().and_then(|_| tools::install_clients()));
        let (rebuilt, installed) = (plugins::rebuild(true), installing.join());
        rebuilt.and(installed.map_err(|_| anyhow!("installing the tools panicked"))?)?;
        cargo(&["test", "--workspace", "--locked", "--", &test_threads()]).run().and_then(|()| check_authoring())?;
    } else if options.filter.is_empty() || options.filter.iter().any(|it| it.to_string_lossy().starts_with("plugins")) {
        Workshop::open()?.build_examples()?;
    }
    let tests = build(&["test", "--workspace", "--no-run"], "e2e")?;
    let clients = format!("BERTH_TEST_TOOLS={}", tools::install_clients()?.display());
    let mut words =
        vec!["env".into(), clients.into(), tests.into(), "--ignored".into(), "--skip".into(), TOOLCHAINS.into()];
    if std::env::var_os("BERTH_NOSANA_CORPUS").is_none() {
        say("BERTH_NOSANA_CORPUS names no folder of Nosana's published jobs, so the tests of those are left out");
        words.extend(["--skip".into(), "published::".into()]);
    }
    if std::env::var_os("BERTH_PROVIDER_SPECS").is_none() {
        say(
            "BERTH_PROVIDER_SPECS names no folder of RunPod's and Vast's API documents, so the test of those is left out",
        );
        words.extend(["--skip".into(), "::specified_".into()]);
    }
    if !packages::install_servers()? {
        say(
            "MinIO, s5cmd and Ollama are missing, and so is micromamba to install them; the tests of those are left out",
        );
        words.extend(["--skip".into(), "served::".into()]);
    }
    if options.filter.is_empty() && engines.contains(&Kind::Docker) {
        dist::check(&target_folder().join("debug/berth"))?;
    }
    engines.into_iter().try_for_each(|kind| {
        // What differs without root is how ports are reached; limits and the firewall do not exist there.
        let filter = if kind == Kind::Rootless && options.filter.is_empty() {
            &["services::".into()]
        } else {
            &options.filter[..]
        };
        let is_repeat = kind != Kind::Docker && options.filter.is_empty();
        let skipped = [ALONE].into_iter().chain(is_repeat.then_some(ON_ONE_ENGINE).into_iter().flatten());
        let skips = Vec::from_iter(skipped.flat_map(|name| ["--skip".into(), name.into()]));
        if !filter.iter().any(|it| it == ALONE) {
            engine::run_beside(kind, &[&words, filter, &skips, &[test_threads().into()]].concat())?;
        }
        if filter.is_empty() || filter.iter().any(|it| it == ALONE) {
            engine::run_beside(kind, &[&words[..], &[ALONE.into(), "--test-threads=1".into()]].concat())?;
        }
        Ok(())
    })
}

/// The tests spend half of their time waiting.
fn test_threads() -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("--test-threads={}", cores.max(4))
}

fn lint() -> Result<()> {
    for (tool, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if cargo(&[tool, "--version"]).read().is_err() {
            say(format!("installing {component} with rustup"));
            command("rustup", &["component", "add", component]).run()?;
        }
    }
    cargo(&["fmt", "--all", "--check"]).run()?;
    cargo(&["clippy", "--workspace", "--all-targets", "--locked", "--", "--deny", "warnings"]).run()
}

pub fn check_authoring() -> Result<()> {
    packages::install_missing(&[Kind::Docker.needs(), TEST_NEEDS.into()].concat())?;
    let (tests, workshop) = (build(&["test", "--workspace", "--no-run"], "e2e")?, Workshop::open()?);
    workshop.build_examples()?;
    workshop.lint()?;
    workshop.command(tests, &["--ignored", TOOLCHAINS, &test_threads()]).run()?;
    workshop.follow_tutorials()
}
