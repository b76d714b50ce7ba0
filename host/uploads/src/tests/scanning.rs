//! What a sender reads, and what it leaves out.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use berth_job::Code;

use super::Rig;
use crate::UploadProgress;

#[test]
fn a_berthignore_takes_the_place_of_every_gitignore() {
    let rig = Rig::new();
    for name in ["main.py", ".env", "data/big.csv", "data/keep.log", "logs/a.log", ".git/config"] {
        rig.write(&format!("app/{name}"), name);
    }
    rig.write("app/.gitignore", ".env\n*.log\n.gitignore\n!*/\n");
    rig.write("app/data/.gitignore", "*.csv\n!keep.log\n");
    assert_eq!(rig.listed("app"), ["data/keep.log", "main.py"]);
    rig.write("app/.berthignore", "/logs/\n.*ignore\n");
    assert_eq!(rig.listed("app"), [".env", "data/big.csv", "data/keep.log", "main.py"]);
    rig.write("app/.berthignore", "*\n!.git\n!config\n");
    assert_eq!(rig.listed("app"), [".git/config"]);
    rig.write("app/.berthignore", "fine\n{unclosed\n");
    let error = rig.try_scan("app", &UploadProgress::default()).err().unwrap();
    assert!(error.message.contains(".berthignore:2"), "{error}");
    rig.write("app/.berthignore", ".\0e\0n\0v\0\n\0");
    let error = rig.try_scan("app", &UploadProgress::default()).err().unwrap();
    assert!(error.message.contains("save it as UTF-8"), "{error}");
}

#[test]
fn the_rules_of_the_repository_count_unless_they_leave_out_what_was_named() {
    let rig = Rig::new();
    rig.write(".gitignore", "*.py\n");
    rig.write("repository/.git/config", "");
    rig.write("repository/.gitignore", ".env\n/data/\n");
    for name in ["service/main.py", "service/.env", "data/train/.env"] {
        rig.write(&format!("repository/{name}"), name);
    }
    assert_eq!(rig.listed("repository/service"), ["main.py"]);
    assert_eq!(rig.listed("repository/data/train"), [".env"]);
    assert_eq!(rig.listed("repository/service/.env"), ["/app"]);
}

#[test]
fn no_link_is_followed_outward_and_the_nodes_folder_is_never_sent() {
    let rig = Rig::new();
    rig.write("secret", "private");
    rig.write("app/a/real", "public");
    for (target, link) in [("real", "inner"), ("../../secret", "climbing"), ("/etc", "absolute")] {
        symlink(target, rig.path("app/a").join(link)).unwrap();
    }
    let _socket = std::os::unix::net::UnixListener::bind(rig.path("app/socket")).unwrap();
    symlink("app", rig.path("named")).unwrap();
    assert_eq!(rig.listed("named"), ["a/inner", "a/real"]);
    let warning = rig.scan("app").warnings.remove(0);
    assert!(["a/climbing", "a/absolute", "socket"].iter().all(|name| warning.contains(name)), "{warning}");
    assert_eq!(rig.listed(""), ["app/a/climbing", "app/a/inner", "app/a/real", "named", "secret"]);
}

#[test]
fn a_file_is_read_again_only_once_it_has_changed_even_with_its_size_and_time_kept() {
    let rig = Rig::new();
    rig.write("app/weights", "first");
    let read_bytes = || {
        let progress = UploadProgress::default();
        (rig.try_scan("app", &progress).unwrap().id(), progress.bytes())
    };
    let (first, bytes) = read_bytes();
    assert_eq!(bytes, 5);
    // A file that has only just been written is not remembered.
    let began = std::time::Instant::now();
    while read_bytes() != (first, 0) {
        assert!(began.elapsed().as_secs() < 30, "the digest is never remembered");
    }
    let modified = fs::metadata(rig.path("app/weights")).unwrap().modified().unwrap();
    rig.write("app/weights", "other");
    File::open(rig.path("app/weights")).unwrap().set_modified(modified).unwrap();
    let (second, bytes) = read_bytes();
    assert!(second != first && bytes == 5);
}

#[test]
fn a_file_that_changes_or_becomes_a_link_after_the_scan_is_not_sent() {
    let rig = Rig::new();
    rig.write("app/a", "first");
    rig.write("same", "first");
    let upload = rig.scan("app");
    let refusal = || rig.send(&upload, &rig.store(), u64::MAX).unwrap_err();
    for content in ["other", "cut"] {
        rig.write("app/a", content);
        assert!(refusal().code == Code::Conflict && refusal().message.contains("app/a has changed"));
    }
    fs::remove_file(rig.path("app/a")).unwrap();
    symlink("../same", rig.path("app/a")).unwrap();
    assert_eq!(refusal().code, Code::Conflict);
}
