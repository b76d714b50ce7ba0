//! One plugin: where its component is, and its compiled form once a call needs it.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use wasmtime::component::{Component, InstancePre};

use crate::bindings::exports::berth::plugin::{health, manifest, operation, resolver};
use crate::call::{Access, Call};
use crate::compiled::{Cache, Indexed};
use crate::imports::memo::Memo;
use crate::runtime::Runtime;
use crate::{Failure, FailureKind, Kind, Manifest, PluginConfig};

const MOST_COMPONENT_BYTES: u64 = 256 << 20;

/// What all plugins of a node share.
pub(crate) struct Shared {
    pub runtime: Runtime,
    pub cache: Cache,
    pub client: Arc<berth_net::Client>,
}

#[derive(Clone)]
pub(crate) enum Source {
    Bundled(&'static [u8]),
    File(PathBuf),
}

pub struct Plugin {
    /// Its name in `berth.toml`.
    pub name: String,
    pub manifest: Manifest,
    /// The SHA-256 of its component.
    pub digest: String,
    pub(crate) config: PluginConfig,
    pub(crate) shared: Arc<Shared>,
    pub(crate) policy: berth_net::Policy,
    pub(crate) memo: Memo,
    source: Source,
    linked: OnceCell<InstancePre<Call>>,
}

impl fmt::Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("plugin `{}` {}", self.name, self.manifest.version).trim_end())
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Source {
    /// Changes whenever the content does, and costs little: a Python plugin is 18 MB.
    fn index_key(&self) -> Result<String, String> {
        Ok(match self {
            Self::Bundled(bytes) => sha256(bytes),
            Self::File(path) => {
                let file = path.metadata().map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
                let identity = (path, file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec());
                sha256(format!("{identity:?}").as_bytes())
            }
        })
    }

    fn bytes(&self) -> Result<Cow<'static, [u8]>, String> {
        let path = match self {
            Self::Bundled(bytes) => return Ok(Cow::Borrowed(bytes)),
            Self::File(path) => path,
        };
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MOST_COMPONENT_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        let fault = match bytes[..] {
            _ if bytes.len() as u64 > MOST_COMPONENT_BYTES => {
                format!("is larger than {} MiB", MOST_COMPONENT_BYTES >> 20)
            }
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => "is a core WebAssembly module, not a component".into(),
            [0, b'a', b's', b'm', ..] => return Ok(bytes.into()),
            _ => "is not a WebAssembly component".into(),
        };
        Err(format!("{} {fault}", path.display()))
    }
}

impl Plugin {
    /// Compiles the plugin only if its manifest is not in the index.
    pub(crate) async fn load(
        name: &str,
        source: Source,
        config: PluginConfig,
        shared: Arc<Shared>,
    ) -> Result<Arc<Self>, Failure> {
        let (manifest, digest, memo, linked) = Default::default();
        let mut plugin =
            Self { name: name.into(), manifest, digest, policy: config.policy(), config, shared, memo, source, linked };
        let key = plugin.source.index_key().map_err(|cause| plugin.unloadable(&cause))?;
        if let Some(Indexed { digest, manifest }) = plugin.shared.cache.indexed(&key) {
            return Ok(Arc::new(Self { digest, manifest, ..plugin }));
        }
        plugin.digest = sha256(&plugin.source.bytes().map_err(|cause| plugin.unloadable(&cause))?);
        let mut plugin = Arc::new(plugin);
        let manifest = plugin.describe().await?;
        plugin.shared.cache.index(&key, &Indexed { digest: plugin.digest.clone(), manifest: manifest.clone() });
        let still_running = plugin.unloadable("it left a request running while it described itself");
        Arc::get_mut(&mut plugin).ok_or(still_running)?.manifest = manifest;
        Ok(plugin)
    }

    async fn describe(self: &Arc<Self>) -> Result<Manifest, Failure> {
        let linked = self.linked().await?;
        let lacks =
            |interface| self.unloadable(&format!("it does not export berth:plugin/{interface}@0.1.0 as defined"));
        let exports = manifest::GuestIndices::new(linked).map_err(|_| lacks("manifest"))?;
        let mut store = Call::store(self, Access::Nothing);
        let described = self.bounded(true, async {
            let instance = linked.instantiate_async(&mut store).await?;
            exports.load(&mut store, &instance)?.call_describe(&mut store).await.map(Ok)
        });
        let described = described.await;
        let manifest =
            Manifest::try_from(store.data().conclude(described)?).map_err(|cause| self.unloadable(&cause))?;
        if manifest.names(Kind::Operation).next().is_some() {
            operation::GuestIndices::new(linked).map_err(|_| lacks("operation"))?;
        }
        if manifest.names(Kind::Resource).next().is_some() {
            resolver::GuestIndices::new(linked).map_err(|_| lacks("resolver"))?;
        }
        if manifest.names(Kind::Health).next().is_some() {
            health::GuestIndices::new(linked).map_err(|_| lacks("health"))?;
        }
        Ok(manifest)
    }

    pub(crate) async fn linked(&self) -> Result<&InstancePre<Call>, Failure> {
        let link = || async {
            let (shared, source, digest) = (self.shared.clone(), self.source.clone(), self.digest.clone());
            let linking = tokio::task::spawn_blocking(move || link(&shared, &source, &digest)).await;
            linking.unwrap_or_else(|cause| Err(cause.to_string())).map_err(|cause| self.unloadable(&cause))
        };
        self.linked.get_or_try_init(link).await
    }

    /// Puts the plugin's name before a message that lacks it.
    pub fn attribute(&self, message: String) -> String {
        if message.starts_with(&self.to_string()) { message } else { format!("{self}: {message}") }
    }

    fn unloadable(&self, cause: &str) -> Failure {
        Failure::new(FailureKind::Fault, format!("{self} cannot be loaded: {cause}"))
            .with_help(format!("correct `plugins.{}.source` in berth.toml, or set `enabled = false` there", self.name))
    }
}

fn link(shared: &Shared, source: &Source, digest: &str) -> Result<InstancePre<Call>, String> {
    let engine = &shared.runtime.engine;
    let component = match shared.cache.component(engine, digest) {
        Some(component) => component,
        None => {
            let bytes = source.bytes()?;
            if sha256(&bytes) != digest {
                return Err("its file changed after Berth started".into());
            }
            tracing::debug!("compiling the plugin {digest}");
            let component = Component::from_binary(engine, &bytes).map_err(|cause| cause.root_cause().to_string())?;
            shared.cache.keep(digest, &component);
            component
        }
    };
    shared.runtime.linker.instantiate_pre(&component).map_err(|cause| format!("{cause:#}"))
}
