//! Random deploys, rollbacks, scales, sleeps, requests, jobs and kills. The wish is met in the end, no GPU is in two containers at once,
//! and a removal leaves nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Address, gpu_node, jobs_in, on_gpu, web_with};
use crate::daemon::Daemon;
use crate::support::{Dice, Node, Process, engine, eventually, job, rounds, shell};

const STEPS: usize = 8;
const THREADS: usize = 2;
/// The first never sleeps, and leaves one of the two GPUs to the others.
const SERVICES: [(&str, &str); 3] = [("steady", "0"), ("napping", "300ms"), ("drowsy", "1h")];

/// What has been asked of a service, and acknowledged.
struct Asked {
    address: Address,
    /// The versions that may serve in the end. A deployment that was superseded may have got healthy first.
    versions: BTreeSet<String>,
    replicas: usize,
    was_rolled_back: bool,
}

struct Round<'a> {
    node: &'a Node,
    daemon: Option<Daemon<'a>>,
    dice: Dice,
    asked: BTreeMap<&'static str, Asked>,
    /// The ordinary jobs that were queued.
    batch: Vec<String>,
}

impl Round<'_> {
    fn call(&self, method: &str, path: &str, body: Option<&Value>) -> crate::support::Ran {
        let daemon = self.daemon.as_ref().unwrap();
        daemon.call(method, path, &daemon.operator(), body)
    }

    /// Deploys through the API, which does not wait, so that the next step meets the rollout.
    fn deploy(&mut self, (name, idle): (&'static str, &str), version: String, is_broken: bool) {
        let job = if is_broken { web_with(&version, "exit 1", json!({"gpu": 1})) } else { on_gpu(&version) };
        let address =
            Address::of(&self.call("POST", &format!("/services/{name}?idle={idle}"), Some(&job)).exits(202).json());
        let asked = self.asked.entry(name).or_insert(Asked {
            address,
            versions: BTreeSet::new(),
            replicas: 1,
            was_rolled_back: false,
        });
        asked.was_rolled_back = false;
        if !is_broken {
            asked.versions.insert(version);
        }
        // A deployment scales a stopped service up only if it succeeds.
        if asked.replicas == 0 {
            self.scale(name, 1);
        }
    }

    fn scale(&mut self, name: &str, replicas: usize) {
        match self.call("POST", &format!("/services/{name}/scale?replicas={replicas}"), None) {
            scaled if scaled.code == 200 => self.asked.get_mut(name).unwrap().replicas = replicas,
            refused => drop(refused.exits(409).prints("has been healthy")),
        }
    }

    fn step(&mut self, number: usize) {
        let service = SERVICES[self.dice.below(SERVICES.len())];
        let name = service.0;
        let choice = if self.asked.contains_key(name) { self.dice.below(12) } else { 0 };
        match choice {
            0 | 1 => self.deploy(service, format!("v{number}"), false),
            2 => self.deploy(service, format!("v{number}"), true),
            3 => {
                let replicas = self.dice.below(if name == "steady" { 2 } else { 3 });
                self.scale(name, replicas);
            }
            4 | 5 => self.request(name),
            6 => {
                let job = self.node.show(name)["lastJob"].as_str().unwrap_or("none").to_owned();
                engine::remains_of(&job).first().map(|container| engine::try_docker(&["kill", container]));
            }
            7 => {
                let status = self.call("POST", &format!("/services/{name}/rollback"), None).code;
                assert!([202, 409].contains(&status), "{status}");
                self.asked.get_mut(name).unwrap().was_rolled_back = true;
            }
            8 => self.batch.push(self.node.submit(&job([shell("main", "true", json!({"args": {"gpu": 1}}))]), &[])),
            _ => {
                self.daemon.take().unwrap().end(Signal::KILL);
                self.daemon = Some(Daemon::start(self.node));
            }
        }
        std::thread::sleep(self.dice.part_of(Duration::from_millis(600)));
    }

    /// A request is answered by a version that was deployed, or is told that there is none to answer.
    fn request(&self, name: &str) {
        let asked = &self.asked[name];
        match asked.address.send("/").reply() {
            (200, version) => assert!(asked.versions.contains(&version), "{name} said {version}"),
            (status, text) => {
                let has_cause = asked.replicas == 0 || text.contains("fails to start");
                assert!(status == 503 && has_cause, "{name}: {status} {text}");
            }
        }
    }

    fn check_wish(&self, name: &str, asked: &Asked) {
        let shown = self.node.show_once(name, "the rollout's end", |it| it["nextRevision"].is_null());
        let newest = shown["revisions"].as_array().unwrap().last().unwrap();
        // Only a replica's own end keeps the newest revision from serving: its `exit 1`, or a kill.
        let has_cause = newest["failure"].as_str().is_some_and(|cause| cause.contains("exit code"));
        assert!(shown["revision"] == newest["number"] || has_cause || asked.was_rolled_back, "{shown:#}");
        if shown["revision"].is_null() || asked.replicas == 0 {
            self.node.show_once(name, "no replica", |it| it["replicas"] == json!([]));
            return assert_eq!(asked.address.status(), 503);
        }
        assert_eq!(shown["wantedReplicas"], asked.replicas);
        let answer = eventually("an answer from the revision that serves", || {
            let (_, answer) = Some(asked.address.send("/cgi-bin/who").reply()).filter(|(status, _)| *status == 200)?;
            let replicas = self.node.show(name)["replicas"].as_array()?.clone();
            replicas.iter().all(|replica| replica["revision"] == shown["revision"]).then_some(answer)
        });
        assert!(asked.versions.contains(answer.split(' ').next().unwrap()), "{answer}");
        match name {
            "steady" => drop(self.node.show_once(name, "one replica", |it| jobs_in(it, "ready").len() == 1)),
            "napping" => self.node.until_asleep(name),
            _ => {}
        }
    }

    /// Goes through the engine's own record of starts and deaths.
    fn check_gpus(&self, events: &str) {
        let jobs =
            BTreeSet::from_iter(self.asked.keys().flat_map(|name| self.node.jobs_of(name)).chain(self.batch.clone()));
        let mut unseen = BTreeSet::from_iter(
            jobs.iter().filter(|job| !self.node.berth(&["logs", job]).stdout.is_empty()).map(String::as_str),
        );
        let mut holders = BTreeMap::new();
        for (action, job) in
            events.lines().filter_map(|line| line.split_once(' ')).filter(|(_, job)| jobs.contains(*job))
        {
            if action == "die" {
                holders.retain(|_, holder| *holder != job);
                continue;
            }
            let gpu = self.call("GET", &format!("/jobs/{job}"), None).json()["opStates"][0]["gpus"][0].clone();
            let before = holders.insert(gpu.as_str().unwrap_or_else(|| panic!("{job} ran on no GPU")).to_owned(), job);
            assert!(before.is_none_or(|before| before == job), "{job} started on {gpu}, which {before:?} had");
            unseen.remove(job);
        }
        assert!(unseen.is_empty(), "these printed, and the engine told of no start: {unseen:?}");
    }
}

