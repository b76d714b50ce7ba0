//! The order in which jobs start, and what they may take of the machine.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Daemon, HOLD, node};
use crate::gpus::with_gpus;
use crate::support::{Node, assert_has, engine, eventually, job, log_of, script, shell};

fn stating(text: &str, args: Value) -> Value {
    job([shell("main", text, json!({"args": args}))])
}

impl Node {
    /// What the job waits for, once it does.
    #[track_caller]
    fn awaited_by(&self, job: &str) -> String {
        let state = eventually("the job to wait", || Some(self.state(job)).filter(|state| state["phase"] == "waiting"));
        state["waitingFor"].as_str().unwrap().into()
    }

    #[track_caller]
    fn holding(&self, args: Value) -> String {
        let job = self.submit(&stating(HOLD, args), &[]);
        self.printed(&job, "holding");
        job
    }

    fn start_of(&self, job: &str) -> i64 {
        self.ended(job)["startTime"].as_i64().unwrap()
    }
}

fn machine_mebibytes() -> u64 {
    engine::docker(&["info", "--format", "{{.MemTotal}}"]).parse::<u64>().unwrap() >> 20
}

#[test]
#[ignore = "needs an engine"]
fn a_job_that_waits_keeps_its_place_and_uses_no_slot_and_no_time() {
    let node = with_gpus(Node::new(), &[], "[serve]\nslots = 2\nssh = false\n[images]\nallow = [\"local/*\"]");
    let daemon = Daemon::start(&node);
    let holder = node.holding(json!({"gpu": 1}));
    let large = node.submit(&stating("true", json!({"gpu": 2})), &["--timeout", "20"]);
    let hasty = node.submit(&stating("sleep 60", json!({"gpu": 1})), &["--timeout", "1"]);
    let small = [(); 3].map(|()| node.submit(&stating("true", json!({"gpu": 1})), &[]));
    let mut stub = job([]);
    stub["logistics"] = json!({"send": {"type": "api-listen", "args": {}}});
    let undefined = [(); 2].map(|()| node.submit(&stub, &[]));
    assert_eq!(node.awaited_by(&large), format!("GPUs: GPU 0 held by job {holder}"));
    assert_eq!(node.awaited_by(&small[2]), "GPUs, behind an earlier job");
    assert_eq!(node.awaited_by(&undefined[1]), "its definition");
    node.berth(&["jobs"]).lists(&large, "waiting").prints("waits for GPUs");
    let listed = node.berth(&["jobs"]).stdout;
    let row = listed.lines().find(|row| row.starts_with(&large)).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace().skip(4).take(3)), ["waiting", "-", "-"]);
    // The job's id is all that it takes to work out its public URLs.
    let for_owner = daemon.call("GET", &format!("/jobs/{large}"), &daemon.operator(), None).json();
    assert_eq!(for_owner["waitingFor"], "GPUs");

    assert_eq!(node.ended(&node.submit(&script("sleep 2"), &[]))["outcome"], "succeeded");
    // A job counts as running until it has been cleaned up after.
    let status = || daemon.call("GET", "/node/status", &daemon.operator(), None).json();
    let status = eventually("the clean-up", || Some(status()).filter(|status| status["running"] != 2));
    assert_eq!([&status["running"], &status["queued"], &status["waiting"]], [1, 0, 7]);
    assert_eq!(node.state(&hasty)["phase"], "waiting");
    node.release(&holder);
    let first = node.ended(&large);
    assert_eq!(first["outcome"], "succeeded");
    assert!(small.iter().all(|job| node.start_of(job) >= first["opStates"][0]["endTime"].as_i64().unwrap()));
    assert_eq!(node.ended(&hasty)["outcome"], "expired");
    node.berth(&["jobs", &large]).prints("wait for GPUs");
}

#[test]
#[ignore = "needs an engine"]
fn a_higher_priority_starts_first_and_equals_keep_their_order() {
    let node = node("serve.slots = 1");
    let _daemon = Daemon::start(&node);
    let holder = node.hold();
    let [low, usual, later, high] =
        ["-1", "0", "0", "5"].map(|priority| node.submit(&script("true"), &["--priority", priority]));
    node.release(&holder);
    assert!([high, usual, later, low].map(|job| node.start_of(&job)).is_sorted());
}

#[test]
#[ignore = "needs an engine"]
fn jobs_that_share_a_gpu_fit_in_its_memory() {
    let node = with_gpus(
        Node::new(),
        &[],
        "assign = \"shared\"\nallow = [0]\n[serve]\nssh = false\n[images]\nallow = [\"local/*\"]",
    );
    let _daemon = Daemon::start(&node);
    let needing = |gibibytes: u32| json!({"gpu": 1, "required_vram": gibibytes});
    let first = node.holding(needing(22));
    let [second, third] = [22, 4].map(|gibibytes| node.submit(&stating(HOLD, needing(gibibytes)), &[]));
    assert_has(&node.awaited_by(&second), &first);
    node.release(&first);
    node.printed(&second, "holding");
    assert_has(&node.awaited_by(&third), "GPUs");
    node.release(&second);
    node.printed(&third, "holding");
    let beside = node.holding(needing(18));
    assert_eq!([third, beside].map(|job| node.release(&job)["outcome"].clone()), ["succeeded"; 2]);
}

