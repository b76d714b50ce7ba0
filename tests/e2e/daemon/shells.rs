//! The SSH gateway, with OpenSSH as its client, and the web terminal.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Daemon, HOLD, in_seconds, node, sign};
use crate::support::server::Server;
use crate::support::{Node, Process, Ran, eventually, fed, job, shell};

/// Gives the public key's line.
pub(super) fn make_key(node: &Node, name: &str, kind: &str) -> String {
    Ran::of(node.program("ssh-keygen").args(["-q", "-N", "", "-C", name, "-t", kind, "-f", name])).exits(0);
    std::fs::read_to_string(node.path(&format!("{name}.pub"))).unwrap().trim().into()
}

pub(super) fn login(job: &str) -> String {
    format!("nosana-{job}@127.0.0.1")
}

impl Daemon<'_> {
    pub(super) fn ssh(&self, key: &str, args: &[&str]) -> Command {
        self.openssh("ssh", key, args)
    }

    /// One of OpenSSH's clients. The host's key is remembered at the first call, and must then stay.
    pub(super) fn openssh(&self, program: &str, key: &str, args: &[&str]) -> Command {
        let port = format!("Port={}", self.field("ssh").rsplit(':').next().unwrap());
        let mut ssh = self.node.program("timeout");
        ssh.args(["--foreground", "80", program, "-F", "none", "-i", key, "-o", &port]);
        let options = "BatchMode=yes IdentitiesOnly=yes LogLevel=error HostKeyAlias=node UserKnownHostsFile=known StrictHostKeyChecking=accept-new";
        ssh.args(options.split(' ').flat_map(|option| ["-o", option])).args(args);
        ssh
    }

    pub(super) fn run(&self, key: &str, job: &str, script: &str) -> Ran {
        Ran::of(&mut self.ssh(key, &[&login(job), script]))
    }
}

pub(super) fn with_key(mut job: Value, key: &str) -> Value {
    job["ssh"] = json!({"public_keys": [key]});
    job
}

#[test]
#[ignore = "needs an engine and OpenSSH"]
fn openssh_gets_a_shell_commands_and_the_jobs_own_ports() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let key = make_key(&node, "key", "ed25519");
    let web = format!("echo page > /tmp/index.html; httpd -p 80 -h /tmp; {HOLD}");
    let ops = [
        shell("first", &web, json!({"args": {"expose": 80}})),
        shell("later", &format!("echo later | tee /tmp/name; {HOLD}"), json!({})),
    ];
    let id = node.submit(&with_key(job(ops), &key), &[]);
    node.printed(&id, "holding");
    let ran = daemon.run("key", &id, "echo out; echo err >&2; exit 5");
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (5, "out\n", "err\n"));
    let echoed = fed(&mut daemon.ssh("key", &[&login(&id), "cat"]), vec![b'x'; 30 << 20]).exits(0);
    assert_eq!(echoed.stdout.len(), 30 << 20);
    fed(&mut daemon.ssh("key", &["-tt", &login(&id)]), "tty; exit 6\n").exits(6).prints("/dev/pts/");
    // `script` gives the client a terminal, which changes its size while the command runs.
    let client = format!(
        "{:?}",
        daemon
            .ssh("key", &["-tt", &login(&id), "stty size; touch /tmp/up; until stty size | grep 50; do sleep 1; done"])
    );
    let resize = format!(
        "until {} exec {id} test -e /tmp/up < /dev/null; do sleep 1; done; stty -F /dev/tty rows 50",
        env!("CARGO_BIN_EXE_berth")
    );
    let resized = format!("stty rows 30 cols 100; ({resize}) & {}", &client[client.find("\"ssh\"").unwrap()..]);
    let mut terminal =
        Process::spawn(node.program("script").args(["-qec", &resized, "/dev/null"]).stdin(Stdio::piped()));
    let _keyboard = terminal.child().stdin.take();
    terminal.finish().exits(0).prints("30 100").prints("50 100");

    let outside = Server::saying("");
    let forward = |to: &str| fed(&mut daemon.ssh("key", &["-W", to, &login(&id)]), "GET / HTTP/1.0\r\n\r\n");
    ["localhost:80", "first:80"].into_iter().for_each(|to| drop(forward(to).prints("page")));
    [&*outside.authority, "other:80"].into_iter().for_each(|to| drop(forward(to).exits(255)));
    assert_eq!(outside.requests().len(), 0);

    node.berth(&["exec", &id, "touch", "/tmp/go"]);
    node.printed(&id, "later\n");
    daemon.end(Signal::KILL);
    let daemon = Daemon::start(&node);
    eventually("the later op", || (daemon.run("key", &id, "cat /tmp/name").stdout == "later\n").then_some(()));
    let proxy = format!("ProxyCommand=nc.openbsd -X connect -x {} %h %p", daemon.field("ssh"));
    let through =
        |host: String| Ran::of(&mut daemon.ssh("key", &["-o", &proxy, &format!("nosana@{host}"), "cat /tmp/name"]));
    through(format!("{id}-1-ssh.localhost")).exits(0).prints("later");
    through(format!("{id}-0-ssh.localhost")).exits(255).says("no running container");
    through("127.0.0.1".into()).exits(255).says("404");
    node.release(&id);
    eventually("the key to go", || daemon.run("key", &id, "true").stderr.contains("Permission denied").then_some(()));
}

