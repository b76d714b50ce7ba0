//! The S3 publisher against a real MinIO.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use berth_publish::{Destination, LocalFile, PublishErrorKind, PublishProgress};
use serde_json::json;
use tokio::sync::Notify;

use super::{Fate, Sender};
use crate::resources::{MIB, files_in, noise};
use crate::support::assert_has;
use crate::support::minio::{KEY, Minio, SECRET, signed};

const PART_BYTES: usize = 16 * MIB;
/// Three parts, of which the last is short.
const LARGE_BYTES: usize = 2 * PART_BYTES + 5;

/// The prefix `run` of an empty bucket, and a node that publishes there.
struct Store {
    minio: Minio,
    sender: Sender,
    to: Destination,
}

impl Store {
    async fn start() -> Self {
        let minio = Minio::start();
        minio.s5cmd(&["mb", "s3://results"]).exits(0);
        let sender = Sender::on(minio.node()).await;
        let to = sender.destination(&signed("s3://results/run", SECRET)).await;
        Self { minio, sender, to }
    }

    async fn publish(&self, files: &[LocalFile]) -> PublishProgress {
        self.sender.publish(&self.to, files).await.unwrap()
    }

    /// What s5cmd finds at `path`.
    fn object(&self, path: &str) -> Vec<u8> {
        let copy = self.minio.folder.path().join("copy");
        self.minio.s5cmd(&["cp", "--raw", &format!("s3://results/run/{path}"), copy.to_str().unwrap()]).exits(0);
        fs::read(copy).unwrap()
    }

    /// The ids of the multipart uploads that are open for `model`.
    fn open_uploads(&self) -> Vec<String> {
        self.minio.open_uploads("results", "run/model")
    }

