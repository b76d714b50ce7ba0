//! The limits of `docs/limits.md`, at their edges and just past them, with little memory to spare.
//! Those of plugin calls, the API, logs and archives are tried beside their features.

use std::fs::File;

use serde_json::{Value, json};

use crate::resources::{config, listed};
use crate::support::server::{Reply, Server};
use crate::support::{Node, Process, Ran, job, script, shell};

const MIB: usize = 1 << 20;

impl Node {
    fn capped(&self, args: &[&str]) -> std::process::Command {
        let mut sh = self.program("sh");
        sh.args(["-c", "ulimit -d 524288; exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_berth")]).args(args);
        sh
    }

    /// `attempt` passes with `limit`, and with one more exits with `code` and says `wanted`.
    #[track_caller]
    fn has_edge(&self, limit: usize, (code, wanted): (i32, &str), attempt: impl Fn(usize) -> Ran) {
        attempt(limit).exits(0);
        let refused = attempt(limit + 1).exits(code).says(wanted);
        assert!(refused.stderr.len() < 4000, "{:.4000}", refused.stderr);
    }

    #[track_caller]
    fn validates_up_to(&self, limit: usize, wanted: &str, text: impl Fn(usize) -> String) {
        self.has_edge(limit, (2, wanted), |size| {
            Ran::of(&mut self.capped(&["validate", self.write("job", text(size))]))
        });
    }
}

fn padded(text: String, size: usize) -> String {
    " ".repeat(size - text.len()) + &text
}

fn with_meta(value: Value) -> String {
    let mut job = script("true");
    job["meta"] = json!({"extra": value});
    job.to_string()
}

fn with_op(extra: Value) -> String {
    job([shell("a", "true", extra)]).to_string()
}

fn values_in(value: &Value) -> usize {
    1 + value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|it| it.values()))
        .map(values_in)
        .sum::<usize>()
}

#[test]
fn of_a_file() {
    let node = Node::offline();
    node.validates_up_to(4 * MIB, "limit of 4 MiB", |size| padded(script("true").to_string(), size));
    node.validates_up_to(64, "limit of 64", |depth| with_meta((2..depth).fold(json!(0), |inner, _| json!([inner]))));
    let others = values_in(&serde_json::from_str(&with_meta(json!([]))).unwrap());
    node.validates_up_to(200_000, "limit of 200000", |count| with_meta(json!(vec![0; count - others])));
    node.validates_up_to(1024, "limit of 1024 bytes", |size| with_meta(json!({"k".repeat(size): 0})));
}

#[test]
fn of_a_job() {
    let node = Node::offline().with(config(&[], ""));
    let ops = |count| job((0..count).map(|id| shell(&format!("op{id}"), "true", json!({}))));
    node.validates_up_to(1000, "limit of 1000", |count| ops(count).to_string());
    node.validates_up_to(256, "longer than 256", |size| job([shell(&"i".repeat(size), "true", json!({}))]).to_string());
    node.validates_up_to(63, "pass 64 MiB", |count| {
        let mut job = ops(count);
        job["global"] = json!({"env": Value::from_iter((0..16).map(|key| (format!("K{key}"), "v".repeat(MIB / 16))))});
        job.to_string()
    });
    let results = |count| Value::from_iter((0..count).map(|name| (format!("r{name}"), "x")));
    node.validates_up_to(256, "at most 256 results", |count| with_op(json!({"results": results(count)})));
    node.validates_up_to(4096, "longer than 4096", |size| with_op(json!({"results": {"r": "x".repeat(size)}})));
    let with_args = |args: Value| with_op(json!({"args": args}));
    node.validates_up_to(256, "256", |count| with_args(json!({"expose": Vec::from_iter(1..=count)})));
    node.validates_up_to(256, "256", |count| {
        with_args(json!({"expose": [{"port": 80, "health_checks": vec![json!({"type": "tcp"}); count]}]}))
    });
    node.validates_up_to(256, "256", |count| {
        let resource = |number| json!({"type": "listed", "target": format!("/r{number}")});
        with_args(json!({"resources": Vec::from_iter((0..count).map(resource))}))
    });
    node.validates_up_to(200, "cannot name a volume", |size| {
        job([json!({"type": "container/create-volume", "id": "v", "args": {"name": "n".repeat(size)}})]).to_string()
    });
}

#[test]
fn of_a_resource() {
    let server = Server::start(|request| match request.target[1..].parse::<usize>().unwrap() {
        0 => Reply::file(request, b"arrived", "1"),
        left => Reply::redirect(&format!("/{}", left - 1)),
    });
    let node = Node::offline().with(config(&[&server], ""));
    let pull = |file: Value| Ran::of(&mut node.capped(&["resource", "pull", &listed([file]).to_string()]));
    let at = |path: String| pull(json!({"path": path}));
    node.has_edge(255, (1, "over 255 bytes"), |size| at("p".repeat(size)));
    node.has_edge(64, (1, "64 levels"), |depth| at(vec!["p"; depth].join("/")));
    node.has_edge(2048, (1, "2,048 bytes"), |size| {
        at(format!("{}/", "p".repeat(199)).repeat(10) + &"p".repeat(size - 2000))
    });
    let behind = |hops| pull(json!({"path": "f", "url": format!("{}/{hops}", server.origin())}));
    node.has_edge(10, (1, "more than 10 times"), behind);
}

#[test]
fn of_the_operators_files() {
    let node = Node::offline();
    node.has_edge(MIB, (2, "limit of 1 MiB"), |size| {
        node.configure(padded(String::new(), size));
        Ran::of(&mut node.capped(&["plugin", "list"]))
    });
    node.configure("");
    node.has_edge(64 << 10, (2, "64 KiB"), |size| {
        let input = File::open(node.path(node.write("secret", "s".repeat(size)))).unwrap();
        Process::spawn(node.capped(&["secret", "set", "S"]).stdin(input)).finish()
    });
    let add_profile = |name: &str, more: &[&str]| {
        Ran::of(node.capped(&["worker", "profile", "add", name, "--image", "x"]).args(more))
    };
    node.has_edge(40, (2, "40"), |size| add_profile(&"n".repeat(size), &[]));
    add_profile("large", &["--env", &format!("K={}", "v".repeat(64 << 10))]).exits(2).says("limit of 64 KiB");

    let sparse = |name, size: usize| File::create(node.path(name)).unwrap().set_len(size as u64).unwrap();
    sparse("large.wasm", 256 * MIB + 1);
    Ran::of(&mut node.capped(&["plugin", "add", "large.wasm", "--yes"])).exits(2).says("limit of 256 MiB");
    sparse("case.toml", 32 * MIB + 1);
    let component = crate::support::repository().join("plugins/dist/tcp.wasm");
    let tested = Ran::of(node.capped(&["plugin", "test", "case.toml", "--component"]).arg(component));
    crate::support::assert_has(&(tested.stdout + &tested.stderr), "limit of 32 MiB");
}
