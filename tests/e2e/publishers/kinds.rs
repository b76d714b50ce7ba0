//! A component of several kinds, of which this Berth lacks one.

use serde_json::json;

use crate::plugins::{patched, replace_all};
use crate::support::Node;
use crate::support::server::{Reply, Server};

#[test]
fn an_unknown_kind_is_skipped_with_a_notice_and_the_rest_works() {
    // The S3 plugin, as it would be if its second kind and that kind's interfaces came from a later Berth.
    let mut component = patched("s3", "publishe", "messenge");
    assert!(replace_all(&mut component, b"berth:plugin/uploads", b"berth:plugin/letters") > 0);
    let server = Server::start(|request| Reply::file(request, b"1", "e"));
    let node = Node::offline();
    let notice = "`messenger` are skipped, since this Berth lacks that kind";
    let endpoint = format!("endpoint={}", server.origin());
    node.write("later.wasm", component);
    node.berth(&["plugin", "add", "--yes", "--replace", "later.wasm", "--set", &endpoint]).exits(0).says(notice);
    node.berth(&["plugin", "list"]).exits(0).prints(notice);
    let config = node.config_text().replace("\"public\"", &format!("{:?}", server.origin()));
    node.configure(config);
    let spec = json!({"type": "S3", "url": "s3://b", "files": ["a"]});
    node.berth(&["resource", "pull", &spec.to_string()]).exits(0);
    assert_eq!(server.requests().last().unwrap().target, "/b/a");
}
