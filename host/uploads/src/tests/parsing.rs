//! What is accepted as the value of `--upload`, and as a manifest.

use std::path::{Component, Path};

use berth_files::{Entry, EntryKind, FolderWriter};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::{Digest, UploadSpec, manifest};

fn lines(entries: &[Value]) -> String {
    let line = |entry: &Value| {
        let mut entry = entry.clone();
        entry["mode"] = 0o4777.into();
        entry["modified"] = 0.into();
        format!("{entry}\n")
    };
    entries.iter().map(line).collect()
}

fn file(path: &str, size: u64) -> Value {
    json!({"path": path, "file": {"sha256": Digest::of(b""), "size": size}})
}

#[test]
fn a_spec_splits_at_its_last_colon() {
    let spec: UploadSpec = "runs/12:30:/data/in/".parse().unwrap();
    assert_eq!(spec, UploadSpec { local: "runs/12:30".into(), target: "/data/in".into() });
    for (text, fault) in [
        ("src", "LOCAL:TARGET"),
        (":/app", "LOCAL:TARGET"),
        ("src:app", "not an absolute path"),
        ("src:/app:ro", "not an absolute path"),
        ("src:/", "whole image"),
        ("src:/a/../proc", "`..`"),
        ("src:/proc/self", "/proc"),
        ("src:/a,source=/etc", "`,`"),
    ] {
        let error = text.parse::<UploadSpec>().unwrap_err();
        assert!(error.contains(fault), "{text}: {error}");
    }
}

#[test]
fn a_manifest_is_refused_for_anything_that_a_sender_would_not_write() {
    let app = json!({"path": "/app"});
    let many = Vec::from_iter((0..17).map(|number| json!({"path": format!("/{number}")})));
    for (entries, fault) in [
        (vec![], "lists nothing"),
        (vec![file("a", 0)], "not absolute"),
        (vec![app.clone(), file("../a", 0)], "`..`"),
        (vec![app.clone(), file("a/b", 0)], "in no folder"),
        (vec![app.clone(), file("a", 0), file("a", 0)], "given twice"),
        (vec![app.clone(), json!({"path": "a", "link": "/etc"})], "leads outside"),
        (vec![app.clone(), json!({"path": "a", "link": "."}), file("a/b", 0)], "in no folder"),
        (vec![json!({"path": "/app", "link": "x"})], "leads outside"),
        (vec![app.clone(), file("a", 0), file("b", 1)], "two sizes"),
        (vec![app.clone(), app.clone()], "given twice"),
        (vec![json!({"path": "/app/x"}), file("/app", 0)], "outer one is a file"),
        (vec![json!({"path": "/sys"})], "/sys"),
        (vec![app.clone(), json!({"path": "a".repeat(70_000)})], "too long"),
        (many, "one too many"),
    ] {
        let error = manifest::check(lines(&entries).as_bytes()).err().unwrap().to_string();
        assert!(error.contains(fault), "{fault}: {error}");
    }
}

fn entry() -> impl Strategy<Value = Value> {
    let path = || prop_oneof![3 => "[abc]", 2 => "[abc]/[abc]", 1 => "(a|\\.\\.|\\.|/|\0){1,4}"];
    prop_oneof![
        path().prop_map(|path| json!({"path": path})),
        path().prop_map(|path| file(&path, 0)),
        (path(), "(\\.\\./){0,2}[abc./]").prop_map(|(path, link)| json!({"path": path, "link": link})),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(19), failure_persistence: None, cases: 2000, ..Config::default() })]

    #[test]
    fn a_target_that_is_accepted_is_a_plain_path(local in "[a:/.]{1,6}", target in "/?(a|é|dev|/|/|\\.|,|:|\"|\n){0,6}") {
        let Ok(spec) = format!("{local}:{target}").parse::<UploadSpec>() else { return Ok(()) };
        let parts = Vec::from_iter(Path::new(&spec.target).components());
        prop_assert!(parts.len() > 1 && parts[0] == Component::RootDir && parts[1].as_os_str() != "dev");
        prop_assert!(parts[1..].iter().all(|part| matches!(part, Component::Normal(_))));
        prop_assert_eq!(parts.len(), spec.target.split('/').count());
        prop_assert!(!spec.target.contains([',', ':', '"', '\n']));
        prop_assert_eq!(format!("{}:{}", spec.local.display(), spec.target).parse(), Ok(spec));
    }

    #[test]
    fn a_manifest_that_is_accepted_leads_nowhere_outside(entries in prop::collection::vec(entry(), 0..4)) {
        let text = lines(&[vec![json!({"path": "/app"})], entries].concat());
        if manifest::check(text.as_bytes()).is_err() {
            return Ok(());
        }
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mut writer = FolderWriter::new(&root, "top".as_ref()).unwrap();
        let mut links = Vec::new();
        let mut write = |entry: Entry<'_>| {
            assert_eq!(entry.mode & 0o7002, 0);
            links.extend(matches!(entry.kind, EntryKind::SymbolicLink { .. }).then(|| entry.path.to_owned()));
            berth_files::Sink::add(&mut writer, entry)
        };
        manifest::read_tree(&mut manifest::entries(text.as_bytes()).peekable(), |_| Ok(std::io::empty()), &mut write).unwrap();
        prop_assert_eq!(root.read_dir().unwrap().count(), 1);
        for target in links.iter().filter_map(|link| root.join("top").join(link).canonicalize().ok()) {
            prop_assert!(target.starts_with(root.join("top")), "{text}");
        }
    }

    #[test]
    fn a_manifest_with_a_byte_changed_is_refused_or_keeps_its_shape(place in 0..400usize, byte: u8) {
        let mut text = lines(&[json!({"path": "/app"}), json!({"path": "a"}), file("a/b", 7)]).into_bytes();
        let place = place % text.len();
        text[place] = byte;
        if let Ok(contents) = manifest::check(&text[..]) {
            prop_assert_eq!(contents.blobs.len(), 1);
            prop_assert!(manifest::entries(&text[..]).next().unwrap().unwrap().mount().is_some());
        }
    }
}
