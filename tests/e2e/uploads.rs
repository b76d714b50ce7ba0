//! `--upload` with `berth run`, and with the daemon of this machine.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;
use serde_json::json;

use crate::daemon::{Daemon, HOLD, OWNER, SETTINGS};
use crate::faults::disk::SmallDisk;
use crate::support::engine::{docker, make_image_with, remains_of};
use crate::support::{Node, assert_has, error_of, eventually, job, log_of, script, shell};

pub const PROJECT: [&str; 2] = ["--upload", "project:/app"];

/// Writes a project with two files to send, and one that is ignored.
pub fn write_project(node: &Node) {
    fs::create_dir_all(node.path("project/lib")).unwrap();
    node.write("project/run.sh", "#!/bin/sh\ncat /app/lib/data\n");
    node.write("project/lib/data", "first\n");
    node.write("project/.env", "private\n");
    node.write("project/.gitignore", ".*\n");
    fs::set_permissions(node.path("project/run.sh"), Permissions::from_mode(0o555)).unwrap();
}

#[test]
#[ignore = "needs an engine"]
fn each_op_gets_a_copy_of_its_own_and_only_changes_are_sent() {
    let node = Node::new();
    write_project(&node);
    symlink("lib/data", node.path("project/inner")).unwrap();
    symlink(node.home(), node.path("project/outer")).unwrap();
    let changing =
        shell("a", "cd /app; ./run.sh; ls -A | xargs; echo spoilt > inner; rm run.sh; cat lib/data", json!({}));
    let both = job([changing, shell("b", "/app/run.sh", json!({}))]);
    let ran = node.start(&both, &PROJECT).finish().exits(0).says("`outer` is a link that leads outside");
    let ran = ran.says("2 ignored; sent 2 files");
    assert_eq!(ran.ops().iter().map(log_of).collect::<Vec<_>>(), ["first\ninner lib run.sh\nspoilt\n", "first\n"]);
    assert_eq!(fs::read_to_string(node.path("project/lib/data")).unwrap(), "first\n");
    assert_eq!(remains_of(ran.json()["id"].as_str().unwrap()), [""; 0]);

    let run = || node.start(&script("/app/run.sh"), &PROJECT).finish().exits(0);
    run().says("sent 0 files");
    node.write("project/lib/data", "second\n");
    assert_eq!(log_of(&run().says("sent 1 file ").ops()[0]), "second\n");
    node.berth(&["prune"]).exits(0).prints("files that operator uploaded");
    run().says("sent 2 files");
}

#[test]
#[ignore = "needs an engine"]
fn a_folder_and_a_file_belong_to_the_images_user_and_hide_what_the_image_has() {
    make_image_with("local/uploader:1", &["USER 1000:100"], |root| {
        fs::create_dir_all(root.join("app")).unwrap();
        fs::write(root.join("app/stale"), "of the image").unwrap();
    });
    let text = "cd /app && echo >> run.sh && mkdir lib/new new && touch out/made && echo more >> /etc/job/a.toml \
        && stat -c %u:%g . run.sh lib/data /etc/job/a.toml | uniq && ls | xargs && cat /etc/job/a.toml lib/a.toml";
    let args = json!({"args": {"image": "local/uploader:1", "volumes": [{"name": "out", "dest": "/app/out"}]}});
    let files = ["--upload", "a.toml:/etc/job/a.toml", "--upload", "a.toml:/app/lib/a.toml"];
    for config in ["", "containers.read-only-root = true"] {
        let node = Node::new().with(config);
        write_project(&node);
        node.write("a.toml", "given\n");
        let ran = node.start(&job([shell("main", text, args.clone())]), &[&PROJECT[..], &files].concat()).finish();
        assert_eq!(log_of(&ran.exits(0).ops()[0]), "1000:100\nlib new out run.sh\ngiven\nmore\ngiven\n");
    }
}

