//! The example plugins, each in a real job. `cargo xtask test` builds them first.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon::{Daemon, SETTINGS};
use crate::publishers::Sender;
use crate::resources::{MIB, files_in, noise};
use crate::support::registry::Registry;
use crate::support::server::{Reply, Request, Server};
use crate::support::{
    IMAGE, Node, Process, assert_has, engine, eventually, free_address, job, log_of, repository, shell,
};

fn node_with(example: &str, options: &[&str]) -> Node {
    let node = Node::new().with("containers.stop-grace = 0\n");
    // Their compiled forms take a debug build half a minute each.
    let compiled = Path::new(env!("CARGO_TARGET_TMPDIR")).join("examples/compiled");
    let entries = fs::read_dir(compiled).expect("run this test with `cargo xtask test`").flatten();
    for file in entries.filter(|entry| entry.path().is_file()) {
        fs::copy(file.path(), node.home().join("compiled").join(file.file_name())).unwrap();
    }
    let component = repository().join(format!("examples/plugins/{example}/plugin.wasm"));
    node.berth(&[&["plugin", "add", "--yes", component.to_str().unwrap()], options].concat()).exits(0);
    node
}

/// The three routes of File Browser that the plugin uses, for one account and one file.
fn file_browser(request: &Request, archive: &[u8]) -> Reply {
    let login = serde_json::from_slice::<Value>(&request.body).ok();
    match (request.method.as_str(), request.target.as_str()) {
        ("POST", "/api/login") if login == Some(json!({"username": "node", "password": "p\"ss"})) => {
            Reply::new(200, "a.b.c")
        }
        ("POST", "/api/login") => Reply::new(403, "403 Forbidden"),
        _ if request.header("x-auth") != Some("a.b.c") => Reply::new(401, "401 Unauthorized"),
        ("GET", "/api/resources/sets/my%20cats.tar") => Reply::new(200, json!({"size": archive.len()}).to_string()),
        ("GET", "/api/raw/sets/my%20cats.tar") => Reply::file(request, archive, "1"),
        _ => Reply::new(404, "404 Not Found"),
    }
}

#[test]
#[ignore = "needs an engine"]
fn the_python_resource_logs_in_and_mounts_an_archive() {
    let mut archive = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(5);
    header.set_mode(0o644);
    archive.append_data(&mut header, "cats/one.txt", &b"meow\n"[..]).unwrap();
    let archive = archive.into_inner().unwrap();
    let server = Server::start(move |request| file_browser(request, &archive));
    let node =
        node_with("file-browser", &["--set", &format!("endpoint={}", server.origin()), "--set", "username=node"]);
    let resource = json!({"type": "file-browser", "path": "sets/my cats.tar", "target": "/data"});
    let job = job([shell("main", "cat /data/cats/one.txt", json!({"args": {"resources": [resource]}}))]);
    node.run(&job).exits(1).says("run `berth secret set FILE_BROWSER_PASSWORD`");
    node.berth_with_input(&["secret", "set", "FILE_BROWSER_PASSWORD"], "p\"ss").exits(0);
    assert_eq!(log_of(&node.run(&job).exits(0).ops()[0]), "meow\n");
    assert_eq!(server.requests().iter().filter(|request| request.method == "POST").count(), 1);
}

/// nginx as a WebDAV server for the folder `files` in `folder`, with one account.
fn webdav_server(folder: &Path, address: &str) -> Process {
    fs::create_dir(folder.join("files")).unwrap();
    fs::write(folder.join("accounts"), "node:{PLAIN}pass word\n").unwrap();
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}}
         http {{ access_log off; {} server {{
             listen {address}; root .; client_max_body_size 0; dav_methods PUT DELETE MKCOL MOVE;
             auth_basic files; auth_basic_user_file accounts;
         }} }}",
        temporary.concat()
    );
    fs::write(folder.join("nginx.conf"), config).unwrap();
    let nginx = Process::spawn(Command::new("nginx").args(["-e", "errors", "-c", "nginx.conf", "-p"]).arg(folder));
    eventually("nginx", || TcpStream::connect(address).ok());
    nginx
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx"]
async fn the_python_publisher_stores_and_replaces_files_on_webdav() {
    let folder = tempfile::tempdir().unwrap();
    let address = free_address();
    let _nginx = webdav_server(folder.path(), &address);
    let node = node_with("webdav", &["--set", &format!("endpoint=http://{address}/files"), "--set", "username=node"]);
    node.berth_with_input(&["secret", "set", "WEBDAV_PASSWORD"], "pass word").exits(0);
    let sender = Sender::on(node).await;
    let to = sender.destination(&json!("webdav://runs/1")).await;
    let contents = [("a b/é?#%.txt", b"odd".to_vec()), ("empty", Vec::new()), ("model", noise(1, 3 * MIB))];
    sender.publish(&to, &[sender.file("model", "older")]).await.unwrap();
    sender.publish(&to, &contents.each_ref().map(|(path, content)| sender.file(path, content))).await.unwrap();
    assert_eq!(to.stored_size("model").await.unwrap(), Some(3 << 20));
    let stored = files_in(&folder.path().join("files/runs/1"), "");
    assert!(stored == contents.map(|(path, bytes)| (path.to_owned(), bytes)).into());
}

