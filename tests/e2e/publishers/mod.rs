//! Publishing through the crate `berth-publish`, with a node's real plugins, grants and HTTP client.

mod doubles;
mod kinds;
mod served;

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use berth_config::Config;
use berth_net::{BodyStream, Client, NetError, Policy, Request, Response, Settings};
use berth_plugins::NodeServices;
use berth_publish::{Destination, FileSource, LocalFile, PublishError, PublishProgress};
use berth_sandbox::{HostServices, Plugins, Sandbox};
use berth_store::Home;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::Node;

/// What happens to a request that carries bytes, on its way to the store.
#[derive(Clone, Copy)]
enum Fate {
    Arrives,
    /// A bit of each piece of its body is flipped.
    Damaged,
    Hangs,
}

type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

/// The node's real network, with a record of the uploads' URLs and a rule for each one's fate.
struct Wire {
    real: Arc<NodeServices>,
    uploads: Mutex<Vec<String>>,
    rule: Mutex<Rule>,
}

#[async_trait]
impl HostServices for Wire {
    async fn send_once(&self, policy: &Policy, request: Request) -> Result<Response, NetError> {
        self.real.send_once(policy, request).await
    }

    async fn upload(&self, policy: &Policy, request: Request, mut body: BodyStream) -> Result<Response, NetError> {
        self.uploads.lock().unwrap().push(request.url.to_string());
        let fate = self.rule.lock().unwrap()(request.url.as_str());
        match fate {
            Fate::Arrives => {}
            Fate::Damaged => {
                body.pieces = body.pieces.map_ok(|piece| [&[piece[0] ^ 1], &piece[1..]].concat().into()).boxed();
            }
            Fate::Hangs => std::future::pending().await,
        }
        self.real.upload(policy, request, body).await
    }

    fn secret(&self, name: &str) -> Result<Option<String>, String> {
        self.real.secret(name)
    }
}

/// A node's plugins, in this process.
pub struct Sender {
    node: Node,
    plugins: Plugins,
    wire: Arc<Wire>,
}

impl Sender {
    pub async fn on(node: Node) -> Self {
        let home = Home::new(node.home());
        let config = Config::load(&home).unwrap();
        let http = Settings { rate_limit: config.http.rate_limit.clone(), ..Settings::default() };
        let real = NodeServices::new(&home, Arc::new(Client::new(http)));
        let wire = Arc::new(Wire { real, uploads: Mutex::default(), rule: Mutex::new(Box::new(|_| Fate::Arrives)) });
        let sandbox = Sandbox::new(&home.compiled_plugins()).unwrap();
        let plugins = Plugins::load(&config.plugins, None, home.path(), sandbox, wire.clone()).await.unwrap();
        Self { node, plugins, wire }
    }

    pub async fn destination(&self, to: &Value) -> Destination {
        let (destination, problems) = berth_publish::plan(&self.plugins, to, Vec::new()).await;
        assert_eq!(problems, []);
        destination.unwrap()
    }

    /// Writes a file that is to be stored at `path`.
    pub fn file(&self, path: &str, content: impl AsRef<[u8]>) -> LocalFile {
        let sha256 = hex::encode(Sha256::digest(&content));
        let source = self.node.path(self.node.write(&sha256, &content));
        LocalFile { source: FileSource::Path(source), path: path.into(), size: content.as_ref().len() as u64, sha256 }
    }

    /// Publishes in a task of its own, as a node does.
    pub async fn publish(&self, to: &Destination, files: &[LocalFile]) -> Result<PublishProgress, PublishError> {
        let to = to.clone();
        let files = files.to_vec();
        let journal = self.journal();
        tokio::spawn(async move { to.publish(files, &journal, |_| {}).await }).await.unwrap()
    }

    fn journal(&self) -> PathBuf {
        self.node.path("journal/db")
    }

    /// The journal's files as they are now, each with its content.
    fn journal_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let paths = fs::read_dir(self.node.path("journal")).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    fn set_rule(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        *self.wire.rule.lock().unwrap() = Box::new(rule);
    }

    /// The URLs of the uploads since the last look.
    fn take_uploads(&self) -> Vec<String> {
        std::mem::take(&mut self.wire.uploads.lock().unwrap())
    }
}
