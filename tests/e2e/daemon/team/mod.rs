//! A node that several people use, each from a machine of their own.

mod data;
mod finding;
mod limits;
mod maintenance;
mod remotes;
mod secrets;
mod sweeps;
mod uploads;
mod users;

use std::process::Command;

use serde_json::Value;

use super::Daemon;
use crate::support::{Node, Ran, eventually, fed};

/// A user with a machine that has no engine, and nothing but the node's URL and a token.
struct Person {
    laptop: Node,
    url: String,
    token: String,
}

impl Daemon<'_> {
    /// The API's URL as another machine would write it.
    fn url(&self) -> String {
        self.field("api").replace("0.0.0.0", "127.0.0.1")
    }

    fn add_user(&self, name: &str, options: &[&str]) -> Person {
        let added = self.node.berth(&[&["user", "add", name, "--json"], options].concat()).exits(0).json();
        assert_eq!(added["name"], name);
        Person { laptop: Node::cold(), url: self.url(), token: added["token"].as_str().unwrap().into() }
    }

    /// The lines of its log that have `message`.
    pub(super) fn all_logged(&self, message: &str) -> Vec<Value> {
        let log = std::fs::read_to_string(self.node.path("daemon.log")).unwrap();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["message"] == message).collect()
    }

    /// Each route of its OpenAPI document: the method, the path with its parameters, and the route's description.
    fn routes(&self) -> Vec<(String, String, Value)> {
        let document = self.call("GET", "/openapi.json", "", None).exits(200).json();
        let mut routes = Vec::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            let operations = item.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters");
            routes.extend(operations.map(|(method, it)| (method.to_uppercase(), path.clone(), it.clone())));
        }
        routes
    }

    fn sockets(&self) -> Vec<String> {
        self.call("GET", "/openapi.json", "", None).json()["x-sockets"].as_object().unwrap().keys().cloned().collect()
    }
}

impl Person {
    fn bearer(&self) -> String {
        format!("Bearer {}", self.token)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.laptop.command(args);
        command.env("BERTH_URL", &self.url).env("BERTH_TOKEN", &self.token);
        command
    }

    fn berth(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    fn try_submit(&self, job: &Value, args: &[&str]) -> Ran {
        fed(&mut self.command(&[&["submit", "-"], args].concat()), job.to_string())
    }

    #[track_caller]
    fn submit(&self, job: &Value, args: &[&str]) -> String {
        self.try_submit(job, args).exits(0).stdout.trim().into()
    }
}

/// One field of each job that `berth jobs` lists with these options.
#[track_caller]
fn listed(node: &Node, field: &str, options: &[&str]) -> Vec<String> {
    let jobs = node.berth(&[&["jobs", "--json"], options].concat()).exits(0).json();
    jobs.as_array().unwrap().iter().map(|job| job[field].as_str().unwrap_or_default().into()).collect()
}

#[track_caller]
fn waits_for(node: &Node, job: &str, reason: &str) {
    eventually(reason, || node.state(job)["waitingFor"].as_str().filter(|it| it.contains(reason)).map(drop));
}
