//! `cache.max-rate`. A transfer can be slower than its limit on a busy machine, but never faster.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{MIB, config, described, listed, noise};
use crate::support::server::{Reply, Server};
use crate::support::{Node, Process, eventually, job, shell};

fn begin_pull(node: &Node, server: &Server, name: &str, content: &[u8]) -> Process {
    let spec = listed([described(server, name, content)]).to_string();
    Process::spawn(&mut node.command(&["resource", "pull", "--json", &spec]))
}

/// How much of `content` is at the start of a partial file.
fn progress_in(node: &Node, content: &[u8]) -> usize {
    let progress = |entry: std::fs::DirEntry| {
        let partial = File::open(entry.path()).ok()?;
        let mut block = [0; 8];
        let is_there =
            |at: &usize| partial.read_exact_at(&mut block, *at as u64).is_ok() && content[*at..].starts_with(&block);
        (0..content.len()).step_by(MIB / 4).take_while(is_there).last()
    };
    std::fs::read_dir(node.home().join("cache/partial")).unwrap().flatten().filter_map(progress).max().unwrap_or(0)
}

#[test]
fn processes_share_one_rate() {
    let content = noise(1, 2 * MIB);
    let server = Server::saying(content.clone());
    let node = Node::offline().with(config(&[&server], "cache.max-rate = \"2MiB/s\""));
    // The plugin is compiled first, so that this takes none of the time.
    node.pull(&listed([super::inline("a", "a")])).exits(0);
    let began = Instant::now();
    for pulling in ["a", "b", "c"].map(|name| begin_pull(&node, &server, name, &content)) {
        assert!(pulling.finish().files().values().eq([&content]));
    }
    assert!(began.elapsed() > Duration::from_millis(2800), "{:?}", began.elapsed());

    node.configure("cache.max-rate = 50");
    node.berth(&["resource", "list"]).exits(2).says("less than 10 kB a second");
}

#[test]
#[ignore = "needs an engine"]
fn a_job_goes_before_what_is_fetched_ahead_and_hurries_what_it_waits_for() {
    let large = noise(2, 96 * MIB);
    let shared = noise(3, 5 * MIB);
    let contents = [large.clone(), shared.clone()];
    let server = Server::start(move |it| Reply::file(it, &contents[usize::from(it.target == "/shared")], "only"));
    let node = Node::new().with(config(&[&server], "cache.max-rate = \"2MiB/s\"\ncache.connections = 1"));
    let mounting = |name, content| {
        let spec = super::merged(listed([described(&server, name, content)]), json!({"target": "/data"}));
        job([shell("main", "true", json!({"args": {"resources": [spec]}}))])
    };
    let is_asked_for = |name: &str| server.requests().iter().any(|it| it.target[1..] == *name).then_some(());
    let mut first_job = node.start(&mounting("large", &large), &[]);
    eventually("the job's download", || is_asked_for("large"));
    let mut ahead = begin_pull(&node, &server, "shared", &shared);
    eventually("the pull", || is_asked_for("shared"));
    // With an equal share, the pull would have ended by the time that the job has got this much further.
    let start = progress_in(&node, &large);
    eventually("the job's progress", || (progress_in(&node, &large) > start + shared.len() + MIB).then_some(()));
    assert!(ahead.child().try_wait().unwrap().is_none());

    node.run(&mounting("shared", &shared)).exits(0);
    assert_eq!(ahead.finish().downloaded(), shared.len());
    assert!(first_job.child().try_wait().unwrap().is_none());
    first_job.signal(rustix::process::Signal::INT);
    first_job.finish();
}
