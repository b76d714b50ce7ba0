//! This machine's clock is wrong, and the vendor's is right.

use serde_json::json;

use super::{Account, VENDORS};
use crate::support::engine::sh;
use crate::support::{Ran, eventually};

impl Account {
    /// Runs a command whose time of day is off by `offset`, such as `+1d`.
    fn worker_at(&self, offset: &str, line: &str) -> Ran {
        let mut command = self.command(&format!("worker {line}"));
        command.env("LD_PRELOAD", sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1").trim());
        Ran::of(command.envs([("FAKETIME", offset), ("DONT_FAKE_MONOTONIC", "1")]))
    }
}

#[test]
#[ignore = "needs libfaketime, and Python for the cloud doubles"]
fn a_clock_set_ahead_ends_no_worker_and_its_limits_still_come() {
    let account = Account::new();
    for vendor in VENDORS {
        account.rent(vendor, &format!("--cloud {vendor} --idle 30m --lifetime 50m"));
    }
    account.worker_at("+1d", "reap").exits(0).prints("no worker is past a limit").says("set forward by about 1day");
    assert_eq!(account.billed_gpus(), 3);
    account.pass_an_hour();
    let pass = account.worker_at("+1d", "reap").exits(0).stdout;
    assert_eq!(pass.matches("it reached its lifetime of 50m").count(), 3, "{pass}");
    account.is_clean();
}

#[test]
#[ignore = "needs libfaketime, and Python for the cloud doubles"]
fn a_clock_that_is_put_right_ends_no_worker_and_one_set_back_spares_none() {
    let account = Account::new();
    account.profile("w", "--cloud runpod --lifetime 50m");
    account.worker_at("-1d", "provision w --name w --yes").exits(0);
    account.worker("reap").exits(0).prints("no worker is past a limit");
    assert_eq!(account.billed_gpus(), 1);
    account.pass_an_hour();
    account.worker_at("-2d", "reap").prints("set back by about 2days").prints("it reached its lifetime of 50m");
    account.is_clean();
}

#[test]
#[ignore = "needs libfaketime, and Python for the cloud doubles"]
fn a_clock_set_ahead_ends_no_machine_that_is_still_booting() {
    let account = Account::new();
    account.set(json!({"boot_looks": 1_000_000}));
    account.profile("w", "--cloud runpod --lifetime 50m");
    let mut renting = account.start("provision w --name w --yes");
    renting.wait_to_hear("provisioning: the machine is");
    // First while the command holds the row, and then once it has died.
    account.worker_at("+1d", "reap").exits(0);
    account.is("w", "provisioning");
    drop(renting);
    account.sql("UPDATE workers SET facts = json_remove(facts, '$.profile.lifetimeSeconds')");
    account.worker_at("+1d", "reap").exits(0).says("set forward");
    account.is("w", "provisioning");
    account.set(json!({"boot_looks": 1}));
    eventually("the boot", || account.worker("status w").stdout.contains("running").then_some(()));
    account.ends_clean();
}

#[test]
#[ignore = "needs libfaketime, and Python for the cloud doubles"]
fn a_cloud_that_cannot_be_asked_the_time_dooms_nothing_and_one_with_no_date_goes_by_this_clock() {
    let account = Account::new();
    account.rent("w", "--cloud vast --lifetime 50m");
    account.configure(json!({"patience": "100ms"}));
    account.fault("vast", ("GET", "."), json!({"fault": "drop", "times": -1}));
    account.worker_at("+1d", "reap").exits(1);
    account.is("w", "running");
    account.heal();
    account.configure(json!({}));
    account.set(json!({"sends_date": false}));
    account.worker_at("+1d", "reap").exits(0).prints("it reached its lifetime of 50m");
    account.is_clean();
}