#[test]
#[ignore = "needs an engine"]
fn the_javascript_check_holds_a_dependent_back_until_the_value_is_right() {
    let serve = r#"say() { echo "{\"state\": \"$1\"}" > /tmp/new; mv /tmp/new /tmp/health; }
        say loading; httpd -h /tmp; sleep 3; say ready; until [ -e /shared/done ]; do sleep 0.1; done"#;
    let exposed = json!([{"port": 80, "health_checks": [{"type": "json-status", "at": "/state", "equals": "ready"}]}]);
    let volumes = json!([{"name": "shared", "dest": "/shared"}]);
    let server = shell("server", serve, json!({"args": {"expose": exposed, "volumes": volumes}}));
    let after = json!({"args": {"volumes": volumes}, "execution": {"depends_on": ["server"]}});
    let client = shell("client", "wget -qO- http://%%ops.server.host%%/health; touch /shared/done", after);
    let ran =
        node_with("json-status", &[]).run(&job([server, client])).exits(0).says("/state is \"loading\", not \"ready\"");
    assert_eq!(log_of(&ran.ops()[1]), "{\"state\": \"ready\"}\n");
}

#[test]
#[ignore = "needs an engine"]
fn the_rust_operation_maps_over_a_list_and_ends_at_a_failure() {
    let node = node_with("container-map", &[]);
    let volumes = json!([{"name": "out", "dest": "/out"}]);
    let map = |cmd: &str, items: Value| {
        let args = json!({"image": IMAGE, "cmd": cmd, "items": items, "parallel": 2, "volumes": volumes});
        json!({"type": "container/map", "id": "map", "args": args})
    };
    // The first ends only once the last has run beside it.
    let each = "echo \"$ITEM\" > /out/$INDEX; until [ $INDEX != 0 -o -e /out/3 ]; do sleep 0.1; done";
    let gather = shell("gather", "cat /out/*", json!({"args": {"volumes": volumes}}));
    let ran = node.run(&job([map(each, json!(["a", "$(b)", 3, "d"])), gather])).exits(0);
    assert_eq!(log_of(&ran.ops()[1]), "a\n$(b)\n3\nd\n");

    let ops =
        node.run(&job([map("[ $ITEM = slow ] && exec sleep 600; exit $ITEM", json!(["slow", 7, 0]))])).exits(1).ops();
    assert_eq!(ops[0]["exitCode"], 7);
    assert_has(&log_of(&ops[0]), "item 1 failed with exit code 7");
}

#[test]
#[ignore = "needs an engine"]
fn the_sweep_stops_poor_trials_and_outlasts_a_crash() {
    let node = node_with("sweep", &[]);
    node.configure(node.config_text().replace("containers.stop-grace = 0\n", SETTINGS));
    let daemon = Daemon::start(&node);
    // A trial takes its parameters away, so that it shows if they are written again.
    let trial = r#"cd $TRIAL_DIR; rate=$(cat params.json); rm params.json; echo $rate >> starts
        for step in 1 2 3; do echo score=$((rate / 10 * step)); done
        until [ -e /sweep/go ]; do sleep 0.1; done; echo score=$rate; echo "{\"model\": \"m$rate\"}" > summary.json"#;
    // The two lesser of the good trials tie, so neither is below the median whichever ends first.
    let args = json!({"image": IMAGE, "cmd": trial, "trials": [10, 91, 20, 91, 92], "outputs": [{"path": "/sweep"}]});
    let sweep = json!({"type": "container/sweep", "id": "tune", "args": args});
    let volumes = json!({"args": {"volumes": [{"name": "sweep", "dest": "/sweep"}]}});
    let report = "echo %%ops.tune.results.best.summary.model%%; cat /sweep/*/starts; find /sweep -name params.json";
    let id = node.submit(&job([sweep, shell("report", report, volumes)]), &[]);
    node.printed(&id, "trial 0 is stopped");
    node.printed(&id, "trial 2 is stopped");
    eventually("the last trial", || (node.berth(&["logs", &id]).stdout.matches("score=27").count() == 3).then_some(()));

    daemon.end(Signal::KILL);
    engine::docker(&["exec", "--detach", &format!("{id}-0-1"), "touch", "/sweep/go"]);
    let _daemon = Daemon::start(&node);
    let ops = node.ended(&id)["opStates"].take();
    let best = json!({"trial": 4, "score": 92.0, "params": 92, "summary": {"model": "m92"}});
    let trials = json!({"finished": [1, 3, 4], "stopped": [0, 2], "failed": []});
    assert_eq!(ops[0]["results"], json!({"best": best, "trials": trials}), "{ops}");
    assert_eq!(log_of(&ops[0]).matches("is stopped").count(), 2);
    assert_eq!(ops[0]["outputs"][0]["files"], 9);
    assert_eq!(log_of(&ops[1]), "m92\n10\n91\n20\n91\n92\n");
}

#[test]
#[ignore = "needs an engine"]
fn the_admission_rule_takes_only_a_pinned_image() {
    let registry = Registry::start(false);
    let (tagged, digest) = registry.publish("pinned", "marker");
    let pinned = format!("{tagged}@{digest}");
    let node = node_with("pinned-images", &[]);
    let using = |image: &str| job([shell("main", "true", json!({"args": {"image": image}}))]);
    node.run(&using(&tagged)).exits(2).says("is not pinned");
    node.run(&using(&pinned)).exits(0);
}
