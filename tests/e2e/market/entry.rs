//! What a node needs in order to enter a market, and `berth wallet` and `berth market`.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Host, PRICE, Rig, SETUP_RENT, SOL};
use crate::daemon::{OWNER, SETTINGS};
use crate::support::{Process, assert_has, eventually, free_address, script};

#[test]
#[ignore = "needs an engine and the market's rig"]
fn a_node_with_too_little_sol_says_what_it_needs_and_waits_for_that() {
    let rig = Rig::start();
    let host = Host::new(&rig);
    let needed = 8_421_600 + 3 * 100_000;
    host.fund(5_000_000, None);
    let job = host.post(&script("true"), 600);
    let receiver = crate::notify::Receiver::start();
    host.node.configure_more(&receiver.table(""));
    let working = host.work(&["--max-tasks", "1"]);
    assert_eq!(receiver.event("sol.low")["data"], json!({"wallet": host.address, "network": "devnet"}));
    let line = working.logged("the wallet has 0.005 SOL, and needs 0.0087216 SOL");
    assert_eq!(line["help"], format!("send at least 0.0037216 SOL to {} on devnet", host.address));
    assert_eq!(host.calls(), "");
    let configure = ["plugin", "configure", "s3", "--set", "endpoint=http://127.0.0.1:1"];
    host.node.berth(&configure).exits(0).prints("goes on as before until you start it again");
    host.fund(needed, None);
    working.finish().exits(0);
    assert_eq!(rig.result(&job)["status"], "success");
    host.assert_has_left(needed);

    std::fs::remove_file(host.node.home().join("node-key.json")).unwrap();
    host.node.berth(&["wallet"]).prints("node-key.json; back it up").says(&format!("wallet was {}", host.address));
}

#[test]
#[ignore = "needs an engine and the market's rig"]
fn a_gated_market_takes_a_stake_that_the_operator_makes_and_a_verified_token() {
    let rig = Rig::start();
    let host =
        Host::in_market(&rig, json!({"jobPrice": PRICE, "nodeAccessKey": OWNER, "nodeStakeMinimum": 1_115_068_493}));
    let berth = |args: &[&str]| host.node.berth(args);
    host.fund(SOL, Some(1_500_000_000));
    host.work(&[])
        .finish()
        .exits(2)
        .says("asks for a stake of 1115.068493 xNOS")
        .says("`berth wallet stake 1000 --network devnet`");
    berth(&["market"]).exits(0).prints("0.36 NOS an hour").prints("does not fit").prints("holds no token");
    berth(&["wallet", "stake", "1000"]).exits(2).says("add --yes");
    berth(&["wallet", "stake", "1501", "--yes"]).exits(2).says("the wallet has 1500 NOS");
    assert_eq!(host.calls(), "");
    host.fund(1_000_000, None);
    berth(&["wallet", "stake", "400", "--yes"]).exits(2).says("send at least 0.00375624 SOL");
    host.fund(4_756_240, None);
    berth(&["wallet", "stake", "400", "--yes"]).exits(0).says("14 days");
    host.fund(SOL, None);

    // A command that is cut short and run again stakes once.
    let cut_short = |amount, fault: &str| {
        host.faults(json!({fault: 1000}));
        let staking = Process::spawn(&mut host.node.command(&["wallet", "stake", amount, "--yes"]));
        eventually("the stake to be sent", || (host.faults(json!({}))["counts"][fault] != 1000).then_some(()));
        drop(staking);
        host.faults(json!({fault: 0}));
    };
    cut_short("600", "drop");
    berth(&["wallet"]).prints("may still go through");
    berth(&["wallet", "--network", "mainnet"]).exits(2).says("cluster is not mainnet");
    // It may have been cut short on purpose, so it is not sent again.
    let is_status = |call: &&Value| call[1] == "getSignatureStatuses";
    let looks = || host.faults(json!({}))["calls"].as_array().unwrap().iter().filter(is_status).count();
    let before = looks();
    let again = Process::spawn(&mut host.node.command(&["wallet", "stake", "600", "--yes"]));
    eventually("a look at the stake", || (looks() > before).then_some(()));
    rig.control("expire", json!({}));
    again.finish().exits(1).says("the earlier stake was not confirmed, and the stake is now 400 NOS");
    berth(&["wallet", "stake", "600", "--yes"]).exits(0);
    berth(&["wallet"])
        .exits(0)
        .prints(&host.address)
        .prints("500 NOS")
        .prints("1000 NOS for 14 days (1115.068493 xNOS)");

    rig.control("token", json!({"collection": OWNER, "owner": host.address, "verified": false}));
    rig.control("token", json!({"collection": host.market, "owner": host.address}));
    host.work(&[]).finish().exits(2).says(&format!("holds no token of the collection {OWNER}"));
    rig.control("token", json!({"collection": OWNER, "owner": host.address}));
    let working = host.work(&[]);
    working.logged("queued");
    berth(&["wallet"]).prints(&format!("queued in  {}", host.market));
    let market = berth(&["market", &host.market, "--json"]).exits(0).json();
    assert_eq!(json!([market["fits"], market["queue"]]), json!([true, {"jobs": 0, "nodes": 1, "position": 1}]));
    // The same holds if the node has seen the first one land.
    cut_short("1", "processed");
    working.end(Signal::TERM).exits(0);
    berth(&["wallet", "stake", "1", "--yes"]).exits(1).says("the earlier stake has gone through");
    assert_eq!(host.calls(), "stake topup work topup stop");
    assert_eq!([&host.on_chain()["nos"], &host.on_chain()["stake"]], [499_000_000, 1_001_000_000]);
}

