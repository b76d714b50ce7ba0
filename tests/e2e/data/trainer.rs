//! A trainer is stopped, runs out of time, or loses its daemon. A real MinIO always has a whole checkpoint of it, from
//! which the next job resumes.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{first_output, node, one_op};
use crate::daemon::Daemon;
use crate::support::minio::{Minio, SECRET, signed};
use crate::support::relay::{Direction, Hold, Relay};
use crate::support::{Node, Process, engine, eventually, log_of};

/// Three parts, of which the last is short.
const CHECKPOINT_BYTES: usize = 33 << 20;
const LINE_BYTES: usize = 1024;
const OFTEN: &str = "1s";
/// With this as `every`, only the delivery sends anything.
const NEVER: &str = "1h";

const IN_THE_DOWNLOAD: Hold =
    Hold { request: &["GET /runs/a/checkpoint"], direction: Direction::Reply, after_bytes: 256 << 10 };
const IN_THE_SECOND_PART: Hold =
    Hold { request: &["PUT ", "partNumber=2"], direction: Direction::Request, after_bytes: 4 << 20 };
const AFTER_THE_LAST_REQUEST: Hold =
    Hold { request: &["POST ", "uploadId="], direction: Direction::Reply, after_bytes: 0 };
const IN_THE_COLLECTION: Hold =
    Hold { request: &["GET ", "/archive?path=%2Fout"], direction: Direction::Reply, after_bytes: 20 << 20 };

/// A node that reaches its engine and its MinIO through one relay.
struct Training {
    node: Node,
    minio: Minio,
    relay: Relay,
}

impl Training {
    fn new() -> Self {
        let minio = Minio::start();
        minio.s5cmd(&["mb", "s3://runs"]).exits(0);
        let relay = Relay::default();
        let endpoint = relay.listen_for_tcp(minio.origin.trim_start_matches("http://").into());
        let node = node(&format!("plugins.s3.settings.endpoint = \"http://{endpoint}\""));
        let socket = minio.folder.path().join("engine.sock");
        relay.listen_for_unix(&socket, engine::socket());
        Self { node: node.on_socket(socket.display().to_string()), minio, relay }
    }

    fn submit(&self, every: &str, args: &[&str]) -> String {
        let to = signed("s3://runs/a/", SECRET);
        let mut last = to.clone();
        last["target"] = "/last".into();
        last["optional"] = true.into();
        let outputs = json!([{"path": "/out", "to": to, "every": every}]);
        let op = json!({"env": {"BYTES": CHECKPOINT_BYTES.to_string()}, "resources": [last], "outputs": outputs});
        self.node.try_submit(&one_op(include_str!("trainer.sh"), op), args).exits(0).stdout.trim().into()
    }

    /// Submits a job, and waits until it has found the checkpoint of `step` whole.
    #[track_caller]
    fn resume(&self, step: usize, every: &str, args: &[&str]) -> String {
        let id = self.submit(every, args);
        self.node.printed(&id, &format!("resumed at {step}\n"));
        id
    }

    /// The step of the checkpoint in the bucket, which must be whole. It is 0 before the first.
    #[track_caller]
    fn stored_step(&self) -> usize {
        let copy = self.minio.folder.path().join("copy");
        let ran = self.minio.s5cmd(&["cp", "s3://runs/a/checkpoint", copy.to_str().unwrap()]);
        if ran.code != 0 && ran.stderr.contains("NoSuchKey") {
            return 0;
        }
        ran.exits(0);
        let checkpoint = fs::read(copy).unwrap();
        assert_eq!(checkpoint.len(), CHECKPOINT_BYTES);
        let first = &checkpoint[..LINE_BYTES];
        assert!(checkpoint.chunks(LINE_BYTES).all(|line| line == first), "the checkpoint is a mix of two");
        String::from_utf8_lossy(first).trim().parse().unwrap()
    }

    #[track_caller]
    fn wait_until_stored(&self, step: usize) {
        eventually("a round of `every`", || (self.stored_step() == step).then_some(()));
    }

    fn open_uploads(&self) -> usize {
        self.minio.open_uploads("runs", "a/checkpoint").len()
    }

    /// Checks a job's end: its last step is in the bucket, with no other object and no open upload.
    #[track_caller]
    fn assert_ends(&self, id: &str, outcome: &str, step: usize) {
        let state = self.node.ended(id);
        assert_eq!([&state["outcome"], &first_output(&state)["status"]], [outcome, "published"], "{state:#}");
        let log = log_of(&state["opStates"][0]);
        assert!(log.matches("resumed at").count() == 1 && log.ends_with(&format!("saved {step}\n")), "{log}");
        assert_eq!(self.stored_step(), step);
        assert_eq!(self.minio.s5cmd(&["ls", "s3://runs/*"]).exits(0).stdout.lines().count(), 1);
        assert_eq!(self.open_uploads(), 0);
        eventually("the clean-up", || engine::remains_of(id).is_empty().then_some(()));
    }

