//! `berth cp` with a running job.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{node, one_op};
use crate::daemon::HOLD;
use crate::support::engine::make_image_with;

#[test]
#[ignore = "needs an engine"]
fn files_go_both_ways_and_belong_to_the_containers_user() {
    make_image_with("local/copies:1", &["USER 1000:1000"], |_| {});
    let node = node("");
    let running =
        node.start(&one_op(HOLD, json!({"image": "local/copies:1", "work_dir": "/work"})), &["--name", "lab"]);
    let id = node.job_that_printed("holding");
    let inside = |text: &str| node.berth(&["exec", &id, "sh", "-c", text]).exits(0).stdout;
    fs::create_dir_all(node.path("code/deep")).unwrap();
    node.write("code/deep/a b", "one\n");
    symlink("/etc/passwd", node.path("code/outward")).unwrap();
    node.berth(&["cp", "code", "lab:"]).exits(0).says("`outward` is a link that leads outside");
    node.berth(&["cp", "code/.", "lab:/tmp"]).exits(0);
    node.berth(&["cp", "code/deep/a b", "lab:renamed"]).exits(0);
    assert_eq!(
        inside("echo two >> 'code/deep/a b'; ls code; cat /tmp/deep/* renamed; stat -c %u renamed"),
        "deep\none\none\n1000\n"
    );

    node.berth(&["cp", "lab:code", "back"]).exits(0);
    node.berth(&["cp", "lab:/work/code/.", "merged/"]).exits(0);
    assert_eq!([node.read("back/deep/a b"), node.read("merged/deep/a b")], ["one\ntwo\n"; 2]);
    node.berth(&["cp", "lab:/absent", "."]).exits(2).says("nothing is at `/absent`");
    node.berth(&["cp", "code", "lab:/absent/code"]).exits(2).says("there is no folder");
    node.berth(&["cp", "-r", "code", "lab:/dev/shm"]).exits(2).says("use `scp`");
    node.berth(&["cp", "absent", "lab:"]).exits(2).says("cannot read absent");
    node.berth(&["cp", "code", "back"]).exits(2).says("exactly one side");

    node.release(&id);
    running.finish().exits(0);
    node.berth(&["cp", "code", "lab:"]).exits(2).says("no running container");
    node.berth(&["cp", "lab:code", "."]).exits(2).says("only what an op lists in `outputs` stays");
}

#[test]
#[ignore = "needs an engine"]
fn a_copy_writes_through_no_link_on_either_side() {
    let node = node("");
    ["shared", "elsewhere", "here"].iter().for_each(|name| fs::create_dir(node.path(name)).unwrap());
    node.configure(format!("containers.stop-grace = 0\ndata.folders.corpus = {:?}", node.path("shared")));
    let text =
        format!("mkdir -p /out/sub; echo planted > /out/sub/a; ln -s /data /tmp/link; ln -s /data /out/way; {HOLD}");
    let running = node.start(&one_op(&text, json!({"folders": [{"name": "corpus", "dest": "/data"}]})), &[]);
    let id = node.job_that_printed("holding");
    symlink(node.path("elsewhere"), node.path("here/sub")).unwrap();
    node.berth(&["cp", &format!("{id}:/out/."), "here"]).exits(1).says("a file or a link is in this folder's place");

    fs::create_dir_all(node.path("tree/way")).unwrap();
    node.write("tree/way/b", "new");
    node.berth(&["cp", "tree/way/b", &format!("{id}:/data")]).exits(2).says("read-only");
    node.berth(&["cp", "tree/way/b", &format!("{id}:/tmp/link")]).exits(2).says("read-only");
    node.berth(&["cp", "tree/way/b", &format!("{id}:/tmp/link/c")]).exits(2);
    node.berth(&["cp", "tree/.", &format!("{id}:/out")]);
    assert_eq!(["elsewhere", "shared"].map(|name| fs::read_dir(node.path(name)).unwrap().count()), [0, 0]);
    node.release(&id);
    running.finish().exits(0);
}
