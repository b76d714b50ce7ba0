//! Who gets a file from a peer.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{Fleet, TOKEN, Version};
use crate::resources::listed;
use crate::support::{Ran, files_holding, free_address, job, log_of, script, shell};

/// Reads the first download that is announced from now on, as any client of the server can. Gives its subject and text.
fn overhear(fleet: &Fleet) -> impl FnOnce() -> (String, Value) + use<> {
    let mut line = TcpStream::connect(&fleet.nats.url["nats://".len()..]).unwrap();
    line.write_all(b"CONNECT {\"verbose\":false}\r\nSUB berth.download.* 1\r\nPING\r\n").unwrap();
    let mut lines = BufReader::new(line).lines().map(Result::unwrap);
    lines.find(|line| line == "PONG").unwrap();
    move || {
        let head = lines.find(|line| line.starts_with("MSG")).unwrap();
        (head.split(' ').nth(1).unwrap().into(), serde_json::from_str(&lines.next().unwrap()).unwrap())
    }
}

fn private_model(fleet: &Fleet, token: &str) -> Value {
    let mut file = fleet.origin.file("private", Version::Digest);
    file["token"] = token.into();
    // The same source makes it the same file, whoever asks.
    file["source"] = "the vault".into();
    let mut spec = listed([file]);
    spec["private"] = true.into();
    spec["target"] = "/model".into();
    spec
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_private_file_goes_to_no_stranger_and_to_no_job_that_its_origin_refuses() {
    let fleet = Fleet::start();
    let address = free_address();
    let port = address.rsplit_once(':').unwrap().1;
    let [holder] = fleet.members(["holder"], &format!("cache.peer-listen = \"0.0.0.0:{port}\""));
    let [other] = fleet.members(["other"], "");
    let announced = overhear(&fleet);
    fleet.check(fleet.pull("holder", &private_model(&fleet, TOKEN)), "private");
    assert_eq!(files_holding(&fleet.nats.client.path("streams"), TOKEN), [""; 0]);

    let (subject, contact) = announced();
    let path = format!("/files/{}", subject.rsplit_once('.').unwrap().1);
    let ask = |scheme: &str, path: &str, token: &str| {
        let mut curl = holder.node.program("curl");
        curl.args([
            "-sk",
            "--noproxy",
            "*",
            "-w",
            "%{http_code}",
            "-r",
            "0-99",
            &format!("{scheme}://{address}{path}"),
        ]);
        curl.args([
            "-H",
            &format!("authorization: Bearer {token}"),
            "-H",
            "berth-proof: guess",
            "-H",
            "berth-rank: 99",
        ]);
        Ran::of(&mut curl).stdout
    };
    let token = contact["token"].as_str().unwrap();
    assert_eq!([ask("https", &path, ""), ask("https", &path, &"0".repeat(64)), ask("https", "/", "")], ["401"; 3]);
    assert!(ask("http", &path, token).ends_with("000"));
    // One who has read the fleet's messages is let in, and still lacks the file's key.
    assert_eq!([ask("https", "/", token), ask("https", &path, token)], ["204", "404"]);
    assert!(!std::fs::read_to_string(holder.node.path("work.log")).unwrap().contains(token));

    let reading = |token: &str| {
        let args = json!({"args": {"resources": [private_model(&fleet, token)]}});
        let id = fleet.nats.submit(&job([shell("main", "wc -c < /model/private", args)]), &["--pool", "other"]);
        fleet.nats.ended(&id)
    };
    let refused = reading("wrong");
    assert_eq!(refused["outcome"], "failed");
    crate::support::assert_has(crate::support::error_of(&refused["opStates"][0]), "403");
    let has_model = || !files_holding(&other.node.home().join("cache"), &fleet.origin.model[..2048]).is_empty();
    assert!(!has_model());
    assert_eq!(log_of(&reading(TOKEN)["opStates"][0]).trim(), "16777216");
    assert!(has_model());
    assert_eq!(fleet.origin.downloads("private"), 1);

    // The port is open at every address of the machine, and the job's gateway is one.
    let probe = script(&format!("nc -w 3 $(ip route | awk '/default/ {{ print $3 }}') {port} </dev/null"));
    let probed = fleet.nats.ended(&fleet.nats.submit(&probe, &["--pool", "other"]));
    assert_eq!(probed["opStates"][0]["exitCode"], 1);
    let unguarded = fleet.node("network.firewall = \"off\"");
    unguarded.run(&probe).exits(0);
}
