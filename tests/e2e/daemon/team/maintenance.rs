//! A drain's deadline, and taking a drain back.

use crate::daemon::{Daemon, HOLD, node};
use crate::support::{Process, assert_has, eventually, script};

#[test]
#[ignore = "needs an engine"]
fn a_drain_can_be_cancelled_and_its_deadline_stops_what_still_runs() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let ada = daemon.add_user("ada", &["--admin"]);
    let bob = daemon.add_user("bob", &[]);
    let first = node.hold();
    bob.berth(&["drain"]).exits(2).says("only for the node's operator and admins");
    let mut draining = Process::spawn(&mut node.command(&["drain", "--deadline", "1h"]));
    assert_has(&draining.wait_to_hear("starts no more jobs"), "1 job, for 1h at most");
    let second = bob.try_submit(&script(HOLD), &[]).exits(0).says("the daemon is draining").stdout.trim().to_owned();
    assert_eq!(node.state(&second)["phase"], "queued");
    bob.berth(&["jobs"]).lists(&second, "waits for the end of a drain");
    ada.berth(&["drain", "--cancel"]).exits(0).prints("starts jobs again");
    draining.finish().exits(1).says("cancelled");
    ada.berth(&["drain", "--cancel"]).exits(0).prints("was not draining");
    node.printed(&second, "holding");
    assert_eq!(node.release(&first)["outcome"], "succeeded");

    // The first job counts until its container is gone.
    eventually("the first job's clean-up", || {
        ada.berth(&["drain", "--no-wait"]).exits(0).stdout.contains("waits for 1 job").then_some(())
    });
    let third = bob.submit(&script("true"), &[]);
    let waiting = Process::spawn(&mut bob.command(&["wait", &second]));
    node.berth(&["drain", "--deadline", "3"]).exits(0).prints("has exited");
    waiting.finish().exits(130).prints("stopped");
    node.berth(&["jobs"]).lists(&third, "waits for a daemon");
    daemon.detach().finish().exits(0);
    let stopped = node.state(&second);
    assert_eq!(stopped["outcome"], "stopped");
    assert_has(&stopped["errors"].to_string(), "deadline");
    assert_eq!(node.state(&third)["phase"], "queued");

    let mut waiting = Process::spawn(&mut node.command(&["wait", &third]));
    waiting.wait_to_hear("no daemon runs");
    node.berth(&["user", "remove", "bob"]).exits(0).says("that shows once `berth serve` starts");
    let _next = Daemon::start(&node);
    waiting.finish().exits(130);
    node.berth(&["rerun", &third]).exits(2).says("its user has been removed");
    node.berth(&["rerun", &first, "--secret", "KEY"]).exits(2).says("only for a fleet");
}
