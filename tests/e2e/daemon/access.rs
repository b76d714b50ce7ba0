//! Who gets in, and the API's limits.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use ed25519_dalek::SigningKey;
use serde_json::{Value, json};

use super::{Daemon, HOLD, header, node, tools};
use crate::support::{Node, Ran, job, script, shell, tls};

const GREETING: &str = "Hello Nosana Node!";

/// Made by Nosana's own package, with the time.
fn nosana_header(key: u8, message: &str) -> String {
    let program = "import { generate } from '@nosana/authorization'; import nacl from 'tweetnacl';
        const [key, message] = process.argv.slice(1), pair = nacl.sign.keyPair.fromSeed(new Uint8Array(32).fill(Number(key)));
        console.log(await generate(message, { includeTime: true }, pair.secretKey));";
    let mut node = Command::new("node");
    node.args(["--input-type=module", "-e", program, &key.to_string(), message]).current_dir(tools().join("nosana"));
    Ran::of(&mut node).exits(0).stdout.trim().into()
}

#[test]
#[ignore = "needs an engine and @nosana/authorization"]
fn every_route_and_socket_takes_the_owners_header_and_no_other() {
    let node = node("serve.requests-per-second = 10000");
    let daemon = Daemon::start(&node);
    let id = node.submit(&script("echo mine"), &[]);
    node.ended(&id);
    let own = nosana_header(7, &id);
    let wrong = nosana_header(8, &id);
    let strangers = node.try_submit(&script("true"), &[]).stdout.trim().to_owned();
    let expired = format!("{}:1700000000000", header(7, &id));
    let [unrelated, greeting, of_another_job] =
        ["Sign in to example.org", GREETING, &strangers].map(|it| header(7, it));
    let refused = [&*wrong, "", "Bearer 0123456789abcdef", "junk", &expired, &unrelated, &greeting, &of_another_job];
    let document = daemon.call("GET", "/openapi.json", "", None).exits(200).json();
    let mut tried = 0;
    for (template, item) in document["paths"].as_object().unwrap() {
        for method in ["get", "post", "delete"].into_iter().filter(|method| item.get(method).is_some()) {
            let path = |job: &str| template.replace("{job}", job).replace("{group}", "main").replace("{op}", "main");
            let status = |job: &str, header: &str| daemon.call(&method.to_uppercase(), &path(job), header, None).code;
            if ["/", "/node/info", "/openapi.json"].contains(&template.as_str()) {
                assert_eq!(status("", ""), 200);
                continue;
            }
            assert_eq!(refused.map(|header| status(&id, header)), [401; 8], "{method} {template}");
            assert_eq!([status(&strangers, &own), status("unknown", &own)], [401; 2], "{method} {template}");
            let owners = status(&id, &own);
            assert!(owners < 500 && (owners != 401) == template.starts_with("/job/"), "{method} {template}: {owners}");
            tried += 1;
        }
    }
    assert_eq!(tried, 75);
    for path in ["/flog", "/log", "/status"] {
        assert!(
            !daemon.feed(path, &id, &own).rest().0.is_empty()
                && !daemon.feed(path, &id, &daemon.operator()).rest().0.is_empty()
        );
        refused.iter().for_each(|header| assert_eq!(daemon.feed(path, &id, header).rest(), (vec![], 3000)));
        assert_eq!(daemon.feed(path, &strangers, &own).rest(), (vec![], 3000));
    }
    daemon.call("GET", "/job/unknown/results", &daemon.operator(), None).exits(404);
    node.ended(&strangers);
}

#[test]
#[ignore = "needs an engine and @nosana/authorization"]
fn the_strict_setting_wants_the_job_and_the_time_signed() {
    let node = node("serve.strict-auth = true");
    let daemon = Daemon::start(&node);
    let id = node.submit(&job([]), &[]);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let status = |message: String| {
        daemon.call("GET", &format!("/job/{id}/job-definition"), &nosana_header(7, &message), None).code
    };
    let messages = [format!("{id} {now}"), id.clone(), format!("{id} {}", now - 400_000), format!("other {now}")];
    assert_eq!(messages.map(status), [200, 401, 401, 401]);
}

