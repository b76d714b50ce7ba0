//! Each check passes on its seeds, among which is every input that once failed.

#![allow(clippy::unwrap_used)]

use std::fs;

fn passes(target: &str, check: fn(&[u8])) {
    let seeds = Vec::from_iter(fs::read_dir(format!("{}/seeds/{target}", env!("CARGO_MANIFEST_DIR"))).unwrap());
    assert!(!seeds.is_empty());
    for path in seeds.into_iter().map(|seed| seed.unwrap().path()) {
        println!("{}", path.display());
        check(&fs::read(path).unwrap());
    }
}

#[test]
fn every_target_passes_on_its_seeds() {
    passes("job_file", berth_fuzz::job_file);
    passes("literals", berth_fuzz::literals);
    passes("resource_name", berth_fuzz::resource_name);
    passes("grant_pattern", berth_fuzz::grant_pattern);
    passes("authorization", berth_fuzz::authorization);
    passes("resource_archive", berth_fuzz::resource_archive);
    passes("task_archive", berth_fuzz::task_archive);
}
