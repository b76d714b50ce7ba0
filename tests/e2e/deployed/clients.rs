//! OpenAI's and gRPC's own clients, through the ingress.

use std::sync::Once;

use serde_json::{Value, json};

use super::node;
use crate::daemon::Daemon;
use crate::support::{Node, Ran, engine, job, repository, shell, tls, tools};

const IMAGE: &str = "local/serving:1";

fn server(model: &str) -> Value {
    static MADE: Once = Once::new();
    MADE.call_once(|| {
        engine::make_image(IMAGE, |root| {
            engine::add_python(root, "serving", &["grpc", "typing_extensions.py"]);
            std::fs::copy(repository().join("tests/serving/server.py"), root.join("server.py")).unwrap();
        });
    });
    let args = json!({"image": IMAGE, "env": {"MODEL": model}, "expose": [80, 81]});
    job([shell("server", "exec python /server.py", json!({"args": args}))])
}

#[track_caller]
fn ask(node: &Node, script: &str, args: &[&str], keys: &[(&str, &str)]) {
    let mut python = node.program(tools().join("serving/bin/python").to_str().unwrap());
    Ran::of(python.arg(repository().join("tests/serving").join(script)).args(args).envs(keys.iter().copied())).exits(0);
}

#[test]
#[ignore = "needs an engine and OpenAI's client"]
fn openais_client_reaches_each_model_that_its_key_opens_at_one_address() {
    let node = node("");
    let _daemon = Daemon::start(&node);
    let one = node.deploy(&server("org/one"), "one", &["--model", "org/one", "--idle", "300ms"]);
    node.deploy(&server("two"), "two", &["--model", "two"]);
    node.deploy(&server("free"), "free", &["--model", "free", "--no-key"]);
    node.try_deploy(&server("two"), "again", &["--model", "two"]).exits(2).says("the service two has the model");
    let both = node.service(&["key", "add", "one", "two"]).exits(0).stdout;
    node.until_asleep("one");
    let keys = [("KEY_OF_ONE", one.key.as_deref().unwrap()), ("KEY_OF_BOTH", both.trim())];
    ask(&node, "ask_models.py", &[node.show("one")["openaiUrl"].as_str().unwrap()], &keys);
    node.remove(&["one", "two", "free"]);
}

#[test]
#[ignore = "needs an engine and gRPC"]
fn grpc_streams_both_ways_with_and_without_tls() {
    let node = node("ingress = {certificate = \"../cert.pem\", key = \"../key.pem\"}");
    tls::make_certificate(&node.path(""), &["echo.localhost"]);
    let _daemon = Daemon::start(&node);
    let service = node.deploy(&server("none"), "echo", &["--port", "81", "--listen", "0", "--idle", "300ms"]);
    node.until_asleep("echo");
    let port_of = |url: &str| url.rsplit(':').next().unwrap().to_owned();
    let key = [("KEY", service.key.as_deref().unwrap())];
    ask(&node, "ask_grpc.py", &["127.0.0.1", &port_of(&service.url)], &key);
    let port = port_of(node.show("echo")["ingressUrl"].as_str().unwrap());
    ask(&node, "ask_grpc.py", &["echo.localhost", &port, "ca.pem"], &key);
    node.remove(&["echo"]);
}