#[test]
#[ignore = "needs an engine and OpenSSH"]
fn a_key_works_until_it_is_revoked_or_expires_and_only_for_its_job() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = node.hold();
    let other = node.hold();
    let [rsa, brief] = [("rsa", "rsa"), ("brief", "ecdsa")].map(|(name, kind)| make_key(&node, name, kind));
    let authorize = |job: &str, body: Value| daemon.as_owner("POST", job, "ssh/authorize", Some(&body));
    daemon.run("rsa", &id, "true").exits(255).says("Permission denied");
    assert_eq!(
        authorize(&id, json!({"sshPublicKey": rsa})).exits(201).json(),
        json!({"job": id, "sshUser": "nosana", "authorized": true})
    );
    daemon.run("rsa", &id, "echo $NOSANA_ID").prints(&id);
    daemon.run("rsa", &other, "true").exits(255).says("Permission denied");
    authorize(&other, json!({"sshPublicKey": rsa})).exits(201);
    daemon.run("rsa", &other, "echo $NOSANA_ID").prints(&other);
    daemon.run("rsa", &id, "echo $NOSANA_ID").prints(&id);
    node.release(&other);

    let expiry = in_seconds(8);
    authorize(&id, json!({"sshPublicKey": brief, "expiresAt": expiry})).exits(201).prints(&expiry);
    daemon.run("brief", &id, "true").exits(0);
    let keys = || daemon.as_owner("GET", &id, "ssh/keys", None).json()["keys"].clone();
    assert_eq!(keys(), json!([{"sshPublicKey": rsa}, {"sshPublicKey": brief, "expiresAt": expiry}]));
    daemon
        .as_owner("DELETE", &id, "ssh/keys", Some(&json!({"sshPublicKey": rsa.replace(" rsa", " renamed")})))
        .exits(200);
    eventually("the expiry", || (keys() == json!([])).then_some(()));
    ["rsa", "brief"].into_iter().for_each(|key| drop(daemon.run(key, &id, "true").says("Permission denied")));

    for body in [
        json!({"sshPublicKey": format!("no-pty {rsa}")}),
        json!({"sshPublicKey": rsa, "expiresAt": "2020-01-01T00:00:00Z"}),
        json!([]),
    ] {
        authorize(&id, body).exits(400);
    }
    let add =
        |number: usize| authorize(&id, json!({"sshPublicKey": make_key(&node, &format!("k{number}"), "ed25519")})).code;
    assert_eq!(Vec::from_iter((0..11).map(add)), [&[201; 10][..], &[400]].concat());
    node.release(&id);
    authorize(&id, json!({"sshPublicKey": rsa})).exits(404);
}

