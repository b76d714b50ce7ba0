//! An image whose user is not root can write wherever Berth has made a folder for it.

use std::fs;

use serde_json::{Value, json};

use crate::resources::{config, listed};
use crate::support::engine::make_image_with;
use crate::support::{Node, assert_has, error_of, job, log_of, shell};

fn image_of(name: &str, user: &str) -> String {
    let image = format!("local/{name}:1");
    make_image_with(&image, &[&format!("USER {user}")], |root| {
        fs::create_dir_all(root.join("etc")).unwrap();
        fs::create_dir_all(root.join("home/app")).unwrap();
        fs::write(root.join("etc/passwd"), "root:x:0:0::/:/bin/sh\napp:x:1000:100::/home/app:/bin/sh\n").unwrap();
        std::os::unix::fs::chown(root.join("home/app"), Some(1000), Some(100)).unwrap();
    });
    image
}

fn weights_at(target: &str) -> Value {
    let mut resource = listed([json!({"path": "weights", "content": "heavy"})]);
    resource["target"] = target.into();
    resource
}

#[test]
#[ignore = "needs an engine"]
fn volumes_the_working_folder_and_the_folders_above_a_resource_are_the_users() {
    let args = json!({"args": {
        "image": image_of("named-user", "app"),
        "volumes": [{"name": "out", "dest": "/results/out"}],
        "resources": [weights_at("/home/app/.cache/hub/model")],
        "work_dir": "/home/app/work/here",
    }});
    let folders = "/results /results/out /home/app/.cache /home/app/.cache/hub /home/app/work .";
    let script =
        format!("for it in {folders}; do touch $it/new; done; stat -c %u:%g {folders} /home; cat ~/.cache/*/*/w*");
    let op = Node::new().with(config(&[], "")).run(&job([shell("main", &script, args)])).exits(0).ops().remove(0);
    assert_eq!(log_of(&op), "1000:100\n".repeat(6) + "0:0\nheavy");
}

#[test]
#[ignore = "needs an engine"]
fn ops_of_several_users_share_a_volume_even_on_a_read_only_root() {
    let writing = |id: &str, image: &str, work_dir: &str| {
        let args = json!({"image": image, "volumes": [{"name": "v", "dest": "/v"}], "work_dir": work_dir});
        shell(id, &format!("touch {id} && find /v -type f | sort | xargs"), json!({"args": args}))
    };
    let ops = [
        writing("root", crate::support::IMAGE, "/v"),
        writing("first", &image_of("first-user", "2001"), "/v/own"),
        writing("second", &image_of("second-user", "2002:7"), "/v"),
    ];
    let ops = Node::new().with("containers.read-only-root = true").run(&job(ops)).exits(0).ops();
    assert_eq!(log_of(&ops[2]), "/v/own/first /v/root /v/second\n");
}

#[test]
#[ignore = "needs an engine"]
fn a_working_folder_that_cannot_be_made_is_explained() {
    let ops = [
        shell("file", "true", json!({"args": {"work_dir": "/bin/busybox/here"}})),
        shell("resource", "true", json!({"args": {"work_dir": "/data/new", "resources": [weights_at("/data")]}})),
    ];
    for op in Node::new().with(config(&[], "")).run(&job(ops)).exits(1).ops() {
        assert_has(error_of(&op), "help: `work_dir` cannot be made");
    }
}
