//! `berth doctor`, and `berth work` with the real FlashML coordinator and the real NATS server.

mod coordinator;
mod doctor;
mod doors;
mod fleet;
mod fleet_access;
mod fleet_data;
mod fleet_input;
mod fleet_peers;
mod fleet_servers;
mod fleet_team;
mod fleet_uploads;
mod leases;
pub mod nats_server;
mod task_files;
mod tasks;
mod under_daemon;

use std::fs::{self, File};
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Node, Process, Ran, eventually};

/// A process that takes work, with its log in a file.
pub struct Working {
    process: Process,
    log: PathBuf,
}

impl Working {
    pub fn start(node: &Node, args: &[&str]) -> Self {
        let log = node.path("work.log");
        Self { process: Process::spawn(node.command(args).stderr(File::create(&log).unwrap())), log }
    }

    /// The line of its log whose message starts with `text`.
    #[track_caller]
    pub fn logged(&self, text: &str) -> Value {
        eventually(text, || {
            let log = fs::read_to_string(&self.log).unwrap();
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["message"].as_str().unwrap().starts_with(text))
        })
    }

    #[track_caller]
    pub fn finish(mut self) -> Ran {
        eventually("its exit", || self.process.child().try_wait().unwrap());
        let ran = std::mem::replace(&mut self.process, Process::none()).finish();
        Ran { stderr: fs::read_to_string(&self.log).unwrap(), ..ran }
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    #[track_caller]
    pub fn end(mut self, signal: Signal) -> Ran {
        self.signal(signal);
        self.finish()
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}

/// Holds until [`release`].
const HOLD: &str = "echo holding; until [ -e /tmp/go ]; do sleep 0.1; done";

/// The id of the job on `node` that holds now.
#[track_caller]
fn holder(node: &Node) -> String {
    eventually("a job that holds", || {
        let jobs = node.berth(&["jobs", "--json"]).json();
        let mut running =
            jobs.as_array()?.iter().filter(|job| job["outcome"].is_null()).map(|job| job["id"].as_str().unwrap());
        running.find(|id| node.berth(&["logs", id]).stdout.contains("holding")).map(String::from)
    })
}

fn release(node: &Node, job: &str) {
    node.berth(&["exec", job, "touch", "/tmp/go"]);
}