#[test]
#[ignore = "needs an engine and OpenSSH"]
fn a_login_that_names_no_job_is_told_how_and_a_connection_ends_with_its_job() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let key = make_key(&node, "key", "ed25519");
    // Whoever owns this job, it lists the key, and no other job does.
    let id = node.submit(&with_key(crate::support::script(HOLD), &key), &[]);
    node.printed(&id, "holding");
    let proxy = format!("ProxyCommand=nc.openbsd -X connect -x {} %h %p", daemon.field("ssh"));
    let two_jobs = format!("nosana-{}@{id}-0-ssh.localhost", "a".repeat(32));
    for (args, advice) in [
        (&["nosana@127.0.0.1", "touch /tmp/entered"][..], "ssh nosana-JOB@NODE"),
        (&["-tt", "root@127.0.0.1", "touch /tmp/entered"], "ssh nosana-JOB@NODE"),
        (&["-W", "localhost:80", "nosana@127.0.0.1"], "ssh nosana-JOB@NODE"),
        (&["-o", &proxy, "nosana@node-ssh.localhost", "touch /tmp/entered"], "JOB-OP-ssh.DOMAIN"),
        (&["-o", &proxy, &two_jobs, "touch /tmp/entered"], "different jobs"),
    ] {
        Ran::of(&mut daemon.ssh("key", args)).exits(255).says(advice);
    }
    node.berth(&["exec", &id, "test", "-e", "/tmp/entered"]).exits(1);
    let idle = Process::spawn(&mut daemon.ssh("key", &["-N", &format!("nosana-{id}@127.0.0.1")]));
    eventually("the login", || daemon.all_logged("opened a shell").into_iter().find(|line| line["path"] == "ssh"));
    node.release(&id);
    idle.finish().exits(255);
}

#[test]
#[ignore = "needs an engine and OpenSSH"]
fn a_connection_has_64_channels_at_most() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let key = make_key(&node, "key", "ed25519");
    let greeter = format!("nc -ll -p 80 -e sh -c 'echo hello; cat' & sleep 1; {HOLD}");
    let id = node.submit(&with_key(job([shell("a", &greeter, json!({"args": {"expose": 80}}))]), &key), &[]);
    node.printed(&id, "holding");
    let client = Process::spawn(&mut daemon.ssh("key", &["-N", "-L", "./forward:localhost:80", &login(&id)]));
    let open = || {
        let mut stream = eventually("the forward", || UnixStream::connect(node.path("forward")).ok());
        stream.read_exact(&mut [0; 6]).ok().map(|()| stream)
    };
    let mut held = Vec::from_iter((0..64).map(|_| open().unwrap()));
    assert!(open().is_none());
    held.pop();
    eventually("a free channel", open);
    node.release(&id);
    client.finish().exits(255);
}

#[test]
#[ignore = "needs an engine"]
fn a_signed_grant_opens_a_terminal() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = node.hold();
    let open = |key: u8, seconds: u64, op: &str| {
        let address = daemon.field("node");
        let expiry = in_seconds(seconds);
        let message = format!(
            "Nosana Terminal Authorization v1\n\njob: {id}\nnode: {address}\nexpiresAt: {expiry}\nop: main\naudience: nosana-web-terminal"
        );
        let body = json!({"jobAddress": id, "signature": BASE64_STANDARD.encode(sign(key, &message)), "message": message, "op": op, "cols": 5000});
        daemon.socket(&json!({"path": "/terminal", "body": body}))
    };
    assert_eq!(
        [open(8, 60, "main"), open(7, 0, "main"), open(7, 900, "main"), open(7, 60, "other")].map(|it| it.rest().1),
        [3000; 4]
    );
    let mut terminal = open(7, 240, "main");
    terminal.send(&json!({"type": "stdin", "data": "stty size\n"}));
    terminal.wait_for("24 1000");
    terminal.send(&json!({"type": "resize", "cols": 90, "rows": 33}));
    terminal.send(&json!({"type": "stdin", "data": "stty size; exit 4\n"}));
    ["33 90", r#"{"type":"exit","code":4}"#].into_iter().for_each(|text| terminal.wait_for(text));
    assert_eq!(terminal.rest().1, 1000);
    node.release(&id);
}
