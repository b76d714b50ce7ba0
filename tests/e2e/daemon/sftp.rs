//! SFTP through the SSH gateway, with OpenSSH's `sftp` and `scp`, in an image that has no users and no server.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::shells::{login, make_key, with_key};
use super::{Daemon, HOLD, node};
use crate::support::engine::{make_image_with, sh};
use crate::support::{IMAGE, Node, Ran, eventually, fed, job, shell};

/// Starts a job that the node's `key` opens.
fn hold(node: &Node, image: &str) -> String {
    let key = make_key(node, "key", "ed25519");
    let args = json!({"args": {"image": image, "work_dir": "/work"}});
    let id = node.submit(&with_key(job([shell("main", HOLD, args)]), &key), &[]);
    node.printed(&id, "holding");
    id
}

impl Daemon<'_> {
    /// Runs a batch of commands. It ends at the first that fails.
    fn sftp(&self, job: &str, commands: &str) -> Ran {
        fed(&mut self.openssh("sftp", "key", &["-b", "-", &login(job)]), commands)
    }

    fn scp(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.openssh("scp", "key", args))
    }
}

#[test]
#[ignore = "needs an engine and OpenSSH"]
fn scp_copies_a_large_file_and_a_tree_with_odd_names_both_ways() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = hold(&node, IMAGE);
    let remote = |path: &str| format!("{}:{path}", login(&id));
    let here = |script: &str| sh(&format!("cd {}; {script}", node.path("").display()));
    here("head -c 40M /dev/urandom > large; chmod 640 large; touch -d @1000000000 large; mkdir -p tree/a/b tree/empty");
    let long = "n".repeat(255);
    let names = ["a b", "-rf", "it's \"$(x)\"", "*", "back\\slash", "héllo 世界", ".hidden", &long].map(str::as_bytes);
    for name in names.into_iter().chain([&b"not utf-8 \xff"[..]]) {
        fs::write(node.path("tree/a/b").join(OsStr::from_bytes(name)), name).unwrap();
    }
    node.write("tree/nothing", "");

    daemon.scp(&["-p", "large", &remote("")]).exits(0);
    let inside = daemon.run("key", &id, "test ! -e /etc/passwd && sha256sum large && stat -c '%a %Y' /work/large");
    inside.prints(&here("sha256sum large")).prints("640 1000000000");
    daemon.scp(&["-p", &remote("/work/large"), "back"]).exits(0);
    here("cmp large back");
    assert_eq!(fs::metadata(node.path("back")).unwrap().mtime(), 1_000_000_000);

    daemon.scp(&["-r", "tree", &remote("~/copy")]).exits(0);
    daemon.run("key", &id, "cat ~/'copy/a/b/a b'").exits(0).prints("a b");
    daemon.scp(&["-r", &remote("~/copy"), "tree-back"]).exits(0);
    here("diff -r tree tree-back");
    daemon.scp(&[&remote("/missing"), "."]).exits(1).says("No such file");
    eventually("the servers to end", || (!daemon.run("key", &id, "ps").exits(0).stdout.contains("sftp")).then_some(()));
    node.release(&id);
}

#[test]
#[ignore = "needs an engine and OpenSSH"]
fn sftp_manages_files_for_a_key_that_the_job_lists() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = hold(&node, IMAGE);
    node.write("part", "first");
    node.write("whole", "first second");
    let commands = "pwd\nmkdir d\ncd d\nput part a\nreput whole a\nput -f part b\nrename a b\nln b hard\nln -s b soft\n\
                    cp b copy\nchmod 600 copy\nchown 5 copy\nls -l\ndf\nget soft got\nmkdir gone\nrmdir gone\nrm hard\n";
    let ran = daemon.sftp(&id, commands).exits(0).prints("directory: /work").prints("%Capacity");
    ran.prints("-rw-------    1 5        0              12 ");
    assert_eq!(fs::read_to_string(node.path("got")).unwrap(), "first second");
    let inside = daemon.run("key", &id, "cd d; echo *; readlink soft; cat copy").stdout;
    assert_eq!(inside, "b copy soft\nb\nfirst second");

    // A link leads to the container's own file, and the node has one of that name.
    let token = daemon.field("token_file");
    daemon.sftp(&id, &format!("ln -s {token} outward\nget outward\n")).exits(1).says("not found");
    Ran::of(&mut daemon.ssh("key", &["-s", &login(&id), "other"])).exits(255).says("subsystem request failed");
    let other = node.hold();
    daemon.sftp(&other, "ls\n").exits(255).says("Permission denied");
    daemon.sftp(&format!("{id}-later"), "ls\n").exits(255).says("no running container");
    node.release(&other);
    node.release(&id);
}

#[test]
#[ignore = "needs an engine and OpenSSH"]
fn sftp_has_the_rights_of_the_containers_user() {
    make_image_with("local/sftp-user:1", &["USER 1234:55"], |root| {
        sh(&format!("cd {}; echo secret > secret; chmod 600 secret", root.display()));
    });
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = hold(&node, "local/sftp-user:1");
    node.write("file", "content");
    daemon.sftp(&id, "put file\n").exits(0);
    daemon.run("key", &id, "stat -c %u:%g /work/file").prints("1234:55");
    for refused in ["get /secret", "put file /bin/file", "rm /.berth/sftp", "chown 0 file", "rename /bin/sh /bin/other"]
    {
        daemon.sftp(&id, &format!("{refused}\n")).exits(1).says("Permission denied");
    }
    node.release(&id);
}

#[test]
#[ignore = "needs an engine and OpenSSH"]
fn sftp_works_on_a_read_only_root() {
    let node = node("containers.read-only-root = true");
    let daemon = Daemon::start(&node);
    let id = hold(&node, IMAGE);
    daemon.sftp(&id, "get /bin/busybox\nput busybox /bin/other\n").exits(1).says("Permission denied");
    daemon.run("key", &id, "wc -c /bin/busybox").prints(&fs::metadata(node.path("busybox")).unwrap().len().to_string());
    node.berth(&["stop", &id]).exits(0);
}
