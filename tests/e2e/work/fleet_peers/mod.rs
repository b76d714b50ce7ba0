//! A fleet's nodes share their downloads, and a job goes where its files are.

mod access;
mod faults;
mod placement;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use super::Working;
use super::nats_server::Nats;
use crate::resources::{MIB, config, described, listed, noise};
use crate::support::server::{Reply, Request, Server};
use crate::support::{Node, Process, Ran, eventually};

const TOKEN: &str = "open-sesame";

/// What the listing says of the model, beside its size.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    Digest,
    Etag,
}

/// A server of one model, under any path. Below `/private` it wants [`TOKEN`].
struct Origin {
    server: Server,
    model: Arc<Vec<u8>>,
    /// While this is set, no request for the second half of the model is answered.
    is_holding: Arc<AtomicBool>,
}

impl Origin {
    fn start() -> Self {
        let model = Arc::new(noise(23, 16 * MIB));
        let is_holding = Arc::new(AtomicBool::new(false));
        let content = model.clone();
        let holds = is_holding.clone();
        let server = Server::start(move |request: &Request| {
            if request.target.starts_with("/private") && request.header("x-token") != Some(TOKEN) {
                return Reply::new(403, "no entry");
            }
            if request.range().is_some_and(|(first, _)| first >= content.len() / 2) {
                eventually("the test to let go", || (!holds.load(SeqCst)).then_some(()));
            }
            Reply::file(request, &content, "v1")
        });
        Self { server, model, is_holding }
    }

    fn hold(&self, is_holding: bool) {
        self.is_holding.store(is_holding, SeqCst);
    }

    fn file(&self, path: &str, version: Version) -> Value {
        let mut file = described(&self.server, path, &self.model);
        if version == Version::Etag {
            file.as_object_mut().unwrap().remove("sha256");
            file["etag"] = "v1".into();
        }
        file
    }

    fn spec(&self, path: &str, version: Version) -> Value {
        let mut spec = listed([self.file(path, version)]);
        spec["name"] = path.into();
        spec
    }

    /// How many downloads of `path` have begun here. Each begins with a request for the whole file.
    fn downloads(&self, path: &str) -> usize {
        self.server.requests().iter().filter(|it| it.target[1..] == *path && it.range().is_none()).count()
    }
}

/// A node that is in a pool of its own name, and in `all`.
struct Member {
    working: Working,
    node: Node,
}

impl Member {
    /// Waits until the first half of the model is in its partial file.
    #[track_caller]
    fn has_half_of(&self, origin: &Origin) {
        let half = &origin.model[..origin.model.len() / 2];
        eventually("half of the model", || {
            let mut partials = fs::read_dir(self.node.home().join("cache/partial")).ok()?.flatten();
            partials.find(|it| fs::read(it.path()).is_ok_and(|content| content.starts_with(half)))
        });
    }
}

struct Fleet {
    nats: Nats,
    origin: Origin,
}

impl Fleet {
    fn start() -> Self {
        let origin = Origin::start();
        Self { nats: Nats::start(&config(&[&origin.server], ""), ""), origin }
    }

    fn node(&self, settings: &str) -> Node {
        Node::new().with(config(&[&self.origin.server], settings))
    }

    fn join(&self, name: &str, node: Node) -> Member {
        Member { working: self.nats.worker(&node, &["--name", name, "--pool", name, "--pool", "all"]), node }
    }

    fn members<const N: usize>(&self, names: [&str; N], settings: &str) -> [Member; N] {
        let members = names.map(|name| self.join(name, self.node(settings)));
        members.iter().for_each(|member| drop(member.working.logged("working")));
        members
    }

    fn begin_pull(&self, pool: &str, spec: &Value) -> Process {
        let args = ["resource", "pull", "--json", "--nats", &self.nats.url, "--pool", pool, &spec.to_string()];
        Process::spawn(&mut self.nats.client.command(&args))
    }

    fn pull(&self, pool: &str, spec: &Value) -> Ran {
        self.begin_pull(pool, spec).finish()
    }

