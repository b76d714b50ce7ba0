//! `berth plugin keygen` and `sign`, a plugin's key, and a node that demands signatures.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use berth_provenance::Claims;
use serde_json::{Value, json};

use super::{assert_shows, component, patched, replace_all};
use crate::support::server::Server;
use crate::support::{Node, Ran, assert_has, fed};

impl Node {
    /// Makes a key, and gives its public line.
    pub(super) fn keygen(&self, file: &str) -> String {
        self.berth(&["plugin", "keygen", "--json", file]).exits(0).json()["key"].as_str().unwrap().into()
    }

    pub(super) fn signed<'a>(&self, file: &'a str, component: &[u8], key: &str) -> &'a str {
        self.berth(&["plugin", "sign", self.write(file, component), "--key", key]).exits(0);
        file
    }

    pub(super) fn inspected(&self, plugin: &str) -> Value {
        self.berth(&["plugin", "inspect", "--json", plugin]).exits(0).json()
    }
}

fn listed() -> Vec<u8> {
    fs::read(component("listed")).unwrap()
}

fn newer() -> Vec<u8> {
    patched("listed", "A resource", "A RESOURCE")
}

#[test]
fn a_claim_counts_as_signed_only_under_a_key_that_the_operator_gave() {
    let node = Node::offline();
    node.keygen("author");
    assert_eq!(node.path("author").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    node.berth(&["plugin", "keygen", "author"]).exits(2).says("exists already");
    let claims = Claims {
        authors: Some("Zoo Ltd\x1b[2J\n\u{202E}".into()),
        repository: Some("https://example.org/zoo".into()),
        license: Some("MIT".into()),
    };
    let claiming = claims.write_into(listed());
    let offer = |file: &str, options: &[&str]| node.berth(&[&["plugin", "add", file], options].concat()).stderr;

    let unsigned = offer(node.write("plain.wasm", &claiming), &[]);
    assert_shows(&unsigned, "signature none author its own claim: Zoo Ltd");
    assert_shows(&unsigned, "repository its own claim: https://example.org/zoo licence its own claim: MIT");
    assert!(!unsigned.contains(['\x1b', '\u{202E}']));

    let file = node.signed("signed.wasm", &claiming, "author");
    assert_shows(&offer(file, &[]), "signature proves nothing: you have not given its key");
    assert_shows(&offer(file, &[]), "licence its own claim: MIT");
    let trusted = offer(file, &["--key", "author.pub"]);
    assert_shows(&trusted, "signature good, by your key SHA256:");
    assert_shows(&trusted, "licence signed: MIT");

    node.add(file, &[]).exits(0);
    assert!(!node.config_text().contains("key ="));
    assert_eq!(node.inspected("listed")["signature"]["trusted"], false);
}

#[test]
fn a_build_writes_the_projects_author_repository_and_licence() {
    let node = Node::offline();
    let claims = "authors = ['Zoo Ltd', 'Ark Ltd']\nrepository = 'https://example.org/zoo'\nlicense = 'MIT'";
    let build = format!("[build]\ncommand = \"cp '{}' built.wasm\"\noutput = 'built.wasm'", component("listed"));
    node.write("plugin.toml", format!("language = 'none'\nkind = 'resource'\n{claims}\n{build}\n"));
    node.berth(&["plugin", "build"]).exits(0);
    let report = node.inspected("plugin.wasm");
    let found = [&report["authors"], &report["repository"], &report["license"]];
    assert_eq!(found, ["Zoo Ltd, Ark Ltd", "https://example.org/zoo", "MIT"]);
}

#[test]
fn a_changed_component_a_wrong_key_and_a_private_key_are_refused() {
    let node = Node::offline();
    node.keygen("author");
    let other = node.keygen("other");
    let file = node.signed("signed.wasm", &listed(), "author");
    node.add(file, &["--key", &other]).exits(2).says("it is signed by SHA256:").says("and its key is SHA256:");
    node.berth(&["plugin", "inspect", file, "--key", "other.pub"]).exits(2).says("is not signed by");
    node.add(&component("listed"), &["--key", "author.pub"]).exits(2).says("it is not signed");
    let private = fs::read_to_string(node.path("author")).unwrap();
    for key in ["author", &private] {
        let refusal = node.add(file, &["--key", key]).exits(2).says("a private key").stderr;
        assert!(private.lines().all(|line| !refusal.contains(line)));
    }

    let mut changed = fs::read(node.path(file)).unwrap();
    assert!(replace_all(&mut changed, b"A resource", b"A RESOURCE") > 0);
    for options in [&["--key", "author.pub"][..], &[]] {
        node.add(node.write("changed.wasm", &changed), options).exits(2).says("it was changed after it was signed");
    }
    assert_eq!(node.config_text(), "");
}

#[test]
fn a_key_holds_against_every_successor_until_the_operator_changes_it() {
    let node = Node::offline();
    let first = node.keygen("first");
    let second = node.keygen("second");
    node.add(node.signed("a.wasm", &listed(), "first"), &["--key", "first.pub"]).exits(0);
    let before = node.config_text();
    let foreign = node.signed("foreign.wasm", &newer(), "second");
    for file in [node.write("plain.wasm", newer()), foreign] {
        for options in [&["--upgrade"][..], &["--replace"], &["--replace", "--name", "other"]] {
            node.add(file, options).exits(2).says("the key of `listed` is").says("--change-key");
        }
    }
    node.add(foreign, &["--upgrade", "--key", "second.pub"]).exits(2).says("--change-key");
    assert_eq!(node.config_text(), before);

    node.add(node.signed("b.wasm", &newer(), "first"), &["--replace"]).exits(0);
    assert_has(&node.config_text(), &first);
    node.add(foreign, &["--upgrade", "--key", "second.pub", "--change-key"]).exits(0).says("CHANGES: SHA256:");
    assert_has(&node.config_text(), &second);

    let rollback = ["plugin", "rollback", "--yes", "listed", "--change-key"];
    node.berth(&rollback[..4]).exits(2).says("the key of `listed` is");
    node.berth(&rollback).exits(0).says("CHANGES: SHA256:");
    assert_has(&node.config_text(), &first);
    node.add("plain.wasm", &["--upgrade", "--change-key"]).exits(0).says("is DROPPED");
    assert!(!node.config_text().contains("key ="));
}

#[test]
fn a_table_written_by_hand_is_held_to_its_key_and_so_is_another_node() {
    let node = Node::offline();
    let author = node.keygen("author");
    let other = node.keygen("other");
    let file = node.path(node.signed("a.wasm", &listed(), "author"));
    for (key, state) in [(&author, "on"), (&other, "broken")] {
        node.configure(format!("[plugins.listed]\nsource = {file:?}\nkey = \"{key} a comment\"\n"));
        assert_eq!(node.inspected("listed")["state"], state);
    }

    node.configure("");
    let server = Server::saying(fs::read(file).unwrap());
    node.add(&format!("{}/a.wasm", server.origin()), &["--key", &author]).exits(0);
    Node::offline().with(node.config_text()).berth(&["plugin", "add"]).exits(0).prints("fetched 1 plugin");
    let misled = Node::offline().with(node.config_text().replace(&author, &other));
    misled.berth(&["plugin", "add"]).exits(2).says("the component is refused");
    assert!(misled.files_in("plugins").is_empty());
}

#[test]
fn a_node_that_demands_signatures_loads_and_adds_no_other_plugin() {
    let node = Node::offline();
    let author = node.keygen("author");
    node.keygen("other");
    node.add(node.write("a.wasm", listed()), &[]).exits(0);
    node.configure(format!("trust.plugin-keys = [{author:?}]\n{}grants.secrets = [\"MINE\"]\n", node.config_text()));
    let report = node.inspected("listed");
    assert_eq!((&report["state"], &node.inspected("s3")["state"]), (&json!("broken"), &json!("on")));
    assert_has(report["reason"].as_str().unwrap(), "it is not signed, and this node demands a key");

    node.add("a.wasm", &[]).exits(2).says("`trust.plugin-keys`");
    node.add(node.signed("a.wasm", &listed(), "other"), &["--key", "other.pub"]).exits(2).says("`trust.plugin-keys`");
    node.add(node.signed("a.wasm", &listed(), "author"), &[]).exits(0).says("good, by your key");
    assert_eq!(node.grants_given("listed"), ["MINE"]);
    node.berth(&["plugin", "rollback", "--yes", "--change-key", "listed"]).exits(2).says("`trust.plugin-keys`");
}

#[test]
#[ignore = "needs ssh-keygen"]
fn openssh_accepts_berths_signatures_and_berth_accepts_its_keys_and_signatures() {
    let node = Node::offline();
    let ssh_keygen = |args: &[&str]| Ran::of(node.program("ssh-keygen").args(args)).exits(0);
    node.keygen("own");
    ssh_keygen(&["-y", "-f", "own"]).prints(fs::read_to_string(node.path("own.pub")).unwrap().trim());
    ssh_keygen(&["-t", "ecdsa", "-N", "", "-f", "ecdsa"]);
    ssh_keygen(&["-t", "rsa", "-b", "2048", "-N", "", "-f", "rsa"]);
    ssh_keygen(&["-t", "ed25519", "-N", "open sesame", "-a", "1", "-f", "locked"]);
    node.write("askpass", "#!/bin/sh\necho open sesame\n");
    fs::set_permissions(node.path("askpass"), fs::Permissions::from_mode(0o700)).unwrap();

    for key in ["own", "ecdsa", "rsa", "locked"] {
        let mut sign = node.command(&["plugin", "sign", node.write("a.wasm", listed()), "--key", key]);
        Ran::of(sign.env("SSH_ASKPASS", node.path("askpass")).env("SSH_ASKPASS_REQUIRE", "force")).exits(0);
        let public = format!("{key}.pub");
        let report = node.berth(&["plugin", "inspect", "--json", "a.wasm", "--key", &public]).exits(0).json();
        assert_eq!(report["signature"]["trusted"], true);

        let bytes = fs::read(node.path("a.wasm")).unwrap();
        let (signed, section) = bytes.split_at(report["signature"]["signedBytes"].to_string().parse().unwrap());
        node.write("a.sig", &section[memchr::memmem::find(section, b"-----BEGIN").unwrap()..]);
        node.write("signers", format!("author {}", fs::read_to_string(node.path(&public)).unwrap()));
        let verify = ["-Y", "verify", "-n", "berth-plugin", "-I", "author", "-f", "signers", "-s", "a.sig"];
        let verified = fed(node.program("ssh-keygen").args(verify), signed).exits(0);
        verified.prints(report["signature"]["fingerprint"].as_str().unwrap());
    }
}
