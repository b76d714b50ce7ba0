//! A job downloads a model by itself with the real `huggingface_hub`, from a hub that counts what it sends.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{node, one_op};
use crate::daemon::{Daemon, OWNER};
use crate::resources::{MIB, noise};
use crate::support::engine::{add_python, make_image, sh};
use crate::support::log_of;
use crate::support::server::{Reply, Request, Server};

/// It is put on the loopback interface of the engine's own network namespace, since a job cannot reach 127.0.0.1.
const HUB_ADDRESS: &str = "192.168.80.1";
const IMAGE: &str = "local/hub-client:1";
const COMMIT: &str = "2222222222222222222222222222222222222222";
const WEIGHT_BYTES: usize = 4 * MIB;
/// Says how many models the default cache has, and then prints the digest of the weights.
const DOWNLOAD: &str = r#"echo cached $(ls -d ~/.cache/huggingface/hub/models--* 2> /dev/null | wc -l)
    folder=$(python -c 'import huggingface_hub; print(huggingface_hub.snapshot_download("me/model"))' 2> /tmp/log)
    sha256sum < $folder/model.safetensors || cat /tmp/log"#;

/// Has the model `me/model`, whose only file is its weights.
fn hub(request: &Request, weights: &[u8], sent_bytes: &AtomicUsize) -> Reply {
    let digest = hex::encode(Sha256::digest(weights));
    let size = weights.len();
    match request.target.split('?').next().unwrap().replace(COMMIT, "main").as_str() {
        "/api/models/me/model/revision/main" => {
            let model = json!({"id": "me/model", "sha": COMMIT, "siblings": [{"rfilename": "model.safetensors"}]});
            Reply::new(200, model.to_string())
        }
        "/api/models/me/model/tree/main" => {
            let lfs = json!({"oid": digest, "size": size, "pointerSize": 132});
            let file = json!({"type": "file", "path": "model.safetensors", "size": size, "oid": COMMIT, "lfs": lfs});
            Reply::new(200, json!([file]).to_string())
        }
        "/me/model/resolve/main/model.safetensors" => {
            let reply = Reply::file(request, weights, &digest).header("x-repo-commit", COMMIT);
            if request.method == "GET" {
                sent_bytes.fetch_add(reply.body.len(), SeqCst);
            }
            reply
        }
        _ => Reply::new(404, ""),
    }
}

#[test]
#[ignore = "needs an engine, in a network namespace of its own, and huggingface_hub"]
fn a_second_run_takes_no_weights_from_the_hub_and_another_owner_starts_cold() {
    make_image(IMAGE, |root| {
        add_python(root, "hub", &[]);
        fs::create_dir(root.join("etc")).unwrap();
        fs::write(root.join("etc/passwd"), "root:x:0:0::/root:/bin/sh\n").unwrap();
    });
    sh(&format!("ip address replace {HUB_ADDRESS}/32 dev lo"));
    let weights = noise(1, WEIGHT_BYTES);
    let digest = hex::encode(Sha256::digest(&weights));
    let sent_bytes = Arc::new(AtomicUsize::new(0));
    let counter = sent_bytes.clone();
    let server = Server::start_on(HUB_ADDRESS, move |request| hub(request, &weights, &counter));
    let node = node(&format!("network.allow = [{:?}]", server.authority));
    let _daemon = Daemon::start(&node);
    let env = json!({"HF_ENDPOINT": server.origin(), "HF_HUB_DISABLE_TELEMETRY": "1"});
    let job = one_op(DOWNLOAD, json!({"image": IMAGE, "env": env}));

    // Gives the bytes of the weights that the hub has sent to this run.
    let run = |args: &[&str], cached_models: usize| {
        let state = node.ended(node.try_submit(&job, args).exits(0).stdout.trim());
        assert_eq!(log_of(&state["opStates"][0]), format!("cached {cached_models}\n{digest}  -\n"));
        sent_bytes.swap(0, SeqCst)
    };
    assert_eq!(run(&[], 0), WEIGHT_BYTES);
    let asked_before = server.requests().len();
    assert_eq!(run(&[], 1), 0);
    assert!(server.requests().len() > asked_before, "the client used its cache only for want of a hub");
    assert_eq!(run(&["--owner", OWNER], 0), WEIGHT_BYTES);
    assert_eq!(run(&["--owner", OWNER], 1), 0);
}
