//! Peers and servers that fail cost time, and no more.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};

use rustix::process::Signal;

use super::{Fleet, Member, Version};
use crate::support::eventually;

/// Changes one byte of each of a node's blobs, and leaves no sign of that. The node then lies to its peers.
fn spoil_blobs(member: &Member) {
    for blob in fs::read_dir(member.node.home().join("cache/blobs")).unwrap().flatten() {
        let found = blob.metadata().unwrap();
        fs::set_permissions(blob.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let file = File::options().write(true).open(blob.path()).unwrap();
        file.write_all_at(b"!", found.len() - 1000).unwrap();
        file.set_modified(found.modified().unwrap()).unwrap();
    }
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_lying_peer_is_found_out_and_an_evicted_file_comes_from_elsewhere() {
    for version in [Version::Digest, Version::Etag] {
        let fleet = Fleet::start();
        let [liar, first, second] = fleet.members(["liar", "first", "second"], "");
        let spec = fleet.origin.spec("model", version);
        fleet.pull("liar", &spec).exits(0);
        spoil_blobs(&liar);
        assert_eq!(fleet.check(fleet.pull("first", &spec), "model"), [16], "{version:?}");
        assert_eq!(first.working.logged("a download goes on without a peer: it sent wrong bytes")["peer"], "liar");
        // The liar is still among the suppliers, beside a sound one.
        assert_eq!(fleet.check(fleet.pull("second", &spec), "model"), [0], "{version:?}");

        [&liar, &first].iter().for_each(|member| drop(member.node.berth(&["prune"]).exits(0).prints("1 resource")));
        assert_eq!(fleet.check(fleet.pull("first", &spec), "model"), [0]);
        [&first, &second].iter().for_each(|member| drop(member.node.berth(&["prune"]).exits(0)));
        assert_eq!(fleet.check(fleet.pull("liar", &spec), "model"), [16]);
    }
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn when_the_first_node_dies_or_hangs_one_other_goes_to_the_origin() {
    for (version, signal) in
        [(Version::Digest, Signal::KILL), (Version::Etag, Signal::KILL), (Version::Digest, Signal::STOP)]
    {
        let fleet = Fleet::start();
        let [mut leader, second, third] = fleet.members(["leader", "second", "third"], "");
        let spec = fleet.origin.spec("model", version);
        fleet.origin.hold(true);
        let pulls = [("leader", &leader), ("second", &second), ("third", &third)].map(|(name, member)| {
            let pulling = fleet.begin_pull(name, &spec);
            member.has_half_of(&fleet.origin);
            pulling
        });
        leader.working.signal(signal);
        fleet.origin.hold(false);
        let [_, of_second, of_third] = pulls;
        let from_origin = [of_second, of_third].map(|pulling| fleet.check(pulling.finish(), "model")[0]);
        // With no digest, nobody is left to vouch for the half that came from the leader.
        assert_eq!(from_origin, [if version == Version::Digest { 8 } else { 16 }, 0], "{version:?}, {signal:?}");
    }
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn unchecked_bytes_from_a_peer_are_not_taken_up_after_a_crash() {
    let fleet = Fleet::start();
    let [leader, follower] = fleet.members(["leader", "follower"], "");
    let spec = fleet.origin.spec("model", Version::Etag);
    fleet.origin.hold(true);
    let _pulls = [("leader", &leader), ("follower", &follower)].map(|(name, member)| {
        let pulling = fleet.begin_pull(name, &spec);
        member.has_half_of(&fleet.origin);
        pulling
    });
    let recorded_at = |member: &Member| {
        let mut partials = fs::read_dir(member.node.home().join("cache/partial")).unwrap().flatten();
        partials
            .find(|it| it.path().extension().is_some_and(|ending| ending == "state"))?
            .metadata()
            .ok()?
            .modified()
            .ok()
    };
    // The leader writes its record ten times, so the follower has had the time to write one.
    (0..10)
        .fold(None, |last, _| Some(eventually("a record", || recorded_at(&leader).filter(|time| Some(*time) != last))));
    assert_eq!(recorded_at(&follower), None);
    let Member { working, node } = follower;
    working.end(Signal::KILL);
    fleet.origin.hold(false);
    let alone = node.berth(&["resource", "pull", "--json", &spec.to_string()]).exits(0).json();
    assert_eq!(alone["downloadedBytes"], fleet.origin.model.len());
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_transfer_outlasts_the_nats_server_and_sharing_goes_on_after_it_has_lost_its_store() {
    let mut fleet = Fleet::start();
    let members = fleet.members(["a", "b"], "");
    fleet.origin.hold(true);
    let pulling = fleet.begin_pull("all", &fleet.origin.spec("during", Version::Etag));
    members.iter().for_each(|member| member.has_half_of(&fleet.origin));
    fleet.nats.go_down();
    fleet.origin.hold(false);
    for member in &members {
        eventually("the model", || member.node.berth(&["resource", "list"]).stdout.find("during"));
    }
    fs::remove_dir_all(fleet.nats.client.path("streams")).unwrap();
    fleet.nats.come_up();
    assert_eq!(fleet.check(pulling.finish(), "during").iter().sum::<u64>(), 16);

    eventually("both nodes", || {
        fleet.nats.berth(&["nodes", "--json"]).json().as_array().filter(|nodes| nodes.len() == 2).map(drop)
    });
    let after = fleet.pull("all", &fleet.origin.spec("after", Version::Digest));
    assert_eq!(fleet.check(after, "after").iter().sum::<u64>(), 16);
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_peer_that_answers_and_gets_nowhere_is_given_up() {
    let fleet = Fleet::start();
    let [leader] = fleet.members(["leader"], "cache.stall-timeout = \"5m\"");
    let [follower] = fleet.members(["follower"], "cache.stall-timeout = \"250ms\"");
    let spec = fleet.origin.spec("model", Version::Digest);
    fleet.origin.hold(true);
    let _stuck = fleet.begin_pull("leader", &spec);
    leader.has_half_of(&fleet.origin);
    let _pulling = fleet.begin_pull("follower", &spec);
    assert_eq!(follower.working.logged("a download goes on without a peer: it is too slow")["peer"], "leader");
    eventually("the follower to ask the origin", || (fleet.origin.downloads("model") >= 2).then_some(()));
    fleet.origin.hold(false);
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_node_does_not_wait_for_one_with_a_lower_rate() {
    let fleet = Fleet::start();
    let [leader] = fleet.members(["leader"], "cache.max-rate = \"100kB/s\"");
    let _others = fleet.members(["second", "third"], "");
    let spec = fleet.origin.spec("model", Version::Etag);
    let _crawling = fleet.begin_pull("leader", &spec);
    eventually("the leader's download", || (fleet.origin.downloads("model") == 1).then_some(()));
    assert_eq!(["second", "third"].map(|name| fleet.check(fleet.pull(name, &spec), "model")), [[16], [0]]);
    drop(leader);
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_url_that_may_expire_is_not_left_waiting_for_a_peer() {
    let fleet = Fleet::start();
    let _members = fleet.members(["first", "second"], "");
    let mut spec = fleet.origin.spec("model", Version::Digest);
    spec["files"][0]["url"] = format!("{}/model?signature=brief", fleet.origin.server.origin()).into();
    assert_eq!(["first", "second"].map(|name| fleet.check(fleet.pull(name, &spec), "model")), [[16], [16]]);
}