#[test]
#[ignore = "needs an engine and the market's rig"]
fn a_setup_that_cannot_earn_is_refused_before_anything_is_spent() {
    let rig = Rig::start();
    let host = Host::in_market(&rig, json!({"jobType": 255}));
    let refused = |args: &[&str], why: &str| drop(host.work(args).finish().exits(2).says(why));
    refused(&[], "its queue takes no one");
    refused(&["--network", "mainnet"], "the RPC server's cluster is not mainnet");
    refused(&["--market", OWNER], &format!("there is no market at {OWNER} on devnet"));
    refused(&["--market", "nosana"], "is not an address");
    refused(&["--ipfs-gateway", &host.url("/ipfs/")], "ends in /ipfs");
    refused(&["--ipfs-api", &host.url("/gateway")], "cannot pin results: kubo's API answered 404");
    let working = host.work(&["--ipfs-gateway", &format!("http://{}", free_address())]);
    working.logged("cannot read definitions through --ipfs-gateway: cannot reach the IPFS gateway");
    working.end(Signal::TERM).exits(0);
    let working = host.work(&["--ipfs-gateway", &host.url("/mistyped")]);
    working.logged("cannot read definitions through --ipfs-gateway: the IPFS gateway answered 404");
    working.end(Signal::TERM).exits(0);
    let working = host.work(&["--rpc", &host.url("/mistyped")]);
    working.logged("the RPC server answered 404 Not Found; check its URL in --rpc");
    working.end(Signal::TERM).exits(0);
    refused(&["--accept-agreement"], "give --backend URL");
    assert_eq!(host.on_chain()["lamports"], SOL);
}

#[test]
#[ignore = "needs an engine and the market's rig"]
fn secrets_can_hold_the_rpc_url_and_pinatas_token_and_reach_no_message() {
    let rig = Rig::start();
    let host = Host::new(&rig);
    let key = "0123456789abcdef";
    let store = |name: &str, value: &str| drop(host.node.berth_with_input(&["secret", "set", name], value).exits(0));
    host.node.configure(format!(
        "{SETTINGS}serve.listen = 0\nwork.market = {:?}\n[market]\nnetwork = \"devnet\"\nipfs-gateway = {:?}\npinata-api = \"{}/pinata\"",
        host.market, host.url(""), rig.origin
    ));
    store("SOLANA_RPC", &format!("http://{}/{key}?api-key={key}", free_address()));
    let mut said = host.node.berth(&["wallet"]).exits(2).says("cannot reach the RPC server").says(&host.address).stderr;
    store("SOLANA_RPC", &host.url(&format!("/rpc?api-key={key}")));
    host.work(&[]).finish().exits(2).says("no service is named for that").says("PINATA_JWT");
    store("PINATA_JWT", key);
    said += &host.work(&[]).finish().exits(2).says("Pinata answered 401").stderr;
    store("PINATA_JWT", "the-rigs-own-token");
    host.faults(json!({"echo": 4}));
    let job = host.post(&script("true"), 600);
    said += &host.work(&["--max-tasks", "1", "--verbose"]).finish().exits(0).stderr;
    assert_has(&said, "no such key in");
    assert!(!said.contains(key) && !said.contains("the-rigs-own-token"), "{said}");
    assert_eq!(rig.result(&job)["status"], "success");
    assert_eq!(host.on_chain()["lamports"], SOL - SETUP_RENT - host.fees());
}
