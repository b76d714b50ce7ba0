//! Random commands against clouds that fail at random, with processes killed at random.

use std::time::Duration;

use serde_json::json;

use super::{Account, VENDORS};
use crate::support::Dice;

const COMMANDS: usize = 10;
const NAMES: [&str; 3] = ["a", "b", "c"];

fn command(dice: &mut Dice, turn: usize) -> String {
    let name = NAMES[if turn < 3 { turn } else { dice.below(3) }];
    let vendor = VENDORS[dice.below(3)];
    match if turn < 3 { 0 } else { dice.below(12) } {
        0..2 => format!("provision {vendor} --name {name} --yes"),
        2..5 => format!("stop {name}"),
        5..8 => format!("resume {name}"),
        8 => format!("terminate {name}"),
        9 => "stop-all".into(),
        10 => "reconcile".into(),
        _ => "reap".into(),
    }
}

fn play(seed: u64) {
    let account = Account::new();
    let mut dice = Dice(seed);
    let times = json!({"poll-interval": "2ms", "patience": "150ms", "unknown-outcome-wait": "100ms", "resume-timeout": "200ms"});
    account.configure_plugins(times, "limits.call-timeout = \"300ms\"");
    for vendor in VENDORS {
        account.profile(vendor, &format!("--cloud {vendor} --port 8000"));
        account.control("POST", "/plant", json!({"vendor": vendor, "name": "theirs", "stranger": true}));
    }
    account.set(json!({"page_size": 2}));
    account.control("POST", "/chaos", json!({"seed": seed}));
    let mut running = Vec::new();
    for turn in 0..COMMANDS {
        let process = account.start(&command(&mut dice, turn));
        match dice.below(4) {
            // Dropping it is `kill -9`.
            0 => std::thread::sleep(Duration::from_millis(30 + dice.below(150) as u64)),
            1 => running.push(process),
            _ => assert_ne!(process.finish().code, 101, "seed {seed} panicked"),
        }
    }
    drop(running);
    account.heal();
    account.configure(json!({"poll-interval": "2ms", "unknown-outcome-wait": "100ms"}));
    // A machine that is listed late misses the first listings.
    let ours = || Vec::from_iter(account.ledger().into_iter().filter(|entry| entry["name"] != "theirs"));
    let is_known = || {
        let rows = account.rows();
        ours().iter().all(|entry| {
            let states: &[_] = if entry["gpu_billed"] == true { &["terminated", "stopped"] } else { &["terminated"] };
            rows.iter().any(|row| row["mark"] == entry["name"] && states.iter().all(|state| row["state"] != *state))
        })
    };
    let comes_true = |claim: &dyn Fn() -> bool| {
        (0..6).any(|pass| {
            if pass > 0 {
                account.worker("reap");
            }
            claim()
        })
    };
    assert!(comes_true(&is_known), "seed {seed}: {:#}\n{:#}", json!(ours()), json!(account.rows()));
    let ended = account.worker("terminate --all");
    assert_eq!(ended.code, 0, "seed {seed}: {}", ended.stderr);
    assert!(comes_true(&|| ours().is_empty()), "seed {seed}: {:#}", json!(ours()));
    assert_eq!((account.ledger().len(), account.all("/violations")), (VENDORS.len(), vec![]), "seed {seed}");
}

/// `BERTH_TEST_CHAOS_SEEDS=1000` runs more, and `=700..701` one.
#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn nothing_on_the_ledger_is_unknown_and_all_of_it_can_be_ended() {
    const LANES: usize = 4;
    let seeds = std::env::var("BERTH_TEST_CHAOS_SEEDS").unwrap_or("8".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    std::thread::scope(|scope| {
        for lane in 0..LANES {
            let seeds = seeds.clone();
            scope.spawn(move || seeds.skip(lane).step_by(LANES).for_each(play));
        }
    });
}
