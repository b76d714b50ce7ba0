//! The real engine is stopped or killed under a daemon's jobs, and started again.
//!
//! Each op tells a listener of the test's that it runs. That needs no engine, so it counts runs that the engine forgot.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon::{Daemon, HOLD, SETTINGS};
use crate::support::engine::{self, outside, restart};
use crate::support::{Dice, Node, assert_has, error_of, eventually, job, rounds, script, shell};

const LINES: usize = 40;
const GAP_MARK: &str = "[berth: Docker restarted";
const LOST: &str = "the engine lost the container's exit code";

struct Witness {
    port: u16,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Witness {
    fn start() -> Self {
        let listener = TcpListener::bind("0.0.0.0:0").unwrap();
        let witness = Self { port: listener.local_addr().unwrap().port(), heard: Arc::default() };
        let heard = witness.heard.clone();
        std::thread::spawn(move || {
            for line in listener.incoming().flatten() {
                line.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
                let mut job = String::new();
                BufReader::new(&line).read_line(&mut job).ok();
                heard.lock().unwrap().push(job.trim().into());
            }
        });
        witness
    }

    fn node(&self) -> Node {
        Node::new().with(format!("{SETTINGS}network.allow = [\"10.187.0.0/16:{}\"]", self.port))
    }

    /// A job that reports its run, and then prints its lines with `pause` microseconds after each.
    fn job(&self, pause: usize, is_gated: bool) -> Value {
        let report = format!("echo $NOSANA_ID | nc $(ip route | awk '/default/ {{ print $3 }}') {}", self.port);
        let script = format!("{report}; for i in $(seq {LINES}); do echo $i; usleep {pause}; done");
        // A shell could drop a variable of this name, so no shell may stand before the command.
        let env = if is_gated { json!({}) } else { json!({"with.dot": ""}) };
        // The script never fails, so this must never run it again.
        let restart_policy = if is_gated { "on-failure" } else { "no" };
        job([shell("main", &script, json!({"args": {"env": env, "restart_policy": restart_policy}}))])
    }

    fn runs_of(&self, job: &str) -> usize {
        self.heard.lock().unwrap().iter().filter(|heard| *heard == job).count()
    }

    /// Checks all that must hold of a job that met a restart. Gives whether it succeeded, and whether it lacks lines.
    #[track_caller]
    fn judge(&self, state: &Value, is_gated: bool) -> (bool, bool) {
        let is_gated = is_gated && !engine::is_podman();
        let op = &state["opStates"][0];
        let has_succeeded = state["outcome"] == "succeeded";
        let runs = self.runs_of(state["id"].as_str().unwrap());
        assert!(runs == 1 || (runs == 0 && !is_gated && !has_succeeded), "it ran {runs} times: {state:#}");
        if !has_succeeded {
            // Only a gate tells whether a command has run, and keeps one from starting during a shutdown.
            let excuses: &[&str] = if is_gated { &[LOST] } else { &[LOST, "if it had one", "during its shutdown"] };
            assert!(excuses.iter().any(|excuse| error_of(op).contains(excuse)), "{state:#}");
            assert_ne!(op["exitCode"], 255);
        }
        let mut last = 0;
        let mut is_marked = false;
        let mut lacks_lines = false;
        for entry in op["logs"].as_array().unwrap() {
            let text = entry["log"].as_str().unwrap();
            is_marked |= text.starts_with(GAP_MARK);
            // Docker may drop a line's digits, and keep its newline.
            let Ok(number) = text.trim().parse::<usize>() else { continue };
            assert!(number > last, "line {number} is doubled: {state:#}");
            assert!(number == last + 1 || is_marked, "the gap before {number} is not marked: {state:#}");
            lacks_lines |= number > last + 1;
            last = number;
            is_marked = false;
        }
        let lacks_end = runs == 1 && last < LINES;
        // An op that was given up at its start has no record of its container, and says that it may have run.
        let was_given_up = op["diagnostics"]["state"].is_null();
        assert!(!lacks_end || is_marked || was_given_up, "the missing end is not marked: {state:#}");
        (has_succeeded, lacks_lines || lacks_end)
    }
}

/// `BERTH_TEST_ENGINE_RESTARTS` and `BERTH_TEST_SEED` make it longer or different.
#[test]
#[ignore = "needs an engine to itself"]
fn alone_whenever_the_engine_restarts_no_op_runs_twice_and_no_line_comes_twice() {
    let witness = Witness::start();
    let node = witness.node();
    let _daemon = Daemon::start(&node);
    let mut dice = Dice::seeded();
    let gates = [true, true, false];
    let submit = |dice: &mut Dice| gates.map(|is_gated| node.submit(&witness.job(dice.below(3) * 8000, is_gated), &[]));
    // The first round makes the networks, and the second shows how long a round takes.
    let mut span = Duration::ZERO;
    for _ in 0..2 {
        let ids = submit(&mut dice);
        let began = Instant::now();
        ids.iter().for_each(|id| assert_eq!(witness.judge(&node.ended(id), true), (true, false)));
        span = began.elapsed().min(Duration::from_secs(3));
    }
    let mut verdicts = Vec::new();
    // Podman's service has no part in a container that runs, so there is less to find.
    for round in 0..rounds("BERTH_TEST_ENGINE_RESTARTS", if engine::is_podman() { 6 } else { 20 }) {
        let ids = submit(&mut dice);
        std::thread::sleep(dice.part_of(span));
        restart(if round % 3 == 2 { Signal::KILL } else { Signal::TERM }, || ());
        for (id, is_gated) in ids.iter().zip(gates) {
            verdicts.push((is_gated, witness.judge(&node.ended(id), is_gated)));
            eventually("the job's containers to go", || engine::remains_of(id).is_empty().then_some(()));
        }
    }
    for (is_gated, kind) in [(true, "with a gate"), (false, "without a gate")] {
        let of_kind = Vec::from_iter(verdicts.iter().filter(|(its, _)| *its == is_gated).map(|(_, verdict)| verdict));
        let failed = of_kind.iter().filter(|(has_succeeded, _)| !has_succeeded).count();
        let with_gaps = of_kind.iter().filter(|(_, lacks_lines)| *lacks_lines).count();
        println!("{} jobs {kind}: {failed} failed by the engine's fault, {with_gaps} with a marked gap", of_kind.len());
        assert!(!is_gated || failed * 3 <= of_kind.len(), "too few jobs outlast a restart");
    }
}

#[test]
#[ignore = "needs an engine to itself"]
fn alone_an_engine_that_is_killed_as_an_op_begins_does_not_have_it_run_again() {
    let witness = Witness::start();
    let node = witness.node();
    let _daemon = Daemon::start(&node);
    for is_gated in [true, false] {
        let id = node.submit(&witness.job(0, is_gated), &[]);
        let began = Instant::now();
        while witness.runs_of(&id) == 0 {
            assert!(began.elapsed() < Duration::from_secs(90), "the op never ran");
            std::thread::sleep(Duration::from_millis(1));
        }
        restart(Signal::KILL, || ());
        witness.judge(&node.ended(&id), is_gated);
    }
}

#[test]
#[ignore = "needs Docker to itself"]
fn alone_docker_without_live_restore_fails_the_op_that_it_stops_though_that_exits_with_0() {
    let config = outside().join("engine.conf");
    let usual = std::fs::read_to_string(&config).unwrap();
    restart(Signal::TERM, || std::fs::write(&config, usual.replace("true", "false")).unwrap());
    let node = Node::new().with(SETTINGS);
    let _daemon = Daemon::start(&node);
    let id = node.submit(&script(&format!("trap 'exit 0' TERM; {HOLD}")), &[]);
    node.printed(&id, "holding");
    restart(Signal::TERM, || ());
    let state = node.ended(&id);
    restart(Signal::TERM, || std::fs::write(&config, &usual).unwrap());
    assert_eq!(state["outcome"], "failed");
    assert_has(error_of(&state["opStates"][0]), "Docker restarted, and stopped the container");
}
