//! Each template, unchanged, at its real work. `cargo xtask` first makes, builds and tests them, since some toolchains
//! need a network and an engine's tests have none. It leaves each in `KIND/LANGUAGE` of the folder `BERTH_TEST_TEMPLATES`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::engine::docker;
use crate::support::server::{Reply, Server};
use crate::support::tls::TlsFront;
use crate::support::{IMAGE, Node, Ran, assert_has, job, log_of, shell};

/// A node to which a built template has been added.
struct Added {
    node: Node,
    folder: PathBuf,
}

impl Added {
    fn new(built: &Path) -> Self {
        let node = Node::new().with("containers.stop-grace = 0\n");
        // A debug build would take half a minute to compile a Python or JavaScript plugin again.
        let compiled = fs::read_dir(built.join("home/compiled")).unwrap().flatten();
        for file in compiled.filter(|file| file.path().is_file()) {
            fs::copy(file.path(), node.home().join("compiled").join(file.file_name())).unwrap();
        }
        let folder = built.join("my-plugin");
        node.berth(&["plugin", "add", "--yes", folder.join("plugin.wasm").to_str().unwrap()]).exits(0);
        Self { node, folder }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap()
    }

    fn run_job(&self) -> Ran {
        self.node.berth(&["run", self.folder.join("job.yaml").to_str().unwrap()])
    }

    /// Lets the plugin reach `server` under this name, as an operator would.
    fn reach(&self, host: &str, server: &Server) -> TlsFront {
        let front = TlsFront::start(&[host], server);
        self.node.configure_more(&front.config);
        front
    }
}

fn in_each_language(kind: &str, check: impl Fn(&Added)) {
    docker(&["tag", IMAGE, "busybox"]);
    let templates = std::env::var("BERTH_TEST_TEMPLATES").expect("run this test with `cargo xtask authoring`");
    let built = Vec::from_iter(fs::read_dir(Path::new(&templates).join(kind)).unwrap().flatten());
    assert!(!built.is_empty());
    for language in built {
        println!("using {}", language.path().display());
        check(&Added::new(&language.path()));
    }
}

#[test]
#[ignore = "needs an engine, and the built templates"]
fn an_operation_runs_its_container() {
    in_each_language("operation", |plugin| drop(plugin.run_job().exits(0).prints("hello, world")));
}

#[test]
#[ignore = "needs an engine, and the built templates"]
fn a_resource_is_mounted() {
    in_each_language("resource", |plugin| drop(plugin.run_job().exits(0).prints("hello, world")));
}

#[test]
#[ignore = "needs an engine, and the built templates"]
fn a_health_check_holds_a_dependent_back_until_the_page_is_right() {
    // The page is wrong for the first two probes.
    let serve = r#"mkdir /tmp/cgi-bin; cd /tmp/cgi-bin
        printf '#!/bin/sh\necho; [ $(wc -l < probes) -lt 2 ] && echo loading || echo ready; echo >> probes' > index.cgi
        touch probes; chmod +x index.cgi; httpd -h /tmp; until [ -e /shared/done ]; do sleep 0.1; done"#;
    let exposed = json!([{"port": 80, "health_checks": [{"type": "my-plugin", "contains": "ready"}]}]);
    let volumes = json!([{"name": "shared", "dest": "/shared"}]);
    let server = shell("server", serve, json!({"args": {"expose": exposed, "volumes": volumes}}));
    let after = json!({"args": {"volumes": volumes}, "execution": {"depends_on": ["server"]}});
    let client = shell("client", "wget -qO- http://%%ops.server.host%%/; touch /shared/done", after);
    let job = job([server, client]);
    in_each_language("health", |plugin| {
        plugin.node.berth(&["validate", plugin.folder.join("job.yaml").to_str().unwrap()]).exits(0);
        let ran = plugin.node.run(&job).exits(0).says("the page does not say `ready`");
        assert_eq!(log_of(&ran.ops()[1]), "ready\n");
    });
}

#[test]
#[ignore = "needs an engine, nginx, and the built templates"]
fn a_publisher_stores_an_output() {
    in_each_language("publisher", |plugin| {
        let server = Server::start(|request| Reply::new(if request.method == "PUT" { 201 } else { 404 }, ""));
        // The plugin's table is the last one.
        plugin.node.configure_more("grants.http = [\"https://files.example\"]");
        let _front = plugin.reach("files.example", &server);
        plugin.run_job().exits(0);
        let stored = server.requests().into_iter().filter(|request| request.method == "PUT");
        let stored = Vec::from_iter(stored.map(|request| (request.target, request.body)));
        assert_eq!(stored, [("/results/greeting.txt".to_owned(), b"hello\n".to_vec())]);
    });
}

#[test]
#[ignore = "needs an engine, nginx, and the built templates"]
fn a_provider_lists_a_clouds_offers() {
    in_each_language("provider", |plugin| {
        let server = Server::start(|request| match (request.target.as_str(), request.header("authorization")) {
            ("/offers", Some("Bearer made-up")) => {
                Reply::new(200, json!({"offers": [{"id": "small", "gpu": "RTX 4090", "price": 0.5}]}).to_string())
            }
            _ => Reply::new(401, ""),
        });
        let _front = plugin.reach("api.cloud.example", &server);
        plugin.node.berth(&["worker", "providers"]).exits(0).prints("`berth secret set CLOUD_API_KEY`");
        plugin.node.berth_with_input(&["secret", "set", "CLOUD_API_KEY"], "made-up").exits(0);
        plugin.node.berth(&["worker", "offers", "--cloud", "my-plugin"]).exits(0).prints("RTX 4090");
    });
}

#[test]
#[ignore = "needs an engine, and the built templates"]
fn a_notifier_delivers_a_test_event() {
    in_each_language("notifier", |plugin| {
        let server = Server::start(|_| Reply::new(204, ""));
        plugin.node.configure_more(&plugin.read("notify.toml").replace("127.0.0.1:8000", &server.authority));
        plugin.node.berth(&["notify", "test"]).exits(0);
        assert_has(&String::from_utf8_lossy(&server.requests()[0].body), ": this is a test");
    });
}

#[test]
#[ignore = "needs an engine, and the built templates"]
fn an_admission_rule_allows_one_job_and_refuses_another() {
    in_each_language("admission", |plugin| {
        plugin.run_job().exits(0).prints("allowed");
        let refused = plugin.node.run(&job([shell("greet", "echo allowed", json!({}))]));
        assert_ne!(refused.says(&format!("{IMAGE} is not allowed here")).code, 0);
    });
}