#[test]
#[ignore = "needs an engine"]
fn what_a_job_states_counts_in_admission_and_is_enforced() {
    let node = node("");
    let _daemon = Daemon::start(&node);
    for (args, lack) in [
        (json!({"memory": "900TiB"}), "of memory"),
        (json!({"cpus": 9000}), "9000 CPUs"),
        (json!({"disk": "900TiB"}), "of disk"),
    ] {
        node.try_submit(&stating("true", args), &[]).exits(2).says(lack).says("this node has");
    }
    let over_half = json!({"memory": format!("{}m", machine_mebibytes() * 6 / 10)});
    let first = node.holding(over_half.clone());
    let second = node.submit(&stating("true", over_half), &[]);
    assert_has(&node.awaited_by(&second), "of memory");
    node.release(&first);
    assert_eq!(node.ended(&second)["outcome"], "succeeded");

    let limited = node.holding(json!({"memory": "64m", "cpus": 0.5}));
    let limits = engine::docker(&[
        "inspect",
        "--format",
        "{{.HostConfig.Memory}} {{.HostConfig.CpuQuota}} {{.HostConfig.ShmSize}}",
        &format!("{limited}-0"),
    ]);
    assert_eq!(limits, format!("{0} 50000 {0}", 64 << 20));
    node.release(&limited);
    let writing = stating("dd if=/dev/zero of=/tmp/big bs=1M count=40; sleep 600", json!({"disk": "20m"}));
    assert_has(node.ended(&node.submit(&writing, &[]))["errors"][0].as_str().unwrap(), "state a `disk` of 20 MiB");
}

#[test]
#[ignore = "needs an engine"]
fn jobs_that_state_nothing_leave_the_host_a_reserve_and_die_before_the_daemon() {
    const SURVEY: &str = "cd /sys/fs/cgroup; cat /proc/self/oom_score_adj; df -k /dev/shm | awk 'END { print $2 }'
        cat memory.max pids.max 2>/dev/null || cat memory/memory.limit_in_bytes pids/pids.max";
    let node = node("");
    let _daemon = Daemon::start(&node);
    let op = |index: u32| {
        shell(&format!("op{index}"), SURVEY, json!({"args": {"shm_size": "900g"}, "execution": {"group": "g"}}))
    };
    let state = node.ended(&node.submit(&job((0..12).map(op)), &[]));
    let log = log_of(&state["opStates"][11]);
    let figures = Vec::from_iter(log.lines().map(|line| line.parse::<u64>().unwrap()));
    let [score, shm_kibibytes, memory, pids] = figures[..] else { panic!("{state:#}") };
    let pid_max: u64 = std::fs::read_to_string("/proc/sys/kernel/pid_max").unwrap().trim().parse().unwrap();
    assert_eq!(score, 1000);
    assert!(memory >> 20 <= machine_mebibytes() - 256 && shm_kibibytes << 10 <= memory + 4096, "{log}");
    // There are four slots.
    assert!(4 * 12 * pids <= pid_max * 3 / 4, "{log}");
}

#[test]
#[ignore = "needs an engine"]
fn jobs_that_were_passed_get_a_slot_and_the_configuration_of_their_start() {
    let settings = "[serve]\nslots = 1\nssh = false\n[images]\nallow = [\"local/*\"]";
    let node = with_gpus(Node::new(), &[], settings);
    let holder = node.start(&stating(HOLD, json!({"gpu": 2})), &[]);
    let holders_id = node.job_that_printed("holding");
    let daemon = Daemon::start(&node);
    let passed = [(); 2].map(|()| node.submit(&stating("df -k /dev/shm", json!({"gpu": 1})), &[]));
    node.awaited_by(&passed[1]);
    let passer = node.hold();
    daemon.end(Signal::KILL);
    let mut daemon = Daemon::start(&node);
    let config = std::fs::read_to_string(node.home().join("berth.toml")).unwrap();
    node.configure(format!("containers.shared-memory = \"77MiB\"\n{config}"));
    daemon.process.signal(Signal::HUP);
    daemon.logged("reloaded");
    node.release(&holders_id);
    holder.finish().exits(0);
    for job in passed {
        assert_has(&log_of(&node.ended(&job)["opStates"][0]), "78848");
    }
    assert_eq!(node.release(&passer)["outcome"], "succeeded");
}
