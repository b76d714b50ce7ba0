//! Health checks, endpoints, the ingress and the tunnel, with BusyBox's httpd and websocketd as the services.

mod health;
mod ingress;
mod rude;
mod tunnel;

use std::process::Command;
use std::sync::Once;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Node, Process, Ran, engine, eventually, job, shell};

const IMAGE: &str = "local/services:1";
const HTTPD: &str = "httpd -f -p 80 -h /srv";
/// Without it, a job that is told to stop takes ten seconds.
const QUICK: &str = "containers.stop-grace = 0\n";
const BOTH_WAYS: [&str; 2] = ["", "network.reach = \"published\"\n"];

/// `/cgi-bin/NAME` runs each.
const SCRIPTS: [(&str, &str); 7] = [
    ("env", "echo; env"),
    ("sum", "echo; head -c $CONTENT_LENGTH | sha256sum"),
    ("name", "echo; echo $NOSANA_ID"),
    ("drip", "echo; echo first; until [ -e /tmp/flag ]; do sleep 0.1; done; echo second"),
    ("raise", "touch /tmp/flag; echo"),
    ("lower", "rm /tmp/flag; echo"),
    ("flag", "[ -e /tmp/flag ] || echo 'Status: 503 Loading'; echo"),
];

pub fn service(id: &str, script: &str, expose: Value) -> Value {
    static MADE: Once = Once::new();
    MADE.call_once(|| {
        engine::make_image(IMAGE, |root| {
            engine::add_program(root, "websocketd");
            std::fs::create_dir_all(root.join("srv/cgi-bin")).unwrap();
            for (name, script) in SCRIPTS {
                std::fs::write(root.join("srv/cgi-bin").join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
            }
            engine::sh(&format!("chmod -R 755 {}/srv", root.display()));
        });
    });
    shell(id, script, json!({"args": {"image": IMAGE, "expose": expose}, "execution": {"group": "g"}}))
}

fn checked(port: u16, check: Value) -> Value {
    json!({"port": port, "health_checks": [check]})
}

fn get_check(path: &str) -> Value {
    json!({"type": "http", "method": "GET", "path": path, "expected_status": 200, "continuous": true})
}

fn web() -> Value {
    job([service("web", HTTPD, checked(80, get_check("/cgi-bin/name")))])
}

/// curl sends any name under `localhost` to loopback.
fn curl(args: &[&str]) -> String {
    Ran::of(Command::new("curl").args(["-sS", "--noproxy", "*", "--max-time", "60"]).args(args)).exits(0).stdout
}

fn status_of(args: &[&str]) -> String {
    curl(&[&["-o", "/dev/null", "-w", "%{http_code}"], args].concat())
}

/// A job in the background.
struct Running<'a> {
    node: &'a Node,
    id: String,
    process: Process,
}

impl<'a> Running<'a> {
    fn start(node: &'a Node, job: &Value, args: &[&str]) -> Self {
        let mut process = node.start(job, args);
        let id = process.wait_to_hear("job ").split(' ').nth(1).unwrap().to_owned();
        Self { node, id, process }
    }

    fn state(&self) -> Value {
        self.node.berth(&["jobs", &self.id, "--json"]).json()
    }

    /// Its first endpoint, once `key` holds `text`.
    #[track_caller]
    fn endpoint_with(&self, key: &str, text: &str) -> Value {
        eventually(text, || {
            let endpoint = self.state()["secrets"][&self.id].as_object()?.values().next()?.clone();
            endpoint[key].as_str()?.contains(text).then_some(endpoint)
        })
    }

    #[track_caller]
    fn url_once(&self, status: &str) -> String {
        self.endpoint_with("status", status)["url"].as_str().unwrap().into()
    }

    fn stop(mut self) -> Ran {
        self.process.signal(Signal::TERM);
        self.process.finish().exits(130)
    }
}
