//! `berth worker provision`, when things go wrong.

use rustix::process::Signal;
use serde_json::json;

use super::{Account, VENDORS, create_route};
use crate::support::eventually;

fn each_vendor(test: impl Fn(&Account, &str)) {
    for vendor in VENDORS {
        let account = Account::new();
        account.profile("w", &format!("--cloud {vendor} --port 8000"));
        test(&account, vendor);
        account.ends_clean();
    }
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_lack_of_capacity_leads_to_the_next_offer_on_any_cloud() {
    let account = Account::new();
    account.set(json!({"sold_out": ["1V100.6V@FIN-01", "4200"]}));
    let worker = account.rent("w", "");
    assert_eq!((&worker["provider"], &worker["gpu"]), (&json!("vast"), &json!("RTX 4090")));
    assert_eq!((account.rows().len(), account.ledger().len()), (1, 1));
    account.set(json!({"no_funds": true}));
    account.profile("poor", "");
    account.provision("poor").exits(1).says("no machine could be had").says("add credit");
    account.ends_clean();
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_crash_during_create_leaves_a_row_that_leads_to_the_machine() {
    each_vendor(|account, vendor| {
        account.fault(vendor, create_route(vendor), json!({"fault": "hold-after"}));
        let crashing = account.start("provision w --name w --yes");
        account.wait_for_a_machine();
        drop(crashing);
        account.is("w", "provisioning");
        eventually("it to run", || account.worker("reap").exits(0).stdout.contains("running").then_some(()));
        assert_eq!(account.creates(vendor).len(), 1);
    });
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_machine_whose_row_cannot_be_written_is_destroyed_or_stopped_again() {
    let failing = |when: &str| {
        format!("CREATE TRIGGER full BEFORE UPDATE ON workers WHEN {when} BEGIN SELECT raise(FAIL, 'disk full'); END")
    };
    each_vendor(|account, _| {
        account.sql(&failing("1"));
        account.provision("w").exits(1).says("disk full, so w was terminated");
        account.is_clean();
        account.sql("DROP TRIGGER full");
        account.worker("terminate w").exits(0);
        account.provision("w").exits(0);
        account.worker("stop w").exits(0);
        account.sql(&failing("old.state = '\"resuming\"'"));
        account.worker("resume w").exits(1).says("disk full, so w was stopped");
        assert_eq!(account.billed_gpus(), 0);
        account.sql("DROP TRIGGER full");
    });
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_machine_that_cannot_be_deleted_yet_is_not_forgotten() {
    let account = Account::new();
    account.profile("w", "--cloud verda");
    account.set(json!({"boot_looks": 60}));
    account.configure(json!({"boot-timeout": "50ms", "patience": "100ms"}));
    account.provision("w").exits(1).says("w is still terminating").says("may still be billed");
    account.configure(json!({}));
    account.worker("reap").exits(0).prints("terminated: it was not up within 50ms");
    account.is_clean();
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_create_that_errs_yet_succeeds_is_found_and_never_repeated() {
    let faults = [
        json!({"fault": "status-after", "status": 500}),
        json!({"fault": "drop-after"}),
        json!({"fault": "late", "looks": 3}),
    ];
    each_vendor(|account, vendor| {
        account.configure(json!({"unknown-outcome-wait": "20s"}));
        for (count, fault) in faults.iter().enumerate() {
            account.fault(vendor, create_route(vendor), fault.clone());
            account.worker("provision w --yes").exits(0);
            assert_eq!((account.creates(vendor).len(), account.billed_gpus()), (count + 1, count + 1), "{fault}");
        }
    });
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_machine_that_appears_after_all_hope_is_still_removed() {
    let account = Account::new();
    account.profile("w", "--cloud runpod");
    account.configure(json!({"unknown-outcome-wait": "1ms"}));
    account.fault("runpod", create_route("runpod"), json!({"fault": "late", "looks": 6}));
    account.provision("w").exits(1).says("no machine appeared");
    assert_eq!(account.billed_gpus(), 1);
    eventually("its removal", || account.worker("reap").stdout.contains("it was listed as terminated").then_some(()));
    account.is_clean();
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_rate_limit_is_waited_out() {
    each_vendor(|account, vendor| {
        let limit = json!({"fault": "status", "status": 429, "times": 2, "headers": {"retry-after": "0"}});
        account.fault(vendor, create_route(vendor), limit.clone());
        account.fault(vendor, ("GET", "/(pods|instances)/[^?]"), limit);
        account.provision("w").exits(0);
        assert_eq!((account.creates(vendor).len(), account.billed_gpus()), (3, 1));
    });
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_machine_removed_in_the_console_ends_the_wait() {
    let account = Account::new();
    account.profile("w", "--cloud runpod --gpu-model h100");
    account.set(json!({"boot_looks": 100_000}));
    let mut waiting = account.start("provision w --name w --yes");
    waiting.wait_to_hear("the machine is starting");
    account.console("w", "destroy", None);
    waiting.finish().exits(1).says("the machine is gone");
    account.worker("status w").exits(0).prints("terminated");
    account.is_clean();
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn an_interrupt_during_create_leaves_nothing() {
    each_vendor(|account, vendor| {
        for is_patient in [true, false] {
            account.fault(vendor, create_route(vendor), json!({"fault": "hold-after"}));
            let mut renting = account.start("provision w --name w --yes");
            account.wait_for_a_machine();
            renting.signal(Signal::INT);
            renting.wait_to_hear("undoing it");
            eventually("the doom", || (account.row("w")["state"] == "terminating").then_some(()));
            if is_patient {
                account.heal()
            } else {
                renting.signal(Signal::INT)
            }
            renting.finish().exits(130);
            if !is_patient {
                account.worker("reap").exits(0);
            }
            account.is_clean();
        }
    });
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_failed_start_is_told_from_a_slow_one() {
    each_vendor(|account, _| {
        account.set(json!({"boot_fails": 2}));
        account.provision("w").exits(1).says("the machine is failed").says("check the image");
        account.is_clean();
        account.set(json!({"boot_looks": 30}));
        account.provision("w").exits(0).says("the machine is starting");
    });
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_contract_that_comes_with_a_refusal_is_destroyed() {
    let account = Account::new();
    account.fault("vast", create_route("vast"), json!({"fault": "refused-contract"}));
    assert_eq!(account.rent("w", "--cloud vast")["gpu"], "RTX 4090");
    assert_eq!(account.ledger().len(), 1);
    account.ends_clean();
}
