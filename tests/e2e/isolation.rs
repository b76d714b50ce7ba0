//! A job is kept from the machine and from other jobs although Berth is not root. Every listener is the test's own.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use crate::resources::listed;
use crate::support::engine::{self, sh};
use crate::support::{Node, Process, Ran, assert_has, error_of, eventually, job, log_of, repository, script, shell};

/// The user of the rootless engine, and a member of the other engines' groups.
const NOBODY: u32 = 65534;
/// A private address, and one for documentation, which stands for a public one.
const OWN_ADDRESSES: [&str; 2] = ["192.168.78.1", "198.51.100.1"];

/// A node that belongs to a user other than root, who may use the engine's socket.
struct UsersNode {
    node: Node,
    user: u32,
    group: String,
}

impl UsersNode {
    fn new(user: u32) -> Self {
        let node = Node::new().with("");
        let folder = node.path("");
        sh(&format!("cd {}; cp {} .; chown -R {user} .", folder.display(), env!("CARGO_BIN_EXE_berth")));
        let group = sh(&format!("chmod g+rw {0}; stat -c %g {0}", engine::socket())).trim().into();
        Self { node, user, group }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.node.program("setpriv");
        command.args([format!("--reuid={}", self.user), format!("--regid={}", self.user)]);
        command.args(["--groups", &self.group, "./berth"]).args(args);
        command
    }

    fn berth(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }
}

#[test]
#[ignore = "needs an engine, in a network namespace of its own, and root to become another user"]
fn as_another_user_a_job_reaches_neither_the_machine_nor_another_job_and_its_url_works() {
    OWN_ADDRESSES.iter().for_each(|address| drop(sh(&format!("ip address add {address}/32 dev lo"))));
    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|mut line| drop(line.write_all(b"reached\n"))));
    let users = UsersNode::new(NOBODY);

    let check = json!({"type": "http", "method": "GET", "path": "/", "expected_status": 200, "continuous": true});
    let expose = json!({"args": {"expose": [{"port": 80, "health_checks": [check]}]}});
    let serve = format!("nc -ll -p {port} -e echo reached & hostname -i > /tmp/index.html; httpd -f -p 80 -h /tmp");
    users.node.write("service.json", job([shell("web", &serve, expose)]).to_string());
    let mut service = Process::spawn(&mut users.command(&["run", "service.json"]));
    let id = service.wait_to_hear("job ").split(' ').nth(1).unwrap().to_owned();
    let url = eventually("the health check", || {
        let state = users.berth(&["jobs", &id, "--json"]).json();
        assert!(state["outcome"].is_null(), "{state:#}");
        let endpoint = state["secrets"][&id].as_object()?.values().next()?.clone();
        (endpoint["status"] == "ONLINE").then(|| endpoint["url"].as_str().unwrap().to_owned())
    });
    let other = sh(&format!("curl -fsS --noproxy '*' {url}"));
    assert_has(&other, "10.187.");

    let [private, public] = OWN_ADDRESSES;
    let places = format!(
        "private={private} public={public} other-job={} gateway=$(ip route | awk '/default/ {{ print $3 }}')",
        other.trim()
    );
    let probe = format!(
        "for place in {places}; do (nc -w 3 ${{place#*=}} {port} </dev/null 2>&1 | grep -q ^reached && echo ${{place%=*}}) & done | sort"
    );
    users.node.write("probe.json", script(&probe).to_string());
    let reached = || {
        let ran = users.berth(&["run", "--json", "probe.json"]).exits(0);
        let mut warnings = ran.stderr.lines().filter(|line| line.contains("warning"));
        assert!(warnings.all(|line| line.contains("firewall refused a connection")), "{}", ran.stderr);
        log_of(&ran.ops()[0]).replace('\n', " ")
    };
    assert_eq!(reached(), "");
    users.node.configure(format!("network.allow = [\"{private}:{port}\"]"));
    assert_eq!(reached(), "private ");
    users.node.configure("network.firewall = \"off\"");
    assert_has(&reached(), "private public ");

    users.node.configure("");
    assert_has(&users.berth(&["doctor"]).stdout, "behind the firewall");
    service.signal(rustix::process::Signal::TERM);
    service.finish().exits(130);
    let pruned = users.berth(&["prune", "--json"]).exits(0).json();
    let tables = sh("nft list tables");
    let networks = pruned["networks"].as_array().unwrap();
    assert!(networks.len() >= 2 && networks.iter().all(|name| !tables.contains(name.as_str().unwrap())), "{tables}");
    assert_eq!(engine::remains_of(&id), [""; 0]);
}

