//! The reaper that `provision` leaves running.

use std::fs;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;

use super::{Account, SECRETS, create_route};
use crate::support::{Process, Ran, assert_has, eventually};

impl Account {
    /// The background reapers of this test's own folder.
    fn reapers(&self) -> Vec<Pid> {
        let wanted = format!("\0{}\0--json\0worker\0background-reaper\0", self.node.home().display());
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let own =
            processes.filter(|it| fs::read_to_string(it.path().join("cmdline")).is_ok_and(|it| it.contains(&wanted)));
        own.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// Asks only the doubles, since any `berth worker` command would start a reaper itself.
    #[track_caller]
    fn is_reaped_unaided(&self) {
        eventually("the machines to go", || self.ledger().is_empty().then_some(()));
        eventually("the reapers to exit", || self.reapers().is_empty().then_some(()));
        self.is_clean();
    }
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn limits_hold_with_no_daemon_and_with_each_clouds_secret_in_one_command_alone() {
    let account = Account::new();
    account.configure(json!({"reap-interval": "200ms"}));
    account.rent("unlimited", "--cloud vast");
    assert_eq!(account.reapers(), []);
    account.worker("terminate unlimited").exits(0);
    for (name, cloud, secret) in [("a", "runpod", SECRETS[0]), ("b", "runpod", SECRETS[0]), ("c", "vast", SECRETS[1])] {
        account.profile(name, &format!("--cloud {cloud} --idle 30m --lifetime 90m"));
        Ran::of(account.node.command(&["worker", "provision", name, "--name", name, "--yes"]).envs([secret])).exits(0);
    }
    assert_eq!((account.reapers().len(), account.billed_gpus()), (2, 3));
    account.pass_an_hour();
    let log = || fs::read_to_string(account.node.home().join("reaper.log")).unwrap();
    eventually("three stops", || (log().matches("stopped: it was idle for 30m").count() == 3).then_some(()));
    assert_eq!((account.billed_gpus(), account.ledger().len()), (0, 3));
    account.pass_an_hour();
    account.is_reaped_unaided();
    assert_has(&log(), "terminated: it reached its lifetime of 1h 30m");
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn the_reaper_outlives_a_command_whose_whole_group_is_killed_as_it_rents() {
    let account = Account::new();
    account.configure(json!({"reap-interval": "200ms"}));
    account.profile("w", "--cloud runpod --lifetime 1s");
    account.fault("runpod", create_route("runpod"), json!({"fault": "hold-after"}));
    let mut renting = Process::spawn(account.command("worker provision w --yes").process_group(0));
    account.wait_for_a_machine();
    kill_process_group(Pid::from_child(renting.child()), Signal::KILL).unwrap();
    account.is_reaped_unaided();
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_reaper_that_died_is_started_again_by_the_next_command() {
    let account = Account::new();
    account.rent("w", "--cloud vast --lifetime 30m");
    let [reaper] = account.reapers()[..] else { panic!("not one reaper") };
    kill_process(reaper, Signal::KILL).unwrap();
    account.pass_an_hour();
    let without_secrets = eventually("the warning", || {
        Some(account.node.berth(&["worker", "list"]).exits(0)).filter(|ran| !ran.stderr.is_empty())
    });
    without_secrets.says("cannot start a reaper for the limits of w: secrets are missing: VAST_API_KEY");
    assert_eq!(account.billed_gpus(), 1);
    account.worker("list").exits(0);
    account.is_reaped_unaided();
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn nothing_with_a_limit_is_rented_if_no_reaper_can_start() {
    let account = Account::new();
    account.profile("w", "--cloud runpod --lifetime 1h");
    fs::create_dir(account.node.home().join("reaper.log")).unwrap();
    account.provision("w").exits(1).says("cannot start a reaper").says("reaper.log");
    assert_eq!((account.creates("runpod").len(), account.rows().len()), (0, 0));
}
