//! The disk is full, with no floor to keep it from that.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use crate::daemon::{Daemon, HOLD, SETTINGS};
use crate::resources::{config, described, listed};
use crate::support::engine::{docker, remains_of, sh};
use crate::support::server::{Reply, Server};
use crate::support::{Node, assert_has, eventually, job, log_of, script, shell};

const NO_FLOOR: &str = "cache.min-free = 0\n";
const FULL: &str = "No space left on device";

/// Takes a folder's place, with what was in it.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn at(folder: PathBuf, mebibytes: u32) -> Self {
        sh(&format!(
            "f={}; mkdir -p $f; mv $f $f.old; mkdir $f; mount -t tmpfs -o size={mebibytes}m,mode=700 tmpfs $f; cp -a $f.old/. $f",
            folder.display()
        ));
        Self(folder)
    }

    fn fill(&self) {
        sh(&format!("! cat /dev/zero >> {}/ballast", self.0.display()));
    }

    /// Fills all but this much.
    pub fn leave(&self, mebibytes: u32) {
        self.fill();
        sh(&format!("truncate --size -{mebibytes}M {}/ballast", self.0.display()));
    }

    /// Fills it so that the node's reserve is no help, as when root has taken the part of a disk that is root's alone.
    fn fill_beyond_the_reserve(&self) {
        sh(&format!("cd {}; : > reserve; ! cat /dev/zero >> ballast", self.0.display()));
    }

    fn free(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }

    pub fn limit_inodes(&self, count: u32) {
        sh(&format!("mount -o remount,nr_inodes={count} {}", self.0.display()));
    }

    fn grow(&self) {
        sh(&format!("mount -o remount,size=256m {}", self.0.display()));
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        sh(&format!("umount --lazy {}", self.0.display()));
    }
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn during_logs_the_op_fails_and_keeps_what_was_written() {
    let node = Node::new().with(format!("{SETTINGS}{NO_FLOOR}"));
    let disk = SmallDisk::at(node.home().join("jobs"), 2);
    let ran = node.run(&script("seq 1 3000000; sleep 600")).exits(1).says(FULL);
    let id = ran.json()["id"].as_str().unwrap().to_owned();
    let kept = node.berth(&["logs", &id]).exits(0).stdout;
    assert!(kept.lines().count() > 10_000 && kept.lines().zip(1..).all(|(line, number)| line == format!("{number}")));
    assert_eq!(remains_of(&id), [""; 0]);
    disk.grow();
    assert_eq!(log_of(&node.run(&script("echo again")).exits(0).ops()[0]), "again\n");
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn during_a_download_nothing_half_is_kept_and_the_next_try_is_whole() {
    let server = Server::start(|_| Reply::new(200, vec![7; 12 << 20]).with(|reply| reply.hides_length = true));
    let node = Node::new().with(config(&[&server], NO_FLOOR));
    let disk = SmallDisk::at(node.home().join("cache"), 8);
    let spec = listed([json!({"path": "weights", "url": format!("{}/weights", server.origin())})]).to_string();
    node.berth(&["resource", "pull", &spec]).exits(1).says(FULL).says("help:");
    assert_eq!(node.berth(&["resource", "list", "--json"]).json(), json!([]));
    assert_eq!(sh(&format!("find {} -type f -size +0", disk.0.display())), "");
    disk.grow();
    let folder = node.berth(&["resource", "pull", "--json", &spec]).exits(0).json()["path"].take();
    assert!(fs::read(format!("{}/weights", folder.as_str().unwrap())).unwrap() == vec![7; 12 << 20]);
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn eviction_goes_on_until_the_disk_really_has_the_room() {
    let content = |name: &str| name.repeat(3 << 20).into_bytes();
    let server = Server::start(move |request| Reply::file(request, &content(&request.target[1..]), "e"));
    let node = Node::new().with(config(&[&server], NO_FLOOR));
    let _disk = SmallDisk::at(node.home().join("cache"), 10);
    let pull = |name: &str| {
        let spec = json!({"type": "listed", "name": name, "files": [described(&server, name, &content(name))]});
        node.berth(&["resource", "pull", &spec.to_string()]).exits(0).stdout.trim().to_owned()
    };
    let [oldest, ..] = ["a", "b", "c"].map(pull);
    // Removing an open file frees nothing, as removing an image whose layers are shared does not.
    let _open = fs::File::open(format!("{oldest}/a")).unwrap();
    pull("d");
    let cached = node.berth(&["resource", "list", "--json"]).json();
    assert_eq!(Vec::from_iter(cached.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap())), ["c", "d"]);
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn during_a_database_write_a_foreground_job_fails_and_is_swept_later() {
    let node = Node::new().with(format!("{SETTINGS}{NO_FLOOR}"));
    let disk = SmallDisk::at(node.home(), 64);
    let earlier = node.run(&script("echo earlier")).exits(0).json()["id"].take();
    let quiet = "echo holding; until [ -e /tmp/go ]; do sleep 0.1; done";
    let running = node.start(&job([shell("a", quiet, json!({})), shell("b", "true", json!({}))]), &[]);
    let id = node.job_that_printed("holding");
    disk.fill();
    docker(&["exec", "--detach", &format!("{id}-0"), "touch", "/tmp/go"]);
    running.finish().exits(1).says("disk is full");
    assert_ne!(node.run(&script("true")).says("disk is full").code, 0);
    disk.free();
    node.run(&script("true")).exits(0);
    assert_eq!((remains_of(&id), node.state(&id)["outcome"].is_null()), (vec![], false));
    node.berth(&["logs", earlier.as_str().unwrap()]).prints("earlier");
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn a_daemon_refuses_jobs_that_it_cannot_record_and_goes_on_once_it_can() {
    let node = Node::new().with(format!("{SETTINGS}{NO_FLOOR}"));
    let disk = SmallDisk::at(node.home(), 64);
    let _daemon = Daemon::start(&node);
    let ending = node.submit(&script(HOLD), &[]);
    let lasting = node.hold();
    node.printed(&ending, "holding");
    disk.fill();
    let refused = node.berth_with_input(&["submit", "-"], script("echo never").to_string());
    assert_ne!(refused.says("disk is full").code, 0);
    docker(&["exec", "--detach", &format!("{ending}-0"), "touch", "/tmp/go"]);
    eventually("its container's removal", || remains_of(&ending).is_empty().then_some(()));
    disk.free();
    assert_has(&node.ended(&ending).to_string(), "disk is full");
    assert_eq!(node.release(&lasting)["outcome"], "succeeded");
    assert_eq!(node.ended(&node.submit(&script("true"), &[]))["outcome"], "succeeded");
    assert_eq!(node.berth(&["jobs", "--json"]).json().as_array().unwrap().len(), 3);
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn the_doctor_neither_fills_the_disk_nor_leaves_anything_on_it() {
    let node = Node::new().with(format!("{SETTINGS}{NO_FLOOR}"));
    let disk = SmallDisk::at(node.home(), 96);
    node.run(&script("true")).exits(0);
    let files = || sh(&format!("cd {}; find jobs cache/work -mindepth 1 | sort", disk.0.display()));
    fs::create_dir_all(node.home().join("cache/work")).unwrap();
    let before = files();
    // The program is on another disk, so it would have to be copied.
    disk.leave(20);
    node.berth(&["doctor", "--offline"]).exits(1).prints("[fail] bind mounts").prints("of free space");
    assert_eq!(files(), before);
    assert_eq!(node.berth(&["jobs", "--json"]).json().as_array().unwrap().len(), 1);
    node.run(&script("true")).exits(0);
    let before = files();
    disk.fill();
    node.berth(&["doctor", "--offline"]).exits(1).prints("[fail] database").prints("the disk is full");
    assert_eq!(files(), before);
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn stop_works_on_a_full_disk_with_a_daemon_and_without() {
    let node = Node::new().with(format!("{SETTINGS}{NO_FLOOR}serve.slots = 3"));
    let disk = SmallDisk::at(node.home(), 96);
    let stop = |id: &str| {
        disk.fill();
        node.berth(&["stop", "--json", id])
    };
    let running = node.start(&script(HOLD), &[]);
    let foreground = node.job_that_printed("holding");
    assert_eq!(stop(&foreground).exits(0).json()["outcome"], "stopped");
    running.finish().exits(130);
    assert_eq!(remains_of(&foreground), [""; 0]);
    disk.free();

    let daemon = Daemon::start(&node);
    let [recorded, unattended, unrecorded] = [(); 3].map(|()| node.hold());
    let queued = node.submit(&script("echo never"), &[]);
    for id in [&queued, &recorded] {
        assert_eq!(stop(id).exits(0).json()["outcome"], "stopped");
        assert_eq!(remains_of(id), [""; 0]);
    }
    daemon.end(Signal::TERM);
    stop(&unattended).exits(1).says("stops only when `berth serve` next starts");
    disk.free();

    let _daemon = Daemon::start(&node);
    assert_eq!(node.ended(&unattended)["outcome"], "stopped");
    disk.fill_beyond_the_reserve();
    stop(&unrecorded).exits(0);
    eventually("its container's removal", || remains_of(&unrecorded).is_empty().then_some(()));
    disk.free();
    assert_ne!(node.ended(&unrecorded)["outcome"], "succeeded");
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn prune_works_on_a_full_disk_with_a_daemon_and_without() {
    let weights = vec![7; 3 << 20];
    let server = Server::saying(weights.clone());
    let node = Node::new().with(config(&[&server], &format!("{SETTINGS}{NO_FLOOR}")));
    let disk = SmallDisk::at(node.home(), 96);
    let spec = listed([described(&server, "weights", &weights)]).to_string();
    for (has_daemon, has_reserve) in [(false, true), (false, false), (true, true), (true, false)] {
        let _daemon = has_daemon.then(|| Daemon::start(&node));
        node.berth(&["resource", "pull", &spec]).exits(0);
        assert_eq!(node.home().join("reserve").metadata().unwrap().len(), 8 << 20);
        if has_reserve {
            disk.fill()
        } else {
            disk.fill_beyond_the_reserve()
        }
        let pruned = node.berth(&["prune", "--json"]).exits(0).json();
        assert_eq!(pruned["resources"], json!([{"name": "listed", "bytes": weights.len()}]));
        assert_eq!(sh(&format!("find {}/cache -type f -size +1k", disk.0.display())), "");
        assert_eq!(node.berth(&["resource", "list", "--json"]).exits(0).json(), json!([]));
        disk.free();
    }

    let mut running = node.start(&script(HOLD), &[]);
    let dead = node.job_that_printed("holding");
    running.signal(Signal::KILL);
    running.finish();
    disk.fill();
    assert_eq!(node.berth(&["prune", "--json"]).exits(0).json()["jobs"], json!([dead]));
    assert_eq!(remains_of(&dead), [""; 0]);
}
