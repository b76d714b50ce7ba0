//! `ContainerFiles`, through which the node reads a running job's files, in the containers of real jobs.

use berth_engine::{ContainerFiles, Engine, EngineError, FileFacts};
use berth_job::{Code, Diagnostic};
use serde_json::json;
use tokio::io::{AsyncReadExt, sink};

use crate::daemon::{HOLD, SETTINGS};
use crate::support::engine::{self, docker, make_image_with, remains_of};
use crate::support::{IMAGE, Node, Process, eventually, job, shell};

/// A job of `berth run` that holds, after it has run a script.
struct Running {
    process: Process,
    node: Node,
    id: String,
    container: String,
}

impl Running {
    fn start(settings: &str, image: &str, script: &str) -> Self {
        let node = Node::new().with(format!("{SETTINGS}{settings}"));
        let volume = json!({"type": "container/create-volume", "id": "volume", "args": {"name": "tmp"}});
        let args = json!({"args": {"image": image, "volumes": [{"name": "tmp", "dest": "/tmp"}]}});
        let process = node.start(&job([volume, shell("main", &format!("{script}\n{HOLD}"), args)]), &[]);
        let id = node.job_that_printed("holding");
        let container = docker(&["ps", "-q", &format!("--filter=label=berth.job={id}")]);
        Self { process, node, id, container }
    }

    async fn files(&self) -> ContainerFiles {
        let engine = Engine::connect(engine::socket().parse().unwrap(), "test").await.unwrap();
        ContainerFiles::open(&engine, &self.container).await.unwrap()
    }

    fn sh(&self, script: &str) -> String {
        self.node.berth(&["exec", &self.id, "--", "sh", "-c", script]).exits(0).stdout
    }

    fn until_no_server_runs(&self) {
        eventually("the servers to end", || (!self.sh("ps").contains("/.berth/sftp")).then_some(()));
    }

    fn release(self) {
        self.node.berth(&["exec", &self.id, "touch", "/tmp/go"]);
        self.process.finish().exits(0);
        assert_eq!(remains_of(&self.id), [""; 0]);
    }
}

fn code<T>(outcome: Result<T, EngineError>) -> Option<Code> {
    outcome.err().map(|error| Diagnostic::from(error).code)
}

/// Each file's path, and whether it is open for writing.
async fn survey(files: &mut ContainerFiles, root: &str) -> Vec<(String, bool)> {
    let listed = files.survey(root, 100).await.unwrap().unwrap();
    listed.into_iter().map(|FileFacts { path, open_for_write, .. }| (path, open_for_write)).collect()
}

#[tokio::test]
#[ignore = "needs an engine"]
async fn a_file_counts_as_open_whichever_user_writes_it_and_wherever_it_is() {
    engine::make_image("local/two-users:1", |root| {
        std::fs::create_dir(root.join("etc")).unwrap();
        std::fs::write(root.join("etc/passwd"), "root:x:0:0::/:/bin/sh\nother:x:77:78::/:/bin/sh\n").unwrap();
    });
    let script = "for out in /out /tmp/out; do
            mkdir -m 777 $out; echo whole > $out/closed; echo part > $out/own
            sleep 999 < $out/closed >> $out/own &
            su other -c \"exec > $out/others; echo part; exec sleep 999\" &
            until [ -s $out/others ]; do sleep 0.1; done
        done";
    let running = Running::start("", "local/two-users:1", script);
    let mut files = running.files().await;
    for root in ["/out", "/tmp/out"] {
        let expected = [("closed".into(), false), ("others".into(), true), ("own".into(), true)];
        assert_eq!(survey(&mut files, root).await, expected);
        let mut content = Vec::new();
        let facts = files.read(&format!("{root}/closed"), 6, &mut content).await.unwrap();
        assert_eq!(content, b"whole\n");
        assert_eq!(files.survey(&format!("{root}/closed"), 1).await.unwrap(), Some(vec![facts]));
    }
    running.sh("killall sleep || true");
    running.sh("while ps | grep -q 'sleep 99[9]$'; do sleep 0.1; done");
    assert!(survey(&mut files, "/out").await.iter().all(|(_, is_open)| !is_open));
    running.release();
    assert!(files.survey("/out", 9).await.is_err());
    assert_eq!(code(files.survey("/out", 9).await), Some(Code::Conflict));
}

#[tokio::test]
#[ignore = "needs an engine"]
async fn any_user_is_served_with_its_own_rights_even_on_a_read_only_root() {
    make_image_with("local/files-user:1", &["USER 1234"], |_| ());
    let script = "cd /tmp; mkdir -p out/shut; touch out/a out/b out/shut/c; chmod 0 out/b out/shut; exec 3>> out/a";
    for settings in ["", "containers.read-only-root = true"] {
        let running = Running::start(settings, "local/files-user:1", script);
        let mut files = running.files().await;
        assert_eq!(survey(&mut files, "/tmp/out").await, [("a".into(), true), ("b".into(), false)]);
        assert_eq!(code(files.read("/tmp/out/b", 9, &mut sink()).await), Some(Code::Forbidden));
        assert_eq!(code(files.survey("/tmp/out/shut", 9).await), Some(Code::Forbidden));
        assert_eq!(code(files.read("/tmp/out/none", 9, &mut sink()).await), Some(Code::NotFound));
        assert_eq!(code(files.survey("/tmp/out", 1).await), Some(Code::Invalid));
        running.release();
    }
}

#[tokio::test]
#[ignore = "needs an engine"]
async fn the_server_is_installed_by_many_at_once_mended_and_never_left_running() {
    let running = Running::start("", IMAGE, "truncate -s 64M /large");
    let mut all = futures_util::future::join_all((0..6).map(|_| running.files())).await;
    let mut files = all.pop().unwrap();
    drop(all);

    // The read is dropped while the server has most of the file still to send.
    let (mut writer, mut reader) = tokio::io::duplex(1024);
    tokio::select! {
        outcome = files.read("/large", u64::MAX, &mut writer) => panic!("{outcome:?}"),
        byte = reader.read_u8() => assert_eq!(byte.unwrap(), 0),
    }
    running.until_no_server_runs();

    running.sh("cd /.berth; size=$(wc -c < sftp); printf '#!/bin/sh\\necho not a packet\\nexit\\n' > sftp; truncate -s $size sftp");
    assert_eq!(files.read("/large", u64::MAX, &mut sink()).await.unwrap().size, 64 << 20);
    running.sh("killall -9 sftp; rm -r /.berth");
    assert_eq!(code(files.survey("/large", 1).await), Some(Code::Unreachable));
    assert_eq!(survey(&mut files, "/large").await, [(String::new(), false)]);

    // A read that nobody takes must not hold up the job's end.
    let (mut writer, mut reader) = tokio::io::duplex(1024);
    let mut stuck = std::pin::pin!(files.read("/large", u64::MAX, &mut writer));
    tokio::select! {
        outcome = &mut stuck => panic!("{outcome:?}"),
        byte = reader.read_u8() => assert_eq!(byte.unwrap(), 0),
    }
    running.release();
}
