//! A job is the same through every door.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::coordinator::{Coordinator, DONE, command};
use super::nats_server::Nats;
use super::{Working, holder, release};
use crate::daemon::{HOLD, SETTINGS};
use crate::market::Host;
use crate::market::rig::Rig;
use crate::plugins::admission::Policy;
use crate::support::{Node, Process, assert_has, engine, eventually, log_of, script};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Door {
    Run,
    Queue,
    Fleet,
    FlashMl,
    Market,
}

/// Each door, with the command whose process runs its jobs.
const DOORS: [(Door, &str); 8] = [
    (Door::Run, "run"),
    (Door::Queue, "serve"),
    (Door::Fleet, "serve"),
    (Door::FlashMl, "serve"),
    (Door::Fleet, "work"),
    (Door::FlashMl, "work"),
    (Door::Market, "serve"),
    (Door::Market, "work"),
];

struct Bench<'a> {
    door: Door,
    command: &'a str,
    node: &'a Node,
    /// The market, if that is the door.
    host: Option<&'a Host<'a>>,
    nats: &'a Nats,
    coordinator: &'a Coordinator,
    /// The process that has the latest job.
    process: Option<Working>,
}

impl Bench<'_> {
    fn start(&mut self) {
        self.process = match self.command {
            "serve" => Some(Working::start(self.node, &["serve", "--listen", "0"])),
            "work" => Some(Working::start(self.node, &["work"])),
            _ => None,
        };
    }

    /// Gives the id of the job, once it holds.
    fn submit(&mut self) -> String {
        let node = self.node;
        match self.door {
            Door::Run => {
                self.process = Some(Working::start(node, &["run", node.write("job.json", script(HOLD).to_string())]))
            }
            Door::Queue => {
                self.process.as_ref().unwrap().logged("ready");
                node.submit(&script(HOLD), &[]);
            }
            Door::Fleet => drop(self.nats.submit(&script(HOLD), &[])),
            Door::FlashMl => drop(self.coordinator.submit(&command(&format!("{HOLD}; {DONE}"), json!({})))),
            Door::Market => drop(self.host.unwrap().post(&script(HOLD), 600)),
        }
        holder(node)
    }

    fn check_list_and_follow(&mut self) {
        let id = self.submit();
        self.node.berth(&["jobs"]).exits(0).lists(&id, "running");
        assert_eq!(self.node.state(&id)["phase"], "running");
        let following = Process::spawn(&mut self.node.command(&["logs", "-f", &id]));
        release(self.node, &id);
        assert_eq!(following.finish().exits(0).stdout, "holding\nreleased\n");
        assert_eq!(self.node.ended(&id)["outcome"], "succeeded");
    }

    fn check_stop(&mut self) {
        let id = self.submit();
        self.node.berth(&["stop", &id]).exits(0).prints("has ended: stopped");
        assert_eq!(engine::remains_of(&id), [""; 0]);
    }

    /// The admission plugin has been told of the door, and its refusal reaches whoever gave the job.
    fn check_admission(&mut self, policy: &Policy) {
        let asked = policy.asked().pop().unwrap();
        let (origin, owner) = match self.door {
            Door::Run => ("run", "operator"),
            Door::Queue => ("api", "stranger"),
            Door::Fleet => ("nats", "operator"),
            Door::FlashMl => ("flashml", "stranger"),
            Door::Market => ("market", "stranger"),
        };
        assert_eq!([&asked["origin"], &asked["owner"]["kind"]], [origin, owner]);
        assert_eq!(asked["price"]["per-hour"].as_f64().is_some_and(|price| price > 0.0), self.door == Door::Market);

        policy.forbid("container/run");
        let job = script("true");
        let refuses = |state: Value| assert_has(&state["errors"].to_string(), Policy::REFUSAL);
        match self.door {
            Door::Run => drop(self.node.run(&job).exits(2).says(Policy::REFUSAL)),
            Door::Queue => drop(self.node.try_submit(&job, &[]).exits(2).says(Policy::REFUSAL)),
            Door::Fleet => refuses(self.nats.ended(&self.nats.submit(&job, &[]))),
            Door::FlashMl => {
                self.coordinator.fails_with(&self.coordinator.submit(&command(DONE, json!({}))), "not today")
            }
            Door::Market => {
                let id = self.host.unwrap().post(&job, 600);
                eventually("the job", || self.node.berth(&["jobs"]).stdout.contains(&id[..8]).then_some(()));
                refuses(self.node.ended(&id));
            }
        }
        policy.forbid("nothing at all");
    }

    /// A daemon's job goes on in its container. Any other is failed and swept.
    fn check_crash(&mut self) {
        let id = self.submit();
        let container = self.node.state(&id)["opStates"][0]["providerId"].take();
        self.process.take().unwrap().end(Signal::KILL);
        if self.command == "serve" || self.door == Door::Market {
            self.start();
            release(self.node, &id);
            let op = self.node.ended(&id)["opStates"][0].take();
            assert_eq!(
                json!([op["outcome"], op["providerId"], log_of(&op)]),
                json!(["succeeded", container, "holding\nreleased\n"])
            );
            self.node.berth(&["drain"]).exits(0);
        } else {
            assert_eq!(self.node.ended(&id)["outcome"], "failed");
            self.node.berth(&["prune"]).exits(0);
        }
        eventually("the clean-up", || engine::remains_of(&id).is_empty().then_some(()));
    }
}

#[test]
#[ignore = "needs an engine, nats-server, the FlashML coordinator and the market's rig"]
fn every_door_lists_follows_stops_and_survives_a_crash() {
    let nats = &Nats::start("", "");
    let coordinator = &Coordinator::start(&[]);
    let rig = &Rig::start();
    for (door, command) in DOORS {
        eprintln!("{door:?} under `berth {command}`");
        let source = match door {
            Door::Fleet => format!("work.nats = {:?}", nats.url),
            Door::FlashMl => format!("work.coordinator = {:?}\nflashml.images = [\"local/*\"]", coordinator.url),
            Door::Run | Door::Queue | Door::Market => String::new(),
        };
        let host = (door == Door::Market).then(|| Host::new(rig));
        let node = host.is_none().then(|| Node::new().with(format!("{SETTINGS}{source}")));
        let host = host.as_ref();
        let node = node.as_ref().or(host.map(|host| &host.node)).unwrap();
        let policy = Policy::start();
        node.configure_more(&policy.table());
        let mut bench = Bench { door, command, node, host, nats, coordinator, process: None };
        bench.start();
        bench.check_list_and_follow();
        bench.check_admission(&policy);
        bench.check_stop();
        bench.check_crash();
    }
}
