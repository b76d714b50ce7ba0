//! A real NATS server, and a client's folder that has no engine.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::Working;
use crate::support::{Node, Process, Ran, eventually, free_address};

pub struct Nats {
    pub url: String,
    pub client: Node,
    process: Process,
}

impl Nats {
    /// `config` is the client's `berth.toml`, and `more` adds to the server's own file.
    pub fn start(config: &str, more: &str) -> Self {
        let address = free_address();
        let client = Node::offline().with(config);
        client.write(
            "nats.conf",
            format!("listen: {address}\njetstream {{ store_dir: {:?} }}\n{more}", client.path("streams")),
        );
        let mut nats = Self { url: format!("nats://{address}"), client, process: Process::none() };
        nats.come_up();
        nats
    }

    /// As in a crash.
    pub fn go_down(&mut self) {
        self.process = Process::none();
    }

    pub fn come_up(&mut self) {
        self.process = Process::spawn(
            Command::new("nats-server").arg("-c").arg(self.client.path("nats.conf")).stderr(Stdio::null()),
        );
        eventually("the NATS server", || std::net::TcpStream::connect(&self.url["nats://".len()..]).ok());
    }

    pub fn berth(&self, args: &[&str]) -> Ran {
        self.client.berth(&[args, &["--nats", &self.url]].concat())
    }

    pub fn try_submit(&self, job: &Value, args: &[&str]) -> Ran {
        self.client.berth_with_input(&[&["submit", "-", "--nats", &self.url], args].concat(), job.to_string())
    }

    #[track_caller]
    pub fn submit(&self, job: &Value, args: &[&str]) -> String {
        self.try_submit(job, args).exits(0).stdout.trim().into()
    }

    #[track_caller]
    pub fn state(&self, job: &str) -> Value {
        self.berth(&["jobs", job, "--json"]).exits(0).json()
    }

    #[track_caller]
    pub fn ended(&self, job: &str) -> Value {
        eventually("the job's end", || Some(self.state(job)).filter(|state| !state["outcome"].is_null()))
    }

    pub(super) fn worker(&self, node: &Node, args: &[&str]) -> Working {
        Working::start(node, &[&["work", "--nats", &self.url], args].concat())
    }
}
