//! The full form of the tests that repeat themselves, of which `cargo xtask test` runs only a few rounds.

use anyhow::{Result, ensure};

use crate::engine::Kind;
use crate::engine_tests::EngineTests;
use crate::stages::Stages;

struct Soak {
    name: &'static str,
    /// A part of the test's name.
    test: &'static str,
    /// The variable that tells the test how many rounds to make.
    variable: &'static str,
    rounds: u32,
}

const SOAKS: [Soak; 6] = [
    Soak { name: "engine-restarts", test: "::alone_whenever_the_engine", variable: "ENGINE_RESTARTS", rounds: 300 },
    Soak { name: "daemon-crashes", test: "::a_crash_at_any_instant", variable: "CRASHES", rounds: 100 },
    Soak { name: "fleet", test: "::alone_three_nodes", variable: "FLEET_JOBS", rounds: 100 },
    Soak { name: "clouds", test: "workers::chaos::", variable: "CHAOS_SEEDS", rounds: 200 },
    Soak { name: "services", test: "deployed::chaos::", variable: "SERVICE_SEEDS", rounds: 300 },
    Soak { name: "market", test: "market::chaos::", variable: "MARKET_SEEDS", rounds: 300 },
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only these
    #[arg(value_parser = SOAKS.map(|soak| soak.name))]
    names: Vec<String>,
    #[arg(long, default_value = "docker")]
    engine: Kind,
    /// Make this many rounds in place of each one's own number
    #[arg(long)]
    rounds: Option<u32>,
    /// Choose other instants for the restarts and the crashes
    #[arg(long)]
    seed: Option<u64>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.rounds != Some(0), "--rounds must be at least 1");
    Stages::time(|stages| {
        let tests = EngineTests::prepare(stages, &[options.engine])?;
        let is_chosen = |soak: &&Soak| options.names.is_empty() || options.names.iter().any(|name| name == soak.name);
        SOAKS.iter().filter(is_chosen).try_for_each(|soak| {
            let rounds = options.rounds.unwrap_or(soak.rounds);
            let mut variables = vec![format!("BERTH_TEST_{}={rounds}", soak.variable), "RUST_TEST_NOCAPTURE=1".into()];
            variables.extend(options.seed.map(|seed| format!("BERTH_TEST_SEED={seed}")));
            let names = tests.list(&[soak.test], &[])?;
            stages.run(&format!("{}, {rounds} rounds", soak.name), || tests.run(options.engine, &names, &variables))
        })
    })
}