#[test]
#[ignore = "needs an engine, and root to become another user"]
fn as_another_user_what_a_container_made_in_a_writable_copy_is_removed() {
    let users = UsersNode::new(NOBODY);
    std::fs::copy(repository().join("tests/plugins/dist/listed.wasm"), users.node.home().join("listed.wasm")).unwrap();
    users.node.configure("plugins.listed.source = \"listed.wasm\"");
    let mut resource = listed([json!({"path": "weights", "content": "heavy"})]);
    resource["target"] = "/data".into();
    resource["allowWrite"] = true.into();
    let making = "mkdir /data/own && touch /data/own/made-by-the-job && chown -R 77 /data/own";
    users.node.write("job.json", job([shell("main", making, json!({"args": {"resources": [resource]}}))]).to_string());
    let ran = users.berth(&["run", "job.json"]).exits(0);
    assert_eq!(sh(&format!("find {} -name made-by-the-job", users.node.home().display())), "", "{}", ran.stderr);
    users.berth(&["prune"]).exits(0);
}

/// Only the engine's own user may enter its namespace.
#[test]
#[ignore = "needs a rootless engine, and root to become another user"]
fn rootless_a_job_that_cannot_be_isolated_is_refused_with_the_line_that_waives_that() {
    let users = UsersNode::new(4321);
    users.node.write("job.json", script("echo ran").to_string());
    let op = users.berth(&["run", "--json", "job.json"]).exits(1).ops().remove(0);
    assert_has(error_of(&op), "the job cannot be kept from this machine and its private networks");
    assert_eq!(log_of(&op), "");
    users.node.configure(error_of(&op).rsplit('`').nth(1).unwrap());
    users.berth(&["run", "job.json"]).exits(0).prints("ran").says("warning: no firewall rules were set");
}

#[test]
#[ignore = "needs an engine, in a network namespace of its own, and root to become another user"]
fn an_op_is_told_of_a_refused_connection_and_of_the_line_that_allows_it() {
    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(drop));
    let address = "192.168.79.1";
    sh(&format!("ip address add {address}/32 dev lo"));
    let told = |run: &dyn Fn(&str) -> Ran, node: &Node| {
        node.write("probe.json", script(&format!("nc -w 3 {address} {port} </dev/null")).to_string());
        node.write("other.json", script("exit 1").to_string());
        let warnings = run("probe.json").exits(1).ops()[0]["warnings"].clone();
        assert_has(warnings[0].as_str().unwrap(), &format!("refused a connection to {address}:{port}"));
        // The next job gets the same network.
        assert!(run("other.json").exits(1).ops()[0]["warnings"].is_null());
        node.configure(warnings[0].as_str().unwrap().split_once("berth.toml: ").unwrap().1);
        assert!(run("probe.json").exits(0).ops()[0]["warnings"].is_null());
    };
    let node = Node::new();
    told(&|file| node.berth(&["run", "--json", file]), &node);
    let users = UsersNode::new(NOBODY);
    told(&|file| users.berth(&["run", "--json", file]), &users.node);

    node.configure("");
    // A container that starts later must not wipe the record before it has been read.
    let beside = |id, script: &str, after: &[&str]| {
        shell(id, script, json!({"execution": {"group": "all", "depends_on": after}}))
    };
    let probe = beside("probe", &format!("nc -w 3 {address} {port} </dev/null; sleep 3"), &[]);
    let ran = node.run(&job([probe, beside("first", "true", &[]), beside("later", "true", &["first"])])).exits(0);
    assert_has(&ran.ops()[0]["warnings"].to_string(), &format!("refused a connection to {address}:{port}"));

    let mut service =
        node.start(&script(&format!("while :; do nc -w 1 {address} {port} </dev/null; sleep 0.5; done")), &[]);
    service.wait_to_hear("network.allow");
    service.signal(rustix::process::Signal::KILL);
}
