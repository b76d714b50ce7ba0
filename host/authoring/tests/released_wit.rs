//! Every plugin that could be built against a released WIT must still fit today's.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

use wit_parser::Resolve;

const WORLDS: [&str; 4] = ["operation-plugin", "resource-plugin", "health-plugin", "provider-plugin"];

fn entries(folder: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder);
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// As one file, which must begin with its package's name.
fn contract(folder: &str) -> String {
    let mut files = Vec::from_iter(entries(folder).iter().map(|path| fs::read_to_string(path).unwrap()));
    files.sort_by_key(|text| !text.contains("\npackage "));
    files.concat()
}

fn broken_worlds(released: &str, current: &str) -> Vec<&'static str> {
    let mut resolve = Resolve::default();
    // Two packages cannot have one name and version.
    let released = released.replacen("package berth:plugin@", "package berth:plugin@9", 1);
    let [old, new] = [&released, current].map(|text| resolve.push_str("contract.wit", text).unwrap());
    let is_broken = |name: &&str| match [old, new].map(|package| resolve.select_world(&[package], Some(name))) {
        [Ok(old), Ok(new)] => wit_component::semver_check(resolve.clone(), old, new).is_err(),
        _ => true,
    };
    WORLDS.into_iter().filter(is_broken).collect()
}

#[test]
fn no_released_world_is_broken() {
    let releases = Vec::from_iter(entries("tests/released").into_iter().filter(|path| path.is_dir()));
    assert!(!releases.is_empty());
    for release in releases {
        let broken = broken_worlds(&contract(release.join("wit").to_str().unwrap()), &contract("wit"));
        assert_eq!(broken, [""; 0], "against {}; see docs/changing-wit.md", release.display());
    }
}

#[test]
fn the_check_tells_a_break_from_an_addition() {
    let now = contract("wit");
    let after = |old: &str, new: &str| {
        assert!(now.contains(old));
        broken_worlds(&now, &now.replacen(old, new, 1))
    };
    assert_eq!(after("interface clock {", "interface clock { uptime: func() -> u64;"), [""; 0]);
    assert_eq!(after("record offer {", "record offer { rating: u32,"), ["provider-plugin"]);
    assert_eq!(after("interface health {", "interface health { warm-up: func();"), ["health-plugin"]);
    assert_eq!(after("    import random;", ""), WORLDS);
}