#[test]
#[ignore = "needs an engine"]
fn a_signature_counts_only_if_it_names_the_job() {
    // A berth.toml from release 0.1 may have this line, which then let any signed text in.
    let node = node("serve.strict-auth = false");
    let daemon = Daemon::start(&node);
    let id = node.submit(&job([]), &[]);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let read = |message: &str| daemon.call("GET", &format!("/job/{id}/job-definition"), &header(7, message), None);
    read(&id).exits(200);
    read(&format!("{id} {now}")).exits(200);
    read(&format!("{id} {}", now - 400_000)).exits(401).prints("expired");
    read(&format!("I have seen {id}")).exits(401).prints("sign the job's id");
    read(GREETING).exits(401).prints("serve.nosana-greeting");
}

#[test]
#[ignore = "needs an engine"]
fn the_greeting_once_admitted_opens_logs_and_stop_alone() {
    let node = node("serve.nosana-greeting = true\nserve.requests-per-second = 10000");
    std::fs::write(
        node.path("wallet.json"),
        json!(SigningKey::from_bytes(&[9; 32]).to_keypair_bytes()[..]).to_string(),
    )
    .unwrap();
    let daemon = Daemon::of(&node, &mut node.command(&["serve", "--listen", "0", "--wallet", "wallet.json"]));
    let id = node.hold();
    let greeting = header(7, GREETING);
    let document = daemon.call("GET", "/openapi.json", "", None).json();
    let mut tried = 0;
    for (template, item) in document["paths"].as_object().unwrap() {
        let path = template.replace("{job}", &id).replace("{group}", "main").replace("{op}", "main");
        for method in ["get", "post", "delete"].into_iter().filter(|method| item.get(method).is_some()) {
            if template.starts_with("/job") && template != "/job/{job}/stop" {
                assert_eq!(daemon.call(&method.to_uppercase(), &path, &greeting, None).code, 401, "{method} {path}");
                tried += 1;
            }
        }
    }
    assert!(tried > 20, "{tried}");
    for path in ["/status", "/terminal"] {
        assert_eq!(daemon.feed(path, &id, &greeting).rest(), (vec![], 3000));
    }
    let stop = |job: &str, header: &str| daemon.call("POST", &format!("/job/{job}/stop"), header, None);
    for path in ["/flog", "/log"] {
        daemon.feed(path, &id, &greeting).wait_for("holding");
    }
    // The node's wallet signs the greeting for Nosana's backend, so that opens not even the node's own jobs.
    let nodes_own = node.try_submit(&job([]), &[]).exits(0).stdout.trim().to_owned();
    for (job, refused) in [(&id, header(8, GREETING)), (&id, header(7, "hello")), (&nodes_own, header(9, GREETING))] {
        stop(job, &refused).exits(401);
        assert_eq!(daemon.feed("/log", job, &refused).rest(), (vec![], 3000));
    }
    stop(&id, &greeting).exits(200);
    assert_eq!(node.ended(&id)["outcome"], "stopped");
}

#[test]
fn the_greeting_cannot_be_admitted_on_a_strict_node() {
    let node = Node::cold().with("serve.strict-auth = true\nserve.nosana-greeting = true");
    node.berth(&["gpus"]).exits(2).says("remove one of them");
}