    /// Kills the daemon once the relay holds an exchange, and checks what the bucket has without it.
    #[track_caller]
    fn kill_when_held(&self, daemon: Daemon<'_>, stored_step: usize) {
        self.relay.wait_until_holding();
        daemon.end(Signal::KILL);
        self.relay.cut();
        assert_eq!(self.stored_step(), stored_step);
    }
}

/// A file in the trainer's `/tmp`. It is reached through `/proc`, since Podman runs nothing in a container that stops.
fn flag(id: &str, name: &str) -> String {
    let process = engine::docker(&["inspect", "--format", "{{.State.Pid}}", &format!("{id}-0")]);
    format!("/proc/{process}/root/tmp/{name}")
}

fn set_flag(id: &str, name: &str) {
    fs::write(flag(id, name), "").unwrap();
}

fn clear_flag(id: &str, name: &str) {
    fs::remove_file(flag(id, name)).unwrap();
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn served_a_stop_in_the_middle_of_an_upload_and_a_timeout_each_leave_the_last_step() {
    let training = Training::new();
    let _daemon = Daemon::start(&training.node);
    let stopped = training.resume(0, OFTEN, &[]);
    set_flag(&stopped, "step");
    training.wait_until_stored(1);
    training.relay.hold(IN_THE_SECOND_PART);
    set_flag(&stopped, "step");
    training.relay.wait_until_holding();
    assert_eq!([training.stored_step(), training.open_uploads()], [1, 1]);
    set_flag(&stopped, "linger");
    let stop = Process::spawn(&mut training.node.command(&["stop", &stopped]));
    training.node.printed(&stopped, "finishing");
    training.relay.cut();
    clear_flag(&stopped, "linger");
    stop.finish().exits(0);
    training.assert_ends(&stopped, "stopped", 3);

    let expired = training.resume(3, OFTEN, &["--timeout", "15"]);
    training.assert_ends(&expired, "expired", 4);

    let last = training.resume(4, OFTEN, &[]);
    set_flag(&last, "finish");
    training.assert_ends(&last, "succeeded", 5);
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn served_the_daemon_is_killed_while_a_job_runs_stops_and_prepares() {
    let training = Training::new();
    let node = &training.node;
    let daemon = Daemon::start(node);
    let first = training.resume(0, OFTEN, &[]);
    set_flag(&first, "step");
    training.wait_until_stored(1);
    training.relay.hold(IN_THE_SECOND_PART);
    set_flag(&first, "step");
    training.kill_when_held(daemon, 1);
    assert_eq!(training.open_uploads(), 1);
    let daemon = Daemon::start(node);
    training.wait_until_stored(2);

    set_flag(&first, "linger");
    let stop = Process::spawn(&mut node.command(&["stop", &first]));
    node.printed(&first, "finishing");
    daemon.end(Signal::KILL);
    drop(stop);
    assert_eq!(training.stored_step(), 2);
    let daemon = Daemon::start(node);
    clear_flag(&first, "linger");
    training.assert_ends(&first, "stopped", 3);

    training.relay.hold(IN_THE_DOWNLOAD);
    let second = training.submit(OFTEN, &[]);
    training.kill_when_held(daemon, 3);
    assert_eq!(node.state(&second)["phase"], "preparing");
    let _daemon = Daemon::start(node);
    node.printed(&second, "resumed at 3\n");
    set_flag(&second, "finish");
    training.assert_ends(&second, "succeeded", 4);
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn served_the_daemon_is_killed_while_a_job_is_collected_and_delivered() {
    let training = Training::new();
    let node = &training.node;
    let daemon = Daemon::start(node);
    let collected = training.resume(0, NEVER, &[]);
    training.relay.hold(IN_THE_COLLECTION);
    set_flag(&collected, "finish");
    training.kill_when_held(daemon, 0);
    assert_eq!(first_output(&node.state(&collected))["status"], "waiting");
    let daemon = Daemon::start(node);
    training.assert_ends(&collected, "succeeded", 1);

    let delivered = training.resume(1, NEVER, &[]);
    training.relay.hold(IN_THE_SECOND_PART);
    set_flag(&delivered, "finish");
    eventually("the delivery", || (node.state(&delivered)["phase"] == "delivering").then_some(()));
    training.kill_when_held(daemon, 1);
    assert_eq!(training.open_uploads(), 1);

    // The store completes the upload, and the daemon never hears of that.
    training.relay.hold(AFTER_THE_LAST_REQUEST);
    training.kill_when_held(Daemon::start(node), 2);
    assert!(node.state(&delivered)["outcome"].is_null());
    let _daemon = Daemon::start(node);
    training.assert_ends(&delivered, "succeeded", 2);

    let last = training.resume(2, NEVER, &[]);
    node.berth(&["stop", &last]).exits(0);
    training.assert_ends(&last, "stopped", 3);
}
