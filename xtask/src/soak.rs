//! The full form of the tests that `cargo xtask test` runs only for a few rounds, or on one version.

use anyhow::{Result, ensure};

use crate::engine::Kind;
use crate::engine_tests::EngineTests;
use crate::shell::target_folder;
use crate::stages::Stages;
use crate::test::{EXAMPLES, on_engine};
use crate::{package_tests, templates};

struct Soak {
    name: &'static str,
    /// A part of the test's name.
    test: &'static str,
    /// The variable that tells the test how many rounds to make.
    variable: &'static str,
    rounds: u32,
}

const SOAKS: [Soak; 7] = [
    Soak { name: "engine-restarts", test: "::alone_whenever_the_engine", variable: "ENGINE_RESTARTS", rounds: 300 },
    Soak { name: "daemon-crashes", test: "::a_crash_at_any_instant", variable: "CRASHES", rounds: 100 },
    Soak { name: "op-restarts", test: "::restarts_in_a_row", variable: "OP_RESTARTS", rounds: 200 },
    Soak { name: "fleet", test: "::alone_three_nodes", variable: "FLEET_JOBS", rounds: 100 },
    Soak { name: "clouds", test: "workers::chaos::", variable: "CHAOS_SEEDS", rounds: 200 },
    Soak { name: "services", test: "deployed::chaos::", variable: "SERVICE_SEEDS", rounds: 300 },
    Soak { name: "market", test: "market::chaos::", variable: "MARKET_SEEDS", rounds: 300 },
];
/// The tests that are due on each engine, on every version of it.
const ENGINES: &str = "engines";
/// Every kind of plugin in every language, from its template to its use.
const LANGUAGES: &str = "languages";
/// The package under systemd, with the upgrade from release 0.1.
const PACKAGE: &str = "package";

#[derive(clap::Args)]
pub struct Options {
    /// Run only these
    #[arg(value_parser = [&SOAKS.map(|soak| soak.name)[..], &[ENGINES, LANGUAGES, PACKAGE]].concat())]
    names: Vec<String>,
    /// Use this engine in place of docker, or in place of all for `engines`
    #[arg(long)]
    engine: Option<Kind>,
    /// Make this many rounds in place of each one's own number
    #[arg(long)]
    rounds: Option<u32>,
    /// Choose other instants for the restarts and the crashes
    #[arg(long)]
    seed: Option<u64>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.rounds != Some(0), "--rounds must be at least 1");
    let is_chosen = |name: &str| options.names.is_empty() || options.names.iter().any(|chosen| chosen == name);
    let engine = options.engine.unwrap_or(Kind::Docker);
    let engines = if is_chosen(ENGINES) && options.engine.is_none() { Kind::ALL.into() } else { vec![engine] };
    Stages::time(|stages| {
        let tests = EngineTests::prepare(stages, &engines)?;
        for soak in SOAKS.iter().filter(|soak| is_chosen(soak.name)) {
            let rounds = options.rounds.unwrap_or(soak.rounds);
            let mut variables = vec![format!("BERTH_TEST_{}={rounds}", soak.variable), "RUST_TEST_NOCAPTURE=1".into()];
            variables.extend(options.seed.map(|seed| format!("BERTH_TEST_SEED={seed}")));
            let names = tests.list(&[soak.test], &[])?;
            stages.run(&format!("{}, {rounds} rounds", soak.name), || tests.run(engine, &names, &variables))?;
        }
        if is_chosen(ENGINES) {
            engines.iter().try_for_each(|kind| on_engine(stages, &tests, *kind, &[], &[EXAMPLES]))?;
        }
        if is_chosen(LANGUAGES) {
            templates::check_all(stages, &tests, engine)?;
        }
        if is_chosen(PACKAGE) {
            let berth = target_folder().join("debug/berth");
            stages.run("the Debian package", || package_tests::check(&berth))?;
            let released = stages.run("build release 0.1's package", package_tests::released_package)?;
            stages.run("the upgrade from 0.1", || package_tests::check_upgrade(&released, &berth))?;
        }
        Ok(())
    })
}
