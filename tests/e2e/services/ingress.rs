use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use berth_job::container::PortRange;
use berth_job::endpoint::public_id;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{BOTH_WAYS, HTTPD, QUICK, Running, checked, curl, get_check, service, status_of, web};
use crate::support::engine::sh;
use crate::support::{Node, assert_has, eventually, free_address, job, log_of, shell, tls};

/// Sends a request's head to the ingress, and reads up to the line that holds `until`.
fn ask(url: &str, path: &str, headers: &str, until: &str) -> BufReader<TcpStream> {
    let host = url.strip_prefix("http://").unwrap();
    let mut stream = TcpStream::connect(format!("127.0.0.1:{}", host.rsplit(':').next().unwrap())).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n").unwrap();
    let mut reply = BufReader::new(stream);
    read_up_to(&mut reply, |line| line.contains(until));
    reply
}

fn read_up_to(reply: &mut impl BufRead, is_last: impl Fn(&str) -> bool) {
    assert!(reply.lines().any(|line| is_last(&line.unwrap())));
}

fn peak_mebibytes(running: &mut Running<'_>) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", running.process.child().id())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
#[ignore = "needs an engine"]
fn a_request_keeps_its_host_and_is_told_where_it_came_from() {
    for reach in BOTH_WAYS {
        let node = Node::new().with(format!("{QUICK}{reach}"));
        let running = Running::start(&node, &web(), &[]);
        let url = running.url_once("ONLINE");
        let host = url.strip_prefix("http://").unwrap();
        let port = url.rsplit(':').next().unwrap();
        assert_eq!(host, format!("{}.localhost:{port}", public_id(&running.id, 0, PortRange { first: 80, last: 80 })));
        let lies = [
            "-H",
            "X-Forwarded-For: 203.0.113.9",
            "-H",
            "X_Forwarded_User: root",
            "-H",
            "Connection: x-hop",
            "-H",
            "X-Hop: 1",
            "-H",
            "X_Real_IP: 203.0.113.9",
        ];
        let env = curl(&[&lies[..], &["-H", &format!("Host: {host}"), &format!("{url}/cgi-bin/env?a=%20")]].concat());
        for line in [
            &format!("HTTP_HOST={host}"),
            &format!("FORWARDED_HOST={host}"),
            "FORWARDED_FOR=127.0.0.1",
            "FORWARDED_PROTO=http",
            "QUERY_STRING=a=%20",
        ] {
            assert_has(&env, &format!("{line}\n"));
        }
        assert!(!env.contains("X_HOP") && !env.contains("203.0.113.9") && !env.contains("FORWARDED_USER"), "{env}");
        assert_eq!(status_of(&[&format!("{}/cgi-bin/name", url.to_lowercase())]), "200");
        assert_eq!(status_of(&[&format!("http://other.localhost:{port}")]), "404");
        assert_eq!(status_of(&[&format!("http://127.0.0.1:{port}")]), "404");
        running.stop().says(&format!("web: port 80 is ONLINE at {url}"));
    }
}

#[test]
#[ignore = "needs an engine"]
fn replies_and_uploads_are_streamed() {
    let node = Node::new().with(QUICK);
    let mut running = Running::start(&node, &web(), &[]);
    let url = running.url_once("ONLINE");
    let mut reply = ask(&url, "/cgi-bin/drip", "", "first");
    curl(&[&format!("{url}/cgi-bin/raise")]);
    read_up_to(&mut reply, |line| line == "second");

    let upload = tempfile::NamedTempFile::new().unwrap();
    let before = peak_mebibytes(&mut running);
    let path = upload.path().to_str().unwrap();
    let sum = sh(&format!("head -c 200000000 /dev/urandom | tee {path} | sha256sum"));
    assert_eq!(curl(&["-X", "POST", "-T", path, &format!("{url}/cgi-bin/sum")]), sum);
    assert!(peak_mebibytes(&mut running) < before + 50, "the upload was held in memory");
    running.stop();
}

#[test]
#[ignore = "needs an engine and websocketd"]
fn a_websocket_carries_messages_both_ways() {
    let node = Node::new().with(QUICK);
    let echo = service("echo", "websocketd --port 80 cat", checked(80, json!({"type": "tcp"})));
    let running = Running::start(&node, &job([echo]), &[]);
    // The key and its answer are the example of RFC 6455.
    let headers = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                   Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";
    let mut socket = ask(&running.url_once("ONLINE"), "/", headers, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    read_up_to(&mut socket, str::is_empty);
    socket.get_mut().write_all(b"\x81\x82\0\0\0\0hi").unwrap();
    let mut echoed = [0; 4];
    socket.read_exact(&mut echoed).unwrap();
    assert_eq!(&echoed, b"\x81\x02hi");
    running.stop();
}

#[test]
#[ignore = "needs an engine"]
fn literals_name_the_real_urls_private_ones_too() {
    let mut secret = service("secret", "httpd -f -p 8000 -h /srv", json!(["8000-8010", 9]));
    secret["args"]["private"] = true.into();
    let told = "echo told %%ops.secret.endpoint.8000-8010%% %%ops.secret.deployment_endpoint%% %%global.frps_address%%";
    let mut job = job([secret, shell("tell", told, json!({"execution": {"group": "g", "depends_on": ["secret"]}}))]);
    job["deployment_id"] = "d".into();
    let node = Node::new().with(QUICK);
    let running = Running::start(&node, &job, &[]);
    node.job_that_printed("told");
    let endpoint = running.endpoint_with("status", "UNKNOWN");
    let state = running.state();
    let [url, shared] = ["url", "deploymentUrl"].map(|key| endpoint[key].as_str().unwrap());
    assert_eq!(log_of(&state["opStates"][1]), format!("told {url} {shared} localhost\n").replace("http://", ""));
    assert_eq!((&endpoint["port"], &state["secrets"]["urlmode"]), (&json!("8000-8010"), &json!("private")));
    assert_eq!(url.find('.'), Some("http://".len() + 45));
    for url in [url, shared] {
        eventually(url, || (curl(&[&format!("{url}/cgi-bin/name")]).trim() == running.id).then_some(()));
    }
    let shut = state["secrets"][&running.id].as_object().unwrap().values().nth(1).unwrap()["url"].as_str().unwrap();
    assert_eq!(status_of(&[shut]), "502");
    running.stop();
}

#[test]
#[ignore = "needs an engine"]
fn the_domain_a_certificate_and_a_token_are_settings() {
    let node = Node::new();
    let address = free_address();
    let token = "a-token-for-this-test";
    let settings = "certificate = \"cert.pem\"\nkey = \"key.pem\"\ndomain = \"Jobs.Test\"";
    node.configure(format!("{QUICK}[ingress]\nlisten = {address:?}\ntoken = {token:?}\n{settings}"));
    node.run(&web()).exits(2).says("cannot read a certificate from");
    tls::make_certificate(&node.home(), &["*.jobs.test"]);
    let running = Running::start(&node, &web(), &[]);
    let url = running.url_once("ONLINE") + "/cgi-bin/env";
    assert!(url.starts_with("https://") && url.contains(".jobs.test:"), "{url}");
    let authority = node.home().join("ca.pem");
    let detour = format!("::{address}");
    let base = ["--cacert", authority.to_str().unwrap(), "--connect-to", &detour, &url];
    assert_eq!(status_of(&base), "401");
    assert_eq!(status_of(&[&base[..], &["--oauth2-bearer", "a-token-for-this-tesT"]].concat()), "401");
    let own = format!("X-Berth-Token: {token}");
    for how in [&["--oauth2-bearer", token][..], &["-u", &format!("anyone:{token}")], &["-H", &own]] {
        let env = curl(&[&base[..], how].concat());
        assert_has(&env, "FORWARDED_PROTO=https");
        assert!(!env.contains(token) && !env.contains("AUTHORIZATION"), "{env}");
    }
    assert_has(&curl(&[&base[..], &["-H", &own, "--oauth2-bearer", "the-jobs-own"]].concat()), "Bearer the-jobs-own");
    let ran = running.stop();
    assert!(!ran.stderr.contains(token) && !ran.stdout.contains(token));
}

#[test]
fn a_bad_setting_is_refused_without_quoting_the_token() {
    let cases = [
        ("ingress.token = 12345678901234567", "16 or more"),
        ("ingress.domain = \"https://example.org\"", "no scheme"),
        ("ingress.key = \"key.pem\"", "go together"),
        ("health.refused-interval = 0", "`health.refused-interval` is 0"),
        ("tunnel.server = \"frp.example.org\"", "missing field `image`"),
    ];
    for (toml, cause) in cases {
        assert!(!Node::cold().with(toml).berth(&["gpus"]).exits(2).says(cause).stderr.contains("1234567"));
    }
}

#[test]
#[ignore = "needs an engine"]
fn a_published_port_has_a_fixed_address() {
    let node = Node::new().with(format!("{QUICK}{}", BOTH_WAYS[1]));
    let address = free_address();
    let job = job([service("web", "httpd -f -p 8005 -h /srv", json!("8000-8010"))]);
    let refused = |publish: &str| node.start(&job, &["--publish", publish]).finish().exits(2);
    refused("wbe:8005=0").says("did you mean `web`?");
    refused("web:80=0").says("does not expose");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    refused(&format!("web:8005={}", taken.local_addr().unwrap())).says("cannot listen on");
    let running = Running::start(&node, &job, &["--publish", &format!("web:8005={address}")]);
    let name = curl(&["--retry", "30", "--retry-delay", "1", "--retry-all-errors", &format!("{address}/cgi-bin/name")]);
    assert_eq!(name.trim(), running.id);
    running.stop();
}

#[test]
#[ignore = "needs an engine"]
fn a_deployment_is_balanced_among_its_healthy_jobs_whichever_process_has_the_port() {
    // One of the jobs has another owner, and the image is only on the engine.
    let listed = "images.allow = [\"local/services\"]\n";
    let config =
        format!("{QUICK}{listed}health.continuous-interval = \"100ms\"\ningress.listen = {:?}", free_address());
    let node = Node::new().with(&config);
    let mut job: Value =
        job([service("web", &format!("touch /tmp/flag; {HTTPD}"), checked(80, get_check("/cgi-bin/flag")))]);
    job["deployment_id"] = "shared".into();
    let [mut first, second] = [(); 2].map(|()| Running::start(&node, &job, &[]));
    let urls = [&first, &second].map(|it| it.url_once("ONLINE"));
    let ids = [first.id.clone(), second.id.clone()];
    let shared =
        first.endpoint_with("status", "ONLINE")["deploymentUrl"].as_str().unwrap().to_owned() + "/cgi-bin/name";
    let answered_by = |wanted: &[String]| {
        eventually("the right jobs to answer", || {
            let names = curl(&["--retry", "9", "--retry-connrefused", &shared, &shared, &shared, &shared]);
            (names.lines().collect::<BTreeSet<_>>() == wanted.iter().map(String::as_str).collect()).then_some(())
        });
    };
    let stranger = Running::start(&node, &job, &["--owner", "another"]);
    stranger.url_once("ONLINE");
    answered_by(&ids);
    stranger.stop();
    curl(&[&format!("{}/cgi-bin/lower", urls[1])]);
    answered_by(&ids[..1]);
    curl(&[&format!("{}/cgi-bin/raise", urls[1])]);
    answered_by(&ids);
    node.configure(format!("{config}\ningress.token = \"a-token-that-the-holder-lacks\""));
    node.run(&job).exits(2).says("only if all of `[ingress]` is the same");
    Node::new().with(&config).run(&job).exits(2).says("the ingress cannot listen on");

    first.process.signal(Signal::KILL);
    first.process.finish();
    answered_by(&ids[1..]);
    assert_eq!(status_of(&[&urls[0]]), "404");
    second.stop();
}

#[test]
#[ignore = "needs an engine"]
fn a_job_behind_a_token_is_not_served_by_an_ingress_without() {
    let node = Node::new().with(QUICK);
    let open = Running::start(&node, &web(), &[]);
    node.configure(format!("{QUICK}ingress.token = \"a-token-for-this-test\""));
    let guarded = Running::start(&node, &web(), &[]);
    let urls = [&open, &guarded].map(|running| running.url_once("ONLINE"));
    let [(_, open_port), (guarded_name, _)] = urls.each_ref().map(|url| url.rsplit_once(':').unwrap());
    assert_eq!(
        curl(&[&format!("{guarded_name}:{open_port}/cgi-bin/name")]),
        "berth: no running job or service has this address\n"
    );
    open.stop();
    guarded.stop();
}

#[test]
#[ignore = "needs an engine"]
fn a_port_from_a_result_gets_its_urls() {
    let tell = shell(
        "tell",
        "echo told %%ops.web.deployment_endpoint%%",
        json!({"execution": {"group": "g", "depends_on": ["web"]}}),
    );
    let port = shell("port", "echo 80", json!({"results": {"it": "\\d+"}}));
    let mut job = job([
        port,
        service("web", HTTPD, json!([{"port": "%%ops.port.results.it%%", "health_checks": [{"type": "tcp"}]}])),
        tell,
    ]);
    job["deployment_id"] = "d".into();
    let node = Node::new().with(QUICK);
    let mut running = Running::start(&node, &job, &["--publish", "web:81=0"]);
    let host = running.process.wait_to_hear("| told ").split_whitespace().last().unwrap().to_owned();
    assert_eq!(curl(&[&format!("{host}/cgi-bin/name")]).trim(), running.id);
    running.stop().says("port 81, which this op turns out not to expose");
}