    /// Checks that each node of a pull has the right model at `path`. Gives the MiB that each took from the origin.
    #[track_caller]
    fn check(&self, pulled: Ran, path: &str) -> Vec<u64> {
        let of_node = |node: &Value| {
            let resource = &node["resources"][0];
            let content = fs::read(Path::new(resource["path"].as_str().unwrap()).join(path)).unwrap();
            assert!(content == *self.origin.model, "{} has wrong bytes", node["name"]);
            (resource["downloadedBytes"].as_u64().unwrap() - resource["peerBytes"].as_u64().unwrap()) >> 20
        };
        pulled.exits(0).json()["nodes"].as_array().unwrap().iter().map(of_node).collect()
    }
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn cold_nodes_cost_the_origin_one_copy_and_none_waits_for_a_whole_download() {
    let fleet = Fleet::start();
    let members = fleet.members(["a", "b", "c", "d"], "");
    for (path, version) in [("by-digest", Version::Digest), ("by-etag", Version::Etag)] {
        fleet.origin.hold(true);
        let pulling = fleet.begin_pull("all", &fleet.origin.spec(path, version));
        members.iter().for_each(|member| member.has_half_of(&fleet.origin));
        fleet.origin.hold(false);
        let mut from_origin = fleet.check(pulling.finish(), path);
        from_origin.sort();
        assert_eq!((from_origin, fleet.origin.downloads(path)), (vec![0, 0, 0, 16], 1));
    }

    // Small files are shared too, and so is a file that is at two paths.
    let small = Server::start(|request| Reply::file(request, request.target.as_bytes(), "v1"));
    let file = |number: usize| {
        let name = format!("file-{}", number % 40);
        let mut file = described(&small, &name, format!("/{name}").as_bytes());
        file["path"] = format!("at-{number}").into();
        file
    };
    drop(members);
    let _members = ["e", "f", "g"].map(|name| {
        let node = Node::new().with(config(&[&small], ""));
        let working = fleet.nats.worker(&node, &["--pool", "small", "--name", name]);
        working.logged("working");
        Member { working, node }
    });
    let nodes = fleet.pull("small", &listed((0..41).map(file))).exits(0).json();
    for node in nodes["nodes"].as_array().unwrap() {
        let folder = Path::new(node["resources"][0]["path"].as_str().unwrap());
        assert!(
            (0..41).all(|n| fs::read_to_string(folder.join(format!("at-{n}"))).unwrap() == format!("/file-{}", n % 40))
        );
    }
    assert_eq!(small.requests().iter().filter(|it| it.range().is_none()).count(), 41);
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_fleet_is_warmed_by_pool_and_a_node_shares_what_it_had_before_unless_told_not_to() {
    let fleet = Fleet::start();
    let [first, second] = ["first", "second"].map(|path| fleet.origin.spec(path, Version::Etag));
    fleet.pull("all", &first).exits(2).says("no node works this queue");
    let veteran = fleet.node(&format!("required.resources = [{:?}]", first.to_string()));
    veteran.berth(&["resource", "pull"]).exits(0);
    let hermit = fleet.node("cache.peers = false");
    hermit.berth(&["resource", "pull", &second.to_string()]).exits(0);
    let others = [fleet.join("veteran", veteran), fleet.join("hermit", hermit)];
    others.iter().for_each(|member| drop(member.working.logged("working")));
    let _new = fleet.members(["new"], "");

    assert_eq!(fleet.check(fleet.pull("new", &first), "first"), [0]);
    assert_eq!(fleet.check(fleet.pull("new", &second), "second"), [16]);
    assert_eq!(fleet.check(fleet.pull("hermit", &first), "first"), [16]);

    // With `work.nats`, the word after `--nats` is the resource.
    fleet.nats.client.configure(format!("work.nats = {:?}", fleet.nats.url));
    let ran = fleet.nats.client.berth_with_input(&["resource", "pull", "--nats", "-"], second.to_string()).exits(0);
    ran.prints("veteran has second, 16 MiB: 0 B from the origin, 16 MiB from peers");
    let required = fleet.nats.berth(&["resource", "pull"]).exits(1).prints("veteran has first");
    required.says("on hermit, new: berth.toml requires nothing");
    fleet.pull("nwe", &first).exits(2).says("the pool `nwe` has no node").says("`new`");
    let wrong = fleet.pull("new", &json!({"type": "nonsense"})).exits(1).says("on new:").says("nonsense");
    assert_eq!(wrong.json()["nodes"][0]["resources"], json!([]));
}
