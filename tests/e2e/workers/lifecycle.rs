//! Stop, resume and terminate.

use serde_json::json;

use super::{Account, VENDORS};
use crate::support::Ran;

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_worker_is_paused_resumed_and_destroyed_on_each_cloud() {
    let account = Account::new();
    for vendor in VENDORS {
        let rented = account.rent(vendor, &format!("--cloud {vendor} --port 8000"));
        let stopped = account.worker(&format!("stop {vendor} --json")).exits(0).json();
        let rate = rented["hourlyRate"].as_f64().unwrap();
        let disk_rate = stopped["hourlyRate"].as_f64().unwrap();
        assert!(0.0 < disk_rate && disk_rate < rate / 3.0 && stopped["cost"].as_f64() > rented["cost"].as_f64());
        assert!(account.billed_gpus() == 0 && !account.ledger().is_empty());
        let resumed = account.worker(&format!("resume {vendor} --json")).exits(0).json();
        assert_eq!((resumed["machine"] != rented["machine"], resumed["url"].is_string()), (vendor == "verda", true));
        assert_eq!(account.billed_gpus(), 1);
        account.worker(&format!("terminate {vendor}")).exits(0).prints("is terminated");
        account.is_clean();
    }
    account.worker("list").exits(0).prints("no workers");
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn cost_follows_the_rate_of_each_state() {
    let account = Account::new();
    account.rent("w", "--cloud runpod");
    let pass_ten_hours =
        || account.sql("UPDATE workers SET facts = json_set(facts, '$.changedAt', facts->>'changedAt' - 36000000)");
    pass_ten_hours();
    account.worker("stop w").exits(0);
    pass_ten_hours();
    account.worker("terminate w").exits(0);
    pass_ten_hours();
    account.worker("list --all").prints("in all $0.00 an hour, and about $4.2");
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn states_are_checked_and_two_resumes_make_one_machine() {
    let account = Account::new();
    for name in ["a", "b"] {
        account.rent(name, "--cloud verda");
        account.worker(&format!("attach {name}")).exits(0);
    }
    assert_eq!(account.rows().iter().map(|it| it["attached"] == true).collect::<Vec<_>>(), [false, true]);
    account.provision("a").exits(2).says("a worker is called a already");
    account.worker("terminate b").exits(0);
    account.worker("token").exits(2).says("no worker is attached");
    for deed in ["attach", "stop", "resume", "touch", "token"] {
        account.worker(&format!("{deed} b")).exits(2).says("it is terminated");
    }
    account.worker("stop a").exits(0);
    for racing in [account.start("resume a"), account.start("resume a")] {
        racing.finish().exits(0);
    }
    assert_eq!((account.creates("verda").len(), account.billed_gpus()), (3, 1));
    account.ends_clean();
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_resume_that_does_not_come_up_is_undone() {
    for (vendor, trouble, reason) in [
        ("vast", json!({"gpu_taken": true}), "it was not up within"),
        ("vast", json!({"gpu_taken": true, "vast_stopped": "exited"}), "it was not up within"),
        ("runpod", json!({"zero_gpu_resume": true}), "started with no GPU"),
        ("runpod", json!({"gpu_taken": true}), "400"),
        ("verda", json!({"gpu_taken": true}), "503"),
    ] {
        let account = Account::new();
        account.rent("w", &format!("--cloud {vendor}"));
        account.set(trouble);
        account.worker("stop w").exits(0);
        account.configure(json!({"resume-timeout": "1s"}));
        account.worker("resume w").exits(1).says("w is stopped").says(reason).says("its disk is kept");
        account.set(json!({"gpu_taken": false, "zero_gpu_resume": false}));
        for _ in 0..4 {
            account.worker("reconcile").exits(0).prints("kept disk");
        }
        assert_eq!(account.billed_gpus(), 0);
        account.configure(json!({}));
        account.worker("resume w").exits(0);
        account.ends_clean();
    }
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn nothing_outlasts_a_verda_worker() {
    let account = Account::new();
    account.node.write("key.pub", "\u{FEFF}ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFake me\r\n");
    account.profile("w", "--cloud verda --ssh-key key.pub");
    for reading in ["discontinued", "404", "invalid-id"] {
        account.set(json!({"verda_gone": reading}));
        account.provision("w").exits(0);
        account.worker("stop w").exits(0);
        assert_eq!(account.worker("status w --json").exits(0).json()["state"], "stopped");
        let mut kinds = Vec::from_iter(account.ledger().iter().map(|it| it["kind"].as_str().unwrap().to_owned()));
        kinds.sort();
        assert_eq!(kinds, ["disk", "key", "script"]);
        account.ends_clean();
    }
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_machine_that_is_gone_already_is_terminated() {
    let account = Account::new();
    for vendor in VENDORS {
        account.rent(vendor, &format!("--cloud {vendor}"));
        account.console(vendor, "destroy", None);
    }
    account.ends_clean();
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn a_terminate_is_retried_across_restarts_until_a_read_shows_it_gone() {
    let account = Account::new();
    for (vendor, method, fault) in
        [("runpod", "DELETE", "drop"), ("vast", "DELETE", "html"), ("verda", "PUT", "partial")]
    {
        account.configure(json!({}));
        account.rent(vendor, &format!("--cloud {vendor}"));
        account.configure(json!({"patience": "200ms"}));
        account.fault(vendor, (method, "."), json!({"fault": fault, "times": -1}));
        account.worker(&format!("terminate {vendor}")).exits(1).says("may still be billed");
        account.is(vendor, "terminating");
    }
    assert_eq!(account.billed_gpus(), 3);
    account.heal();
    account.configure(json!({}));
    account.worker("reap").exits(0);
    account.is_clean();
}

#[test]
#[ignore = "needs Python, for the cloud doubles"]
fn another_accounts_word_that_a_machine_is_gone_does_not_count() {
    let account = Account::new();
    let other = Account::new();
    account.rent("w", "--cloud runpod");
    std::fs::copy(other.node.home().join("berth.toml"), account.node.home().join("berth.toml")).unwrap();
    account.worker("terminate w").exits(1).says("its secrets or settings have changed").says("--forget");
    account.is("w", "terminating");
    Ran::of(&mut account.node.command(&["worker", "terminate", "w", "--forget"])).exits(0);
    account.configure(json!({}));
    account.worker("reap").prints("it was listed as terminated");
    account.is_clean();
}
