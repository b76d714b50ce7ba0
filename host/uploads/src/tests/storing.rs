//! What a store takes, keeps and evicts.

use std::collections::BTreeMap;

use berth_job::Code;
use berth_store::UserRights;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Rig;
use crate::{Digest, LocalUpload};

const NO_LIMIT: u64 = u64::MAX;

/// An upload of one file of 100 kB, whose content is its own.
fn large(rig: &Rig, name: &str) -> LocalUpload {
    rig.write(name, name.repeat(100_000));
    rig.scan(name)
}

#[test]
fn only_what_this_owner_lacks_is_sent() {
    let rig = Rig::new();
    for (name, content) in [("a", "one"), ("b", "two"), ("copy", "two"), ("empty", "")] {
        rig.write(&format!("app/{name}"), content);
    }
    let sent_to = |owner| rig.send(&rig.scan("app"), &rig.uploads.of_owner(owner).unwrap(), NO_LIMIT).unwrap();
    assert_eq!([sent_to("operator"), sent_to("operator")], [3, 0]);
    rig.write("app/a", "changed");
    assert_eq!(sent_to("operator"), 1);

    let add_alice = |token: &str| rig.uploads.store.add_user("alice", &token.into(), UserRights::default()).unwrap();
    assert!(add_alice("first"));
    assert!(rig.uploads.of_owner("alice").unwrap().claim(rig.scan("app").id()).is_err());
    assert_eq!([sent_to("alice"), sent_to("alice")], [3, 0]);
    rig.uploads.store.remove_user("alice").unwrap();
    assert!(rig.uploads.of_owner("alice").is_err() && rig.uploads.of_owner("../operator").is_err());
    assert!(add_alice("second"));
    assert_eq!(sent_to("alice"), 3);
}

#[test]
fn content_is_checked_when_it_comes_and_when_it_is_used() {
    let rig = Rig::new();
    rig.write("app/a", "right");
    let upload = rig.scan("app");
    let store = rig.store();
    store.offer(upload.manifest(), &rig.allowance(NO_LIMIT)).unwrap();
    for content in ["wrong", "righ"] {
        let mut receiver = store.receiver(upload.id(), &rig.allowance(NO_LIMIT)).unwrap();
        assert_eq!(receiver.add(Digest::of(b"right"), content.as_bytes()).unwrap_err().code, Code::Invalid);
        assert!(store.claim(upload.id()).is_err());
    }
    assert_eq!(rig.send(&upload, &store, NO_LIMIT).unwrap(), 1);
    rig.add_job("job", &upload);
    rig.write(&format!("home/uploads/operator/blobs/{}", Digest::of(b"right")), "wrong");
    assert!(rig.files_of("job").unwrap_err().to_string().contains("damaged"));
    assert_eq!(rig.send(&upload, &store, NO_LIMIT).unwrap(), 1);
    assert_eq!(rig.files_of("job").unwrap(), [("a".to_owned(), b"right".to_vec())]);
}

#[test]
fn nothing_is_evicted_that_a_job_or_a_transfer_needs() {
    let rig = Rig::new();
    let [queued, late, idle] = ["q", "l", "i"].map(|name| large(&rig, name));
    for upload in [&queued, &late, &idle] {
        rig.send(upload, &rig.store(), NO_LIMIT).unwrap();
    }
    rig.add_job("queued", &queued);
    let listed = rig.uploads.idle_blobs().unwrap();
    rig.add_job("late", &late);
    let freed: u64 = listed.iter().map(|idle| idle.remove().unwrap()).sum();
    assert_eq!(freed, 100_000 + idle.manifest().len() as u64);
    assert!(rig.files_of("queued").is_ok() && rig.files_of("late").is_ok());

    rig.uploads.store.mark_cleaned("queued").unwrap();
    let transfer = rig.store().receiver(queued.id(), &rig.allowance(NO_LIMIT)).unwrap();
    assert_eq!(rig.evict_all(), 0);
    drop(transfer);
    assert!(rig.evict_all() > 100_000 && rig.files_of("queued").is_err() && rig.files_of("late").is_ok());
}

#[test]
fn an_owner_at_their_limit_loses_their_own_oldest_files_or_is_refused() {
    let rig = Rig::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| large(&rig, name));
    let send = |upload, limit| rig.send(upload, &rig.store(), limit);
    assert!(send(&a, 99_000).unwrap_err().message.contains("the upload has"));
    assert_eq!([&a, &b, &a, &c, &a, &b].map(|upload| send(upload, 250_000).unwrap()), [1, 1, 0, 1, 0, 1]);
    rig.add_job("a", &a);
    rig.add_job("b", &b);
    assert!(send(&c, 250_000).unwrap_err().message.contains("jobs that have not ended"));
}

#[test]
fn transfers_under_way_count_against_their_owner() {
    let rig = Rig::new();
    let [a, b] = ["a", "b"].map(|name| large(&rig, name));
    let store = rig.store();
    let begin = |limit| store.receiver(a.id(), &rig.allowance(limit));
    store.offer(a.manifest(), &rig.allowance(150_000)).unwrap();
    let first = begin(150_000).unwrap();
    assert_eq!(rig.send(&b, &store, 150_000).unwrap_err().code, Code::Invalid);
    let others = Vec::from_iter((1..8).map(|_| begin(NO_LIMIT).unwrap()));
    assert_eq!(begin(NO_LIMIT).err().unwrap().code, Code::Busy);
    drop((first, others));
    assert_eq!(rig.send(&b, &store, 150_000).unwrap(), 1);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(19), failure_persistence: None, cases: 24, ..Config::default() })]

    #[test]
    fn a_job_gets_the_files_that_were_sent(
        files in prop::collection::btree_map("(d[a é\n\"]{0,60}/){0,3}f[a é\\\\\n:]{0,60}", prop::collection::vec(any::<u8>(), 0..1100), 1..8),
    ) {
        let rig = Rig::new();
        files.iter().for_each(|(path, content)| rig.write(&format!("app/{path}"), content));
        let upload = rig.scan("app");
        rig.send(&upload, &rig.store(), NO_LIMIT).unwrap();
        rig.add_job("job", &upload);
        prop_assert_eq!(BTreeMap::from_iter(rig.files_of("job").unwrap()), files);
    }
}
