//! What goes into a task's folder, and what comes out.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::coordinator::{Coordinator, DONE, command};
use crate::support::server::Server;
use crate::support::{Node, engine};

#[test]
#[ignore = "needs an engine and the FlashML coordinator"]
fn nothing_in_out_reads_or_writes_the_hosts_files() {
    let node = Node::new();
    let coordinator = Coordinator::start(&[]);
    let (host, secret) = (node.path("host"), node.path("host/step-1.json"));
    std::fs::create_dir(&host).and(std::fs::write(&secret, "{\"of\": \"the host\"}")).unwrap();
    let host = host.display();
    let secret = secret.display();
    let submit = |script: String| coordinator.submit(&command(&script, json!({"checkpoint": {}})));
    let links = submit(format!(
        "cd out; ln -s {secret} file; for name in folder logs ckpt; do ln -s {host} $name; done; mkfifo pipe
         mkdir 'a b'; echo kept > 'a b/50% é?#.txt'; seq 900000; sleep 1; cd ..; {DONE}"
    ));
    let swapped =
        [format!("ln -s {secret} out/metrics.json"), format!("rmdir out; ln -s {host} out; sleep 1")].map(submit);
    let deep = submit("mkdir -p out/$(seq -s / 99); sleep 99".into());
    let unmeasurable =
        submit("mkdir a; for i in $(seq 20); do mkdir b; mv a b/$(seq -s x 80); mv b a; done; sleep 99".into());
    let _working = coordinator.worker(&node, &["--slots", "4"]);
    coordinator.succeeds(&links);
    swapped.iter().for_each(|job| coordinator.fails_with(job, "no regular file"));
    coordinator.fails_with(&deep, "over 64 deep");
    coordinator.fails_with(&unmeasurable, "flashml.max-disk");
    let stored = engine::sh(&format!(
        "cd {}/artifacts; ! grep -r 'the host' .; cd jobs/{links}/*; find . -type f | LC_ALL=C sort",
        coordinator.folder.path().display()
    ));
    assert_eq!(stored, "./a b/50% é?#.txt\n./logs/stderr.txt\n./logs/stdout.txt\n./metrics.json\n");
    assert_eq!(engine::sh(&format!("ls {host}")), "step-1.json\n");
    let log = coordinator.output(&links, "logs/stdout.txt").unwrap();
    assert!(
        log.len() <= 4 << 20
            && log.starts_with("1\n2\n")
            && log.contains(" bytes left out]")
            && log.ends_with("\n900000\n")
    );
}

#[test]
#[ignore = "needs an engine and the FlashML coordinator"]
fn inputs_archives_and_local_datasets_are_where_a_task_expects_them() {
    let node = Node::new();
    let coordinator = Coordinator::start(&[]);
    engine::sh(&format!(
        "cd {}; mkdir top named unnamed; echo local > named/file; echo 'echo ran' > top/run; chmod +x top/run; ln -s run top/link
         tar -cf tar top; tar -czf gzip top; tar -cJf xz top; busybox bzip2 < tar > bzip2; python3 -m zipfile -c zip top/run
         ln -s /etc top/out; tar -cf bad top
         python3 -c \"import tarfile; t = tarfile.open('long', 'w:gz', format=tarfile.GNU_FORMAT); \
             t.addfile(tarfile.TarInfo('n' * (8 << 20))); t.close()\"",
        node.path("").display()
    ));
    let store = |name: &str| {
        (name.to_owned(), json!(coordinator.store(&format!("in/{name}.bin"), std::fs::read(node.path(name)).unwrap())))
    };
    let formats = ["tar", "gzip", "xz", "bzip2", "zip"];
    let plain = ("plain".into(), json!(coordinator.store("in/a b.txt", "plain\n")));
    let inputs = Value::from_iter(formats.map(store).into_iter().chain([plain]));
    let script = format!(
        "cd inputs; echo * */*; cat a* named/file; for it in */run; do sh -c $it; done; touch tar/own; ! touch named/new; cd ..; {DONE}"
    );
    let good = coordinator
        .submit(&command(&script, json!({"inputs": inputs, "unpack_inputs": formats, "local_inputs": ["named"]})));
    let [bad, long] = ["bad", "long"].map(|name| {
        coordinator.submit(&command(DONE, json!({"inputs": Value::from_iter([store(name)]), "unpack_inputs": [name]})))
    });
    let _working = coordinator.worker(&node, &["--local-data", "named=named", "--local-data", "unnamed=unnamed"]);
    coordinator.succeeds(&good);
    let listing = "a b.txt bzip2 gzip named tar xz zip bzip2/run gzip/run named/file tar/run xz/run zip/run";
    assert_eq!(
        coordinator.output(&good, "logs/stdout.txt").unwrap(),
        format!("{listing}\nplain\nlocal\n{}", "ran\n".repeat(5))
    );
    assert!(coordinator.output(&good, "logs/stderr.txt").unwrap().contains("Read-only"));
    coordinator.fails_with(&bad, "`top/out` links to the outside");
    coordinator.fails_with(&long, "headers pass 1 MiB");
}

#[test]
#[ignore = "needs an engine and the FlashML coordinator"]
fn datasets_go_through_the_cache_and_the_address_policy() {
    let allowed = Server::saying("rows");
    let private = Server::saying("rows");
    let coordinator = Coordinator::start(&[]);
    let node = Node::new().with(format!("flashml.dataset-origins = [\"public\", {:?}]", allowed.origin()));
    let digest = hex::encode(Sha256::digest("rows"));
    let url = format!("{}/rows", allowed.origin());
    let submit = |path: &str, url: &str, kind: &str, value: &str| {
        let entry = json!({"path": path, "url": url, "size": 4, "integrity": {"kind": kind, "value": value}});
        let script = format!("cat data/set/part/0; ! touch data/set/new; {DONE}");
        coordinator.submit(&command(&script, json!({"dataset_slices": [[{"name": "set", "entries": [entry]}]]})))
    };
    let _working = coordinator.worker(&node, &["--slots", "8", "--max-consecutive-failures", "0"]);
    for (kind, value, requests) in [("sha256", &*digest, 1), ("declared-sha256", &digest, 1), ("etag", "only", 2)] {
        let job = submit("part/0", &url, kind, value);
        coordinator.succeeds(&job);
        assert_eq!(
            (coordinator.output(&job, "logs/stdout.txt").unwrap(), allowed.requests().len()),
            ("rows".into(), requests)
        );
    }
    let refused = [
        (submit("a", &private.origin(), "sha256", &digest), "flashml.dataset-origins"),
        (submit("a", "file:///etc/hostname", "sha256", &digest), "must start with http"),
        (submit("../a", &url, "sha256", &digest), "`..` part"),
        (submit("a", &url, "sha256", "../../poison"), "digest is malformed"),
        (submit("a", &url, "sha256", &"0".repeat(64)), "and should be"),
        (submit("a", &url, "etag", "another"), "it changed"),
        (submit("a", &url, "crc", "1"), "cannot be checked"),
    ];
    refused.iter().for_each(|(job, reason)| coordinator.fails_with(job, reason));
    assert_eq!(private.requests().len(), 0);
}
