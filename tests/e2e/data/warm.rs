//! Warm caches.

use std::fs;

use serde_json::{Value, json};

use super::{node, one_op};
use crate::daemon::Daemon;
use crate::support::engine::make_image_with;
use crate::support::{job, log_of, shell};

const COUNTS: &str = "mkdir -p ~/.cache/huggingface ~/.cache/pip && echo run >> ~/.cache/huggingface/runs \
    && wc -l < ~/.cache/huggingface/runs";

/// An image whose user is not root, and which has a file in one of the caches' folders.
fn make_app(name: &str) {
    make_image_with(name, &["USER app"], |root| {
        fs::create_dir_all(root.join("etc")).unwrap();
        fs::write(root.join("etc/passwd"), "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n").unwrap();
        fs::create_dir_all(root.join("home/app/.ollama")).unwrap();
        fs::write(root.join("home/app/.ollama/model"), format!("of {name}\n")).unwrap();
        std::os::unix::fs::chown(root.join("home/app"), Some(1000), Some(1000)).unwrap();
    });
}

#[test]
#[ignore = "needs an engine"]
fn a_cache_is_kept_for_each_owner_and_repository_and_hides_nothing() {
    ["local/warm:1", "local/warm:2", "local/warm-other:1"].into_iter().for_each(make_app);
    let node = node("");
    let _daemon = Daemon::start(&node);
    let on = |image: &str| one_op(&format!("{COUNTS}; cat ~/.ollama/model"), json!({"image": image}));
    let as_operator = |job: &Value| node.try_submit(job, &["-f"]).exits(0).stdout;
    assert_eq!(as_operator(&on("local/warm:1")), "1\nof local/warm:1\n");
    assert_eq!(as_operator(&on("local/warm:2")), "2\nof local/warm:2\n");
    assert_eq!(as_operator(&on("local/warm-other:1")), "1\nof local/warm-other:1\n");
    let strangers = node.ended(&node.submit(&on("local/warm:1"), &[]));
    assert_eq!(log_of(&strangers["opStates"][0]), "1\nof local/warm:1\n");

    // The ops of one job share the cache too.
    let args = json!({"args": {"image": "local/warm:1"}});
    let both = node.run(&job([shell("a", COUNTS, args.clone()), shell("b", COUNTS, args)])).exits(0).ops();
    assert_eq!([log_of(&both[0]), log_of(&both[1])], ["3\n", "4\n"]);
    let covered = json!({"image": "local/warm:1", "volumes": [{"name": "own", "dest": "/home/app/.cache"}]});
    assert_eq!(as_operator(&one_op(COUNTS, covered)), "1\n");

    node.berth(&["volume", "list"]).exits(0).prints("local/warm:.cache/huggingface");
    node.berth(&["prune"]).exits(0).prints("local/warm:.cache/huggingface of operator");
    assert_eq!(as_operator(&on("local/warm:1")), "1\nof local/warm:1\n");
}

#[test]
#[ignore = "needs an engine"]
fn the_list_is_a_setting_and_a_cache_is_evicted_like_any_other() {
    let counts =
        one_op("mkdir -p ~/.pip; echo run >> ~/.pip/runs; wc -l < ~/.pip/runs", json!({"env": {"HOME": "/tmp"}}));
    let second_run = |settings: &str| {
        let node = node(settings);
        node.run(&counts).exits(0);
        log_of(&node.run(&counts).exits(0).ops()[0])
    };
    assert_eq!(second_run(""), "1\n");
    assert_eq!(second_run("data.warm = [\".pip\"]"), "2\n");
    assert_eq!(second_run("data.warm = [\".pip\"]\ncache.max-size = 1"), "1\n");
}