fn run_round(seed: u64, events: &std::path::Path) {
    let node = gpu_node(2);
    let mut round = Round {
        node: &node,
        daemon: Some(Daemon::start(&node)),
        dice: Dice(seed),
        asked: BTreeMap::new(),
        batch: Vec::new(),
    };
    (0..STEPS).for_each(|number| round.step(number));
    round.asked.iter().for_each(|(name, asked)| round.check_wish(name, asked));
    round.batch.iter().for_each(|job| assert_eq!(node.ended(job)["outcome"], "succeeded"));
    // A removal outlasts a crash too.
    let names = Vec::from_iter(round.asked.keys().copied());
    round.call("DELETE", &format!("/services/{}", names[0]), None).exits(202);
    round.daemon.take().unwrap().end(Signal::KILL);
    round.daemon = Some(Daemon::start(&node));
    node.remove(&names[1..]);
    eventually("the removal", || (node.service(&["list", "--json"]).json() == json!([])).then_some(()));
    for job in node.jobs_of(names[0]) {
        assert_eq!(engine::remains_of(&job), [""; 0]);
    }
    assert!(
        node.berth(&["gpus", "--json"]).json()["gpus"].as_array().unwrap().iter().all(|gpu| gpu["heldBy"] == json!([]))
    );
    round.check_gpus(&fs::read_to_string(events).unwrap());
}

#[test]
#[ignore = "needs an engine"]
fn whatever_happens_the_wish_is_met_and_no_gpu_is_leased_twice() {
    let events = tempfile::NamedTempFile::new().unwrap();
    let mut docker = Command::new("docker");
    docker.args(["--host", &format!("unix://{}", engine::socket()), "events", "--since", "1s"]);
    docker.args([
        "--filter=event=start",
        "--filter=event=die",
        "--format={{.Action}} {{index .Actor.Attributes \"berth.job\"}}",
    ]);
    let _watching = Process::spawn(docker.stdout(File::create(&events).unwrap()));
    let first = Dice::seeded().0 * 1000;
    let count = rounds("BERTH_TEST_SERVICE_SEEDS", 20);
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                for number in
                    std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|it| *it < count)
                {
                    let seed = first + number as u64;
                    let round = std::thread::Builder::new().name(format!("seed {seed}"));
                    round
                        .spawn_scoped(scope, {
                            let path = events.path();
                            move || run_round(seed, path)
                        })
                        .unwrap()
                        .join()
                        .unwrap();
                }
            });
        }
    });
}
