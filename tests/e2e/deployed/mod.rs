//! `berth service`: jobs that are kept running at an address, updated, put to sleep and swapped.

mod access;
mod chaos;
mod client;
mod clients;
mod lifecycle;
mod sleep;
mod swapping;
mod updates;

use serde_json::{Value, json};

use self::client::Address;
use crate::daemon::Daemon;
use crate::gpus::with_gpus;
use crate::support::{Node, Process, Ran, engine, eventually, job, shell};

const SETTINGS: &str = "[serve]\nssh = false\n[images]\nallow = [\"local/*\", \"*\"]\n";

/// `/cgi-bin/NAME` runs each.
const SCRIPTS: [(&str, &str); 5] = [
    ("who", "echo; echo $VERSION $NOSANA_ID"),
    ("env", "echo; env"),
    // A stream that ends when it is told to, and one that ends by itself.
    ("drip", "echo; echo $NOSANA_ID; until [ -e /tmp/go ]; do sleep 0.05; done; echo end"),
    ("count", "echo; for step in 1 2 3 4 5 6 7 8; do echo $VERSION; sleep 0.25; done; echo end"),
    ("health", "[ ! -e /tmp/sick ] || echo Status: 500 Sick; echo"),
];

fn node(more: &str) -> Node {
    Node::new().with(format!("containers.stop-grace = 0\n{more}\n{SETTINGS}"))
}

/// A node with `count` of the two stand-in GPUs.
fn gpu_node(count: usize) -> Node {
    with_gpus(Node::new(), &[], &format!("allow = {:?}\n{SETTINGS}", Vec::from_iter(0..count)))
}

/// A web server that says `version`. It runs `before` first, and has `args` too.
fn web_with(version: &str, before: &str, args: Value) -> Value {
    let write = |(name, script)| format!("printf '#!/bin/sh\\n%s\\n' '{script}' > /tmp/www/cgi-bin/{name}\n");
    let scripts = String::from_iter(SCRIPTS.map(write));
    let script = format!(
        "echo starting {version}; mkdir -p /tmp/www/cgi-bin; {scripts} chmod 755 /tmp/www/cgi-bin/*; {before}
         echo $VERSION > /tmp/www/index.html; exec httpd -f -p 80 -h /tmp/www"
    );
    let check =
        json!({"type": "http", "method": "GET", "path": "/cgi-bin/health", "expected_status": 200, "continuous": true});
    let mut all = json!({"env": {"VERSION": version}, "expose": {"port": 80, "health_checks": [check]}});
    all.as_object_mut().unwrap().extend(args.as_object().unwrap().clone());
    job([shell("web", &script, json!({"args": all}))])
}

fn web(version: &str) -> Value {
    web_with(version, "", json!({}))
}

fn on_gpu(version: &str) -> Value {
    web_with(version, "", json!({"gpu": 1}))
}

/// Keeps a replica from listening until `let_go` is called for it.
const WAIT_FOR_GO: &str = "until [ -e /tmp/go ]; do sleep 0.05; done";

impl Node {
    fn start_deploy(&self, job: &Value, name: &str, args: &[&str]) -> Process {
        let file = tempfile::NamedTempFile::new_in(self.path("")).unwrap().keep().unwrap().1;
        std::fs::write(&file, job.to_string()).unwrap();
        Process::spawn(self.command(&["service", "deploy", "--json", "--name", name]).arg(file).args(args))
    }

    fn try_deploy(&self, job: &Value, name: &str, args: &[&str]) -> Ran {
        self.start_deploy(job, name, args).finish()
    }

    #[track_caller]
    fn deploy(&self, job: &Value, name: &str, args: &[&str]) -> Address {
        Address::of(&self.try_deploy(job, name, args).exits(0).json())
    }

    fn service(&self, args: &[&str]) -> Ran {
        self.berth(&[&["service"], args].concat())
    }

    #[track_caller]
    fn show(&self, name: &str) -> Value {
        self.service(&["show", name, "--json"]).exits(0).json()
    }

    /// The service, once `is_reached` holds for it.
    #[track_caller]
    fn show_once(&self, name: &str, what: &str, is_reached: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.show(name)).filter(&is_reached))
    }

    /// The job of one of the service's replicas, once one is in `state`.
    #[track_caller]
    fn replica(&self, name: &str, state: &str) -> String {
        eventually(state, || jobs_in(&self.show(name), state).pop())
    }

    #[track_caller]
    fn until_asleep(&self, name: &str) {
        self.show_once(name, "sleep", |it| it["state"] == "asleep" && it["replicas"] == json!([]));
    }

    /// Ends a replica's wait for `/tmp/go`.
    #[track_caller]
    fn let_go(&self, job: &str) {
        self.printed(job, "starting");
        // The container may be stopped before the command is seen to end.
        self.berth(&["exec", job, "touch", "/tmp/go"]);
    }

    /// The ids of all the jobs that a service has had, the newest first.
    fn jobs_of(&self, name: &str) -> Vec<String> {
        let jobs =
            self.berth(&["jobs", "--json", "--limit", "1000", "--label", &format!("service={name}")]).exits(0).json();
        jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().into()).collect()
    }

    /// Removes services, and checks that nothing of them is left on the engine or on a GPU.
    #[track_caller]
    fn remove(&self, names: &[&str]) {
        for name in names {
            self.service(&["remove", name]).exits(0);
            self.service(&["show", name]).exits(2);
            let [containers, volumes] = [&["ps", "-a"][..], &["volume", "ls"]]
                .map(|list| engine::docker(&[list, &["--format", "{{.Labels}}"]].concat()));
            let gpus = self.berth(&["gpus", "--json"]).stdout;
            for job in self.jobs_of(name) {
                assert!(![&containers, &volumes, &gpus].iter().any(|list| list.contains(&job)), "{job} is left");
            }
        }
    }
}

fn jobs_in(service: &Value, state: &str) -> Vec<String> {
    let replicas = service["replicas"].as_array().unwrap().iter().filter(|replica| replica["state"] == state);
    replicas.map(|replica| replica["job"].as_str().unwrap().into()).collect()
}

/// The value of one series of a service's metrics. `more` are its other labels.
#[track_caller]
fn metric(daemon: &Daemon<'_>, name: &str, service: &str, more: &str) -> f64 {
    let text = daemon.call("GET", "/metrics", &daemon.operator(), None).exits(200).stdout;
    let series = format!("berth_service_{name}{{service=\"{service}\"{more}}} ");
    text.lines()
        .find_map(|line| line.strip_prefix(&series))
        .unwrap_or_else(|| panic!("no {series} in {text}"))
        .parse()
        .unwrap()
}