#[test]
#[ignore = "needs an engine"]
fn a_copy_goes_with_its_container() {
    let node = Node::new().with(SETTINGS);
    write_project(&node);
    let running = node.start(&job([shell("a", "true", json!({})), shell("b", HOLD, json!({}))]), &PROJECT);
    let id = node.job_that_printed("holding");
    let copies =
        || docker(&["volume", "ls", "-q"]).lines().filter(|it| it.starts_with(&format!("{id}-upload"))).count();
    eventually("the first op's copy to go", || (copies() == 1).then_some(()));
    node.release(&id);
    running.finish().exits(0);
    assert_eq!(copies(), 0);
}

#[test]
#[ignore = "needs an engine"]
fn mistakes_are_named() {
    let node = Node::new();
    write_project(&node);
    let with = |args: &[&str]| node.start(&script("true"), args).finish().exits(2);
    with(&["--upload", "project"]).says("LOCAL:TARGET");
    with(&["--upload", "absent:/app"]).says("cannot upload absent");
    with(&[PROJECT, PROJECT].concat()).says("`/app` is given twice");
    let clashing = job([shell("main", "true", json!({"args": {"volumes": [{"name": "v", "dest": "/app"}]}}))]);
    let ops = node.start(&clashing, &PROJECT).finish().exits(1).ops();
    assert_has(error_of(&ops[0]), "something else is mounted there");

    node.configure("cache.min-free = \"1000TiB\"");
    node.write("project/lib/data", "more");
    with(&PROJECT).says("the node's disk has no room for it");
}

#[test]
#[ignore = "needs an engine"]
fn a_queued_job_keeps_its_upload_through_a_prune_and_a_crash() {
    let node = Node::new().with(format!("{SETTINGS}serve.slots = 1"));
    write_project(&node);
    node.try_submit(&script("true"), &PROJECT).exits(2).says("no daemon runs");
    let daemon = Daemon::start(&node);
    let running = node.submit(&script(&format!("echo own > /app/note; {HOLD}; cat /app/note")), &PROJECT);
    node.printed(&running, "holding");
    node.write("project/lib/data", "second\n");
    let queued = node.submit(&script("/app/run.sh"), &PROJECT);
    fs::remove_dir_all(node.path("project")).unwrap();
    daemon.end(Signal::KILL);
    node.berth(&["prune"]).exits(0);

    let _daemon = Daemon::start(&node);
    assert_eq!(log_of(&node.release(&running)["opStates"][0]), "holding\nreleased\nown\n");
    assert_eq!(log_of(&node.ended(&queued)["opStates"][0]), "second\n");
    assert_eq!(node.berth(&["rerun", &queued, "-f"]).exits(0).stdout, "second\n");
    let blobs_left = || crate::support::files_holding(&node.home().join("cache/uploads"), "second").len();
    eventually("the upload to be pruned", || (node.berth(&["prune"]).code == 0 && blobs_left() == 0).then_some(()));
    node.berth(&["rerun", &queued]).exits(2).says("submit the job again with --upload");
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn a_low_disk_evicts_the_uploads_that_no_job_needs() {
    let node = Node::new().with(format!("{SETTINGS}cache.min-free = \"4MiB\""));
    let _disk = SmallDisk::at(node.home().join("cache"), 48);
    write_project(&node);
    let _daemon = Daemon::start(&node);
    let submit = |byte: u8, text: &str, owner: &[&str]| {
        node.write("project/weights", vec![byte; 10 << 20]);
        node.try_submit(&script(text), &[&PROJECT[..], owner].concat()).exits(0)
    };
    let stranger = ["--owner", OWNER];
    let held = submit(1, HOLD, &[]).stdout;
    submit(2, "true", &[&stranger[..], &["-f"]].concat());
    for byte in 3..6 {
        submit(byte, "true", &["-f"]);
    }
    submit(1, "true", &["-f"]).says("sent 0 files");
    submit(2, "true", &[&stranger[..], &["-f"]].concat()).says("sent 3 files");
    assert_eq!(node.release(held.trim())["outcome"], "succeeded");
}