#[test]
#[ignore = "needs an engine"]
fn bodies_rates_and_connections_are_limited_and_the_operator_still_gets_in() {
    let node = node("serve.requests-per-second = 2\nserve.connections = 2");
    let daemon = Daemon::start(&node);
    let large = format!("@{}", node.write("large.json", vec![b' '; 40 << 20]));
    Ran::of(daemon.request("POST", "/jobs", &daemon.operator()).args(["--data-binary", &large, "-w", "%{http_code}"]))
        .prints("413");
    let twenty = Ran::of(daemon.request("GET", "/?[1-20]", "").args(["-w", " %{http_code} "])).prints(" 429 ");
    assert!(twenty.stdout.matches(" 200 ").count() < 15);
    daemon.call("GET", "/jobs", &daemon.operator(), None).exits(200);

    let connect = || TcpStream::connect(daemon.field("api").trim_start_matches("http://")).unwrap();
    let idle = [connect(), connect()];
    let mut third = connect();
    third.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
    node.try_submit(&job([]), &["--follow"]).exits(0);
    assert_eq!(rustix::io::ioctl_fionread(&third).unwrap(), 0);
    drop(idle);
    third.read_exact(&mut [0; 8]).unwrap();
}

#[test]
#[ignore = "needs an engine and openssl"]
fn tls_is_a_setting_and_a_job_has_its_own_address() {
    let node = node("serve.certificate = \"cert.pem\"\nserve.key = \"key.pem\"");
    tls::make_certificate(&node.home(), &["localhost", "*.node.localhost"]);
    let daemon = Daemon::start(&node);
    let id = node.submit(&job([]), &[]);
    let port = daemon.field("api").rsplit(':').next().unwrap();
    let get = |url: String| {
        Ran::of(daemon.request("GET", &url, &header(7, &id)).arg("--cacert").arg(node.home().join("ca.pem"))).json()
    };
    assert_eq!(get(format!("https://localhost:{port}/")), daemon.field("node"));
    for site in [format!("https://{id}.node.localhost:{port}"), daemon.field("ingress").replace('*', &id)] {
        assert_eq!((get(format!("{site}/")), get(format!("{site}/job/{id}/job-definition"))), (json!(id), job([])));
    }
}

#[test]
#[ignore = "needs an engine and schemathesis"]
fn schemathesis_finds_no_server_error() {
    let node = node("serve.slots = 50");
    let daemon = Daemon::start(&node);
    let op = |id| shell(id, HOLD, json!({"execution": {"group": "g"}}));
    let live = node.submit(&job([op("a"), op("b")]), &[]);
    let ended = node.submit(&script("echo"), &[]);
    node.ended(&ended);
    // A live job's streams have no end, and the routes that end it are tried on the other.
    let user = node.berth(&["user", "add", "alice"]).exits(0).stdout;
    let [operator, user] = [daemon.operator(), format!("Bearer {}", user.trim())];
    let runs: [(&str, Value, &str); 4] = [
        (&operator, json!({}), "drain"),
        (&operator, json!({"job": ended}), "drain|^/$|^/[cmnosuw]|^/jobs$"),
        (&operator, json!({"job": live, "group": "g"}), "drain|^/$|^/[cmnosuw]|^/jobs|info|stream|(job|group)./stop"),
        (&user, json!({}), "^/job/"),
    ];
    for (authorization, fixed, left_out) in runs {
        let parameters: String =
            fixed.as_object().unwrap().iter().map(|(name, value)| format!("\"path.{name}\" = {value}\n")).collect();
        node.write("schemathesis.toml", format!("[parameters]\n{parameters}"));
        let mut run = node.program(tools().join("schemathesis/bin/schemathesis").to_str().unwrap());
        run.args([
            "run",
            &format!("{}/openapi.json", daemon.field("api")),
            "--checks",
            "not_a_server_error",
            "--seed",
            "6",
        ]);
        run.args(["--max-examples", "15", "--phases", "coverage,fuzzing", "--exclude-path-regex", left_out]);
        // The doctor runs containers, and waits for a registry.
        run.args(["--request-timeout", "120"]);
        Ran::of(run.args(["--header", &format!("Authorization: {authorization}")])).exits(0).prints(" passed");
    }
    node.berth(&["stop", &live]).exits(0);
}
