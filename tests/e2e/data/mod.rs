//! What enters a job, what leaves it, and what outlives it.

mod always;
mod copies;
mod held;
mod hub_client;
mod outputs;
mod served;
mod trainer;
mod volumes;
mod warm;

use std::fs;

use serde_json::{Value, json};

use crate::daemon::SETTINGS;
use crate::support::{Node, job, shell};

/// A node whose containers have time to hear a stop.
fn node(more: &str) -> Node {
    Node::new().with(format!("{}{more}", SETTINGS.replace("stop-grace = 0", "stop-grace = 20")))
}

/// A job of one op with these `args` too.
fn one_op(script: &str, args: Value) -> Value {
    job([shell("main", script, json!({"args": args}))])
}

fn id_of(state: &Value) -> &str {
    state["id"].as_str().unwrap()
}

fn first_output(state: &Value) -> &Value {
    &state["opStates"][0]["outputs"][0]
}

impl Node {
    #[track_caller]
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The text of a file that `berth cp` fetches.
    #[track_caller]
    pub fn fetch(&self, source: &str) -> String {
        self.berth(&["cp", source, "fetched"]).exits(0);
        self.read("fetched")
    }
}