    /// Sends all of a large file but its second part, and leaves the journal as `kill -9` would at that moment.
    async fn interrupt(&self, file: &LocalFile) {
        self.sender.set_rule(|url| if url.contains("partNumber=2") { Fate::Hangs } else { Fate::Arrives });
        let others_sent = Notify::new();
        let watch = |progress: PublishProgress| {
            if progress.bytes_done == (LARGE_BYTES - PART_BYTES) as u64 {
                others_sent.notify_one();
            }
        };
        let journal = self.sender.journal();
        let mut publishing = Box::pin(self.to.publish(vec![file.clone()], &journal, watch));
        tokio::select! {
            outcome = &mut publishing => panic!("it ended with a part unsent: {outcome:?}"),
            () = others_sent.notified() => {}
        }
        let as_killed = self.sender.journal_files();
        drop(publishing);
        for (path, content) in as_killed {
            for credential in [KEY, SECRET, "Signature"] {
                assert!(memchr::memmem::find(&content, credential.as_bytes()).is_none(), "{credential} is in {path:?}");
            }
            fs::write(path, content).unwrap();
        }
        self.sender.set_rule(|_| Fate::Arrives);
        self.sender.take_uploads();
        assert_eq!(self.open_uploads().len(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO and s5cmd"]
async fn files_of_any_name_and_size_arrive_and_only_changes_are_sent_again() {
    let store = Store::start().await;
    let odd =
        ["a b+c%20", "what?#&=", "é/模型/~'(x)!", "<tag>&amp;", "semi;colon,comma:$@", "line\nbreak", "back\\slash"];
    let mut contents = Vec::from_iter(odd.map(|path| (path.to_owned(), path.as_bytes().to_vec())));
    contents.extend((0..200).map(|number| (format!("many/{number}"), format!("{number}").into())));
    contents.push(("empty".into(), Vec::new()));
    contents.push(("one part".into(), noise(1, PART_BYTES)));
    contents.push(("three parts+?".into(), noise(2, LARGE_BYTES)));
    let mut files = Vec::from_iter(contents.iter().map(|(path, content)| store.sender.file(path, content)));
    let sent = store.publish(&files).await;
    assert_eq!([sent.files_done, sent.bytes_done], [210, files.iter().map(|file| file.size).sum()]);
    assert_eq!(store.sender.take_uploads().len(), 212);
    let copy = store.minio.folder.path().join("all");
    store.minio.s5cmd(&["cp", "s3://results/*", &format!("{}/", copy.display())]).exits(0);
    assert!(files_in(&copy.join("run"), "") == BTreeMap::from_iter(contents));
    for (path, size) in [("empty", Some(0)), ("three parts+?", Some(LARGE_BYTES as u64)), ("absent", None)] {
        assert_eq!(store.to.stored_size(path).await.unwrap(), size, "{path}");
    }

    assert_eq!(store.publish(&files).await, PublishProgress::default());
    files.retain(|file| file.path != "empty");
    files.push(store.sender.file("empty", "no longer"));
    assert_eq!(store.publish(&files).await.files_done, 1);
    assert_eq!(store.sender.take_uploads().len(), 1);
    assert_eq!(store.object("empty"), b"no longer");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO and s5cmd"]
async fn an_interrupted_upload_goes_on_with_the_missing_part_and_hides_no_older_file() {
    let store = Store::start().await;
    store.publish(&[store.sender.file("model", "older")]).await;
    let content = noise(1, LARGE_BYTES);
    let file = store.sender.file("model", &content);
    store.interrupt(&file).await;
    assert_eq!(store.object("model"), b"older");

    assert_eq!(store.publish(&[file]).await.bytes_done, LARGE_BYTES as u64);
    let uploads = store.sender.take_uploads();
    assert!(uploads.len() == 1 && uploads[0].contains("partNumber=2"), "{uploads:?}");
    assert!(store.object("model") == content);
    assert_eq!(store.open_uploads(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO and s5cmd"]
async fn an_upload_is_aborted_when_it_is_given_up_or_its_file_has_changed() {
    let store = Store::start().await;
    store.to.abort(&store.sender.journal()).await.unwrap();
    let file = store.sender.file("model", noise(1, LARGE_BYTES));
    store.interrupt(&file).await;
    store.to.abort(&store.sender.journal()).await.unwrap();
    assert_eq!(store.open_uploads(), [""; 0]);
    assert_eq!(store.to.stored_size("model").await.unwrap(), None);

    store.interrupt(&file).await;
    let newer = noise(2, LARGE_BYTES);
    store.publish(&[store.sender.file("model", &newer)]).await;
    assert!(store.object("model") == newer);
    assert_eq!(store.open_uploads(), [""; 0]);

    let berth_publish::FileSource::Path(source) = file.source.clone() else { unreachable!() };
    store.sender.set_rule(move |_| {
        fs::write(&source, "cut short").unwrap();
        Fate::Arrives
    });
    let error = store.sender.publish(&store.to, &[file]).await.unwrap_err();
    assert_has(&error.message, "the file changed");
    assert!(store.object("model") == newer);
    assert_eq!(store.open_uploads(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO and s5cmd"]
async fn an_upload_that_the_store_has_lost_is_begun_again() {
    let store = Store::start().await;
    let content = noise(1, LARGE_BYTES);
    let file = store.sender.file("model", &content);
    store.interrupt(&file).await;
    store.minio.curl("-X DELETE", &format!("results/run/model?uploadId={}", store.open_uploads()[0]));
    assert_eq!(store.publish(&[file]).await.bytes_done, LARGE_BYTES as u64);
    assert!(store.object("model") == content);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO and s5cmd"]
async fn the_store_refuses_damaged_bytes_and_they_are_sent_again() {
    let store = Store::start().await;
    let content = noise(1, LARGE_BYTES);
    let files = [store.sender.file("model", &content), store.sender.file("small", "text")];
    store.sender.set_rule(|url| if url.contains("partNumber=3") { Fate::Damaged } else { Fate::Arrives });
    let error = store.sender.publish(&store.to, &files[..1]).await.unwrap_err();
    assert!(error.is_transient());
    assert_has(&error.message, "BadDigest");
    assert_eq!(store.to.stored_size("model").await.unwrap(), None);

    let mut seen = HashSet::new();
    store.sender.set_rule(move |url| if seen.insert(url.to_owned()) { Fate::Damaged } else { Fate::Arrives });
    store.publish(&files).await;
    assert!(store.object("model") == content);
    assert_eq!(store.object("small"), b"text");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO and s5cmd"]
async fn a_refusal_says_what_to_do_and_shows_no_key() {
    let Store { minio: _minio, sender, .. } = Store::start().await;
    for (to, kind, advice) in [
        (signed("s3://results/run", "a-wrong-secret"), PublishErrorKind::Refused, "check the keys in `IAM`"),
        (signed("s3://absent/run", SECRET), PublishErrorKind::NotFound, "create the bucket"),
        (json!("s3://results/run"), PublishErrorKind::Refused, "the request had no keys"),
    ] {
        let error = sender.publish(&sender.destination(&to).await, &[sender.file("a", "1")]).await.unwrap_err();
        assert_eq!(error.kind, kind, "{error}");
        let shown = error.to_string();
        assert_has(&shown, advice);
        assert!(![KEY, SECRET, "a-wrong-secret"].iter().any(|key| shown.contains(key)), "{shown}");
        fs::remove_file(sender.journal()).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO and s5cmd"]
async fn the_short_form_has_the_operators_keys_only_if_they_are_granted() {
    let minio = Minio::start();
    minio.s5cmd(&["mb", "s3://results"]).exits(0);
    for grants in [json!([]), json!(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])] {
        let node = minio.node();
        node.configure(format!("{}\nplugins.s3.grants.secrets = {grants}", node.config_text()));
        node.berth_with_input(&["secret", "set", "AWS_ACCESS_KEY_ID"], KEY).exits(0);
        node.berth_with_input(&["secret", "set", "AWS_SECRET_ACCESS_KEY"], SECRET).exits(0);
        let sender = Sender::on(node).await;
        let outcome = sender.publish(&sender.destination(&json!("s3://results")).await, &[sender.file("a", "1")]).await;
        assert_eq!(outcome.is_ok(), grants != json!([]), "{outcome:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO and s5cmd"]
async fn what_is_sent_keeps_to_the_rate() {
    let minio = Minio::start();
    minio.s5cmd(&["mb", "s3://results"]).exits(0);
    let node = minio.node();
    let settings = fs::read_to_string(node.home().join("berth.toml")).unwrap();
    let sender = Sender::on(node.with(format!("cache.max-rate = \"2MiB/s\"\n{settings}"))).await;
    let store = Store { to: sender.destination(&signed("s3://results/run", SECRET)).await, minio, sender };
    let files = [1, 2, 3].map(|seed| store.sender.file(&format!("part-{seed}"), noise(seed, 2 * MIB)));
    let began = std::time::Instant::now();
    store.publish(&files).await;
    assert!(began.elapsed().as_millis() > 2800, "{:?}", began.elapsed());
    assert!(store.object("part-2") == noise(2, 2 * MIB));
}
