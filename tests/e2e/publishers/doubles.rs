//! Checking a destination, and what follows from a store's refusals, which doubles give.

use std::sync::atomic::{AtomicBool, Ordering};

use berth_publish::{PublishErrorKind, plan};
use serde_json::json;

use super::Sender;
use crate::support::server::{Reply, Server};
use crate::support::{Node, assert_has};

fn stored() -> Reply {
    Reply::new(200, "").header("etag", "\"e\"")
}

fn refusal(status: u16, code: &str) -> Reply {
    Reply::new(status, format!("<Error><Code>{code}</Code><Message>As it says</Message></Error>"))
}

async fn sender_to(server: &Server) -> Sender {
    Sender::on(Node::offline().with(format!("plugins.s3.settings.endpoint = {:?}", server.origin()))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_destination_is_placed() {
    let sender = Sender::on(Node::offline()).await;
    for (to, at, said) in [
        (json!(7), "", "text or an object"),
        (json!("ftp://host/folder"), "", "no enabled plugin knows"),
        (json!("s3://"), "", "no bucket's name"),
        (json!({"url": "s3://b"}), "/type", "`type` is missing"),
        (json!({"type": "HF"}), "/type", "unknown type"),
        (json!({"type": "S3", "url": "s3://b", "files": []}), "/files", "unknown key"),
        (json!({"type": "S3", "url": "https://me:password@host/b"}), "/url", "credentials belong in `IAM`"),
    ] {
        let (destination, problems) = plan(&sender.plugins, &to, Vec::new()).await;
        assert!(destination.is_none(), "{to}");
        assert_eq!(problems[0].at, at, "{to}");
        assert_has(&problems[0].message, said);
    }
    let literal = "%%ops.first.results.place%%";
    for (to, at) in
        [(json!(literal), ""), (json!({"type": literal}), "/type"), (json!({"type": "S3", "url": literal}), "/url")]
    {
        assert_eq!(plan(&sender.plugins, &to, vec![at.into()]).await.1, [], "{to}");
    }
    let destination = sender.destination(&json!("s3://bucket/prefix/")).await;
    assert_eq!([destination.type_name(), destination.name()], ["S3", "s3://bucket/prefix"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn bytes_go_only_where_the_plugin_may_connect() {
    let ungranted = Server::start(|_| stored());
    let elsewhere = ungranted.origin();
    let redirecting = Server::start(move |_| Reply::new(307, "").header("location", &elsewhere));
    let sender = sender_to(&redirecting).await;
    let files = [sender.file("a", "1")];
    let to = sender.destination(&json!({"type": "S3", "url": format!("{}/b", ungranted.origin())})).await;
    let error = sender.publish(&to, &files).await.unwrap_err();
    assert!(!error.is_transient());
    assert_has(&error.to_string(), "may not connect to");

    std::fs::remove_file(sender.journal()).unwrap();
    let to = sender.destination(&json!("s3://b")).await;
    assert_has(&sender.publish(&to, &files).await.unwrap_err().message, "answered 307");
    assert_eq!(ungranted.requests().len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_store_is_tried_again_and_a_long_wait_is_left_to_the_caller() {
    let was_busy = AtomicBool::new(false);
    let server = Server::start(move |request| match request.target.as_str() {
        "/b/later" => refusal(503, "SlowDown").header("retry-after", "3600"),
        _ if !was_busy.swap(true, Ordering::SeqCst) => refusal(503, "SlowDown"),
        _ => stored(),
    });
    let sender = sender_to(&server).await;
    let to = sender.destination(&json!("s3://b")).await;
    sender.publish(&to, &[sender.file("soon", "1")]).await.unwrap();
    assert_eq!(Vec::from_iter(server.requests().into_iter().map(|request| request.body)), [b"1", b"1"]);

    let files = [sender.file("../up", "1"), sender.file("later", "1")];
    let error = sender.publish(&to, &files).await.unwrap_err();
    assert!(error.is_transient());
    assert_has(&error.message, "cannot store `later` at s3://b: the server answered 503");
    assert_eq!(server.requests().len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_file_holds_up_no_other_and_a_refused_login_ends_the_call() {
    let server = Server::start(|request| match request.target.starts_with("/b/closed/") {
        true => refusal(403, "AccessDenied"),
        false => stored(),
    });
    let sender = sender_to(&server).await;
    let to = sender.destination(&json!("s3://b")).await;
    let many = |folder: &str| Vec::from_iter((0..100).map(|number| sender.file(&format!("{folder}/{number}"), "1")));
    let files = [vec![sender.file(&"long".repeat(300), "1")], many("open")].concat();
    let error = sender.publish(&to, &files).await.unwrap_err();
    assert_eq!(error.kind, PublishErrorKind::BadFile);
    assert_has(&error.message, "1,024 bytes");
    assert_eq!(sender.take_uploads().len(), 100);

    let error = sender.publish(&to, &many("closed")).await.unwrap_err();
    assert_eq!(error.kind, PublishErrorKind::Refused);
    assert!(sender.take_uploads().len() <= 64);

    let twins = [sender.file("twin", "1"), sender.file("twin", "2")];
    assert_has(&sender.publish(&to, &twins).await.unwrap_err().message, "two files have that path");
}
