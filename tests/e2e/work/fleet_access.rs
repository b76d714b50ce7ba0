//! Credentials and TLS for NATS. None of it needs an engine.

use super::nats_server::Nats;
use crate::support::tls::make_certificate;
use crate::support::{Node, free_address};

/// The NKey of 32 bytes that are all 7: its seed, and its public key.
const NKEY: [&str; 2] = [
    "SUAAOBYHA4DQOBYHA4DQOBYHA4DQOBYHA4DQOBYHA4DQOBYHA4DQOBZ5FE",
    "UDVEU3DD4KOFECV66VIHWEZOYX4ZKR3WV27L464SIIPOU2IUI3JCYSJF",
];

#[test]
fn a_server_that_is_not_there_is_named_without_its_password() {
    let node = Node::cold();
    let address = free_address();
    let refusal = node
        .berth(&["jobs", "--nats", &format!("nats://me:hunter2@{address}")])
        .exits(2)
        .says(&format!("nats://{address}"));
    assert!(!refusal.stderr.contains("hunter2"));
    node.berth(&["nodes"]).exits(2).says("work.nats");
}

#[test]
#[ignore = "needs nats-server"]
fn a_password_a_token_or_a_key_opens_the_queue() {
    let [seed, public] = NKEY;
    let nats =
        Nats::start("", &format!("authorization {{ users = [{{user: me, password: \"p@ss\"}}, {{nkey: {public}}}] }}"));
    nats.berth(&["jobs"]).exits(2).says("NATS_USER and NATS_PASSWORD");
    nats.client.berth(&["jobs", "--nats", &nats.url.replace("//", "//me:p%40ss@")]).exits(0);
    std::fs::write(nats.client.home().join("seed"), format!("\u{FEFF}{seed}\r\n")).unwrap();
    nats.client.configure(format!("nats.credentials = \"seed\"\nwork.nats = {:?}", nats.url));
    nats.client.berth(&["jobs", "--nats"]).exits(0);
    nats.client.configure("");
    for (name, value) in [("NATS_USER", "me"), ("NATS_PASSWORD", "p@ss")] {
        nats.client.berth_with_input(&["secret", "set", name], value).exits(0);
    }
    nats.berth(&["nodes"]).exits(0);
    let nats = Nats::start("", "authorization { token: open }");
    crate::support::Ran::of(nats.client.command(&["nodes", "--nats", &nats.url]).env("NATS_TOKEN", "open")).exits(0);
}

#[test]
#[ignore = "needs nats-server and OpenSSL"]
fn tls_checks_the_server_and_shows_the_clients_certificate() {
    let folder = tempfile::tempdir().unwrap();
    make_certificate(folder.path(), &["localhost"]);
    let [ca, certificate, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| folder.path().join(name));
    let nats = Nats::start(
        "",
        &format!("tls {{ cert_file: {certificate:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true }}"),
    );
    let jobs = |config: &str| {
        nats.client.configure(config);
        nats.client.berth(&["jobs", "--nats", &nats.url.replace("nats://127.0.0.1", "tls://localhost")])
    };
    jobs("").exits(2).says("nats.ca-file");
    jobs(&format!("nats.ca-file = {ca:?}")).exits(2).says("nats.certificate");
    jobs(&format!("nats = {{ ca-file = {ca:?}, certificate = {certificate:?}, key = {key:?} }}")).exits(0);
}
