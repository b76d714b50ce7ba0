//! One plugin: what it is, and its compiled form once a call needs it.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_job::Diagnostic;
use berth_provenance::{Provenance, PublicKey};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use wasmtime::Store;
use wasmtime::component::{Component, InstancePre};

use crate::bindings::exports::berth::plugin::manifest;
use crate::call::Call;
use crate::compiled::{Cache, Indexed};
use crate::context::{Access, PluginContext};
use crate::failure::{Breach, Unloadable};
use crate::function_cache::FunctionCache;
use crate::runtime::Runtime;
use crate::source::PluginSource;
use crate::{Contract, Failure, FailureKind, HostServices, Manifest, PluginConfig, WIT_VERSION, digest_of};

const MAX_RETRIES: usize = 5;
const MAX_RETRY_WAIT: Duration = Duration::from_secs(600);

/// What all plugins of a process share.
pub struct Sandbox {
    pub(crate) runtime: Runtime,
    cache: Cache,
    functions: Option<Arc<FunctionCache>>,
    counts: Mutex<BTreeMap<String, CallCounts>>,
}

/// Counts of a plugin's calls since the process started.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct CallCounts {
    pub calls: u64,
    /// Calls that crashed or passed a limit.
    pub traps: u64,
}

pub struct Plugin {
    context: Arc<PluginContext>,
    pub contract: Contract,
    /// The SHA-256 of its component.
    pub digest: String,
    pub provenance: Provenance,
    pub(crate) shared: Arc<Sandbox>,
    /// Held for each call to a provider.
    pub(crate) turn: tokio::sync::Mutex<()>,
    pub(crate) source: PluginSource,
    linked: Arc<OnceCell<InstancePre<Call>>>,
}

impl fmt::Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.context.fmt(f)
    }
}

impl Deref for Plugin {
    type Target = PluginContext;

    fn deref(&self) -> &PluginContext {
        &self.context
    }
}

impl Sandbox {
    pub fn new(cache_folder: &Path) -> Result<Arc<Self>, Diagnostic> {
        Self::with_caches(Cache::open(cache_folder), None)
    }

    /// Makes a sandbox that compiles only the functions that the last component of `family` lacked. Each family has a
    /// file in the cache, so there must be few.
    pub fn reusing_functions(cache_folder: &Path, family: &str) -> Result<Arc<Self>, Diagnostic> {
        let cache = Cache::open(cache_folder);
        let functions = FunctionCache::new(cache.clone(), family);
        Self::with_caches(cache, Some(functions.into()))
    }

    fn with_caches(cache: Cache, functions: Option<Arc<FunctionCache>>) -> Result<Arc<Self>, Diagnostic> {
        let runtime = Runtime::new(functions.clone()).map_err(|cause| {
            Diagnostic::invalid(
                format!("cannot start the plugin sandbox: {cause:#}"),
                "check this process's limits on memory and threads",
            )
        })?;
        Ok(Arc::new(Self { runtime, cache, functions, counts: Mutex::default() }))
    }

    /// The counts of calls, by the plugin's name.
    pub fn counts(&self) -> BTreeMap<String, CallCounts> {
        self.counts.lock().clone()
    }

    pub(crate) fn count(&self, plugin: &str, add: impl FnOnce(&mut CallCounts)) {
        add(self.counts.lock().entry(plugin.into()).or_default());
    }

    /// Loads a component that `berth.toml` does not name, with no settings or grants.
    pub async fn open(
        self: &Arc<Self>,
        name: &str,
        file: &Path,
        services: Arc<dyn HostServices>,
    ) -> Result<Arc<Plugin>, Failure> {
        self.load(name, PluginSource::File(file.into()), PluginConfig::default(), None, services).await
    }

    /// Removes the compiled form of a component that is no longer wanted.
    pub fn forget(&self, digest: &str) {
        self.cache.forget(&self.runtime.engine, digest);
    }

    /// Removes a file's manifest from the index, before the file is moved or replaced.
    pub fn unindex(&self, file: &Path) {
        if let Ok(key) = PluginSource::File(file.into()).index_key() {
            self.cache.unindex(&key);
        }
    }

    /// Loads a plugin. It is compiled only if its manifest is not in the index, and never if it fails its pin or keys.
    pub(crate) async fn load(
        self: &Arc<Self>,
        name: &str,
        source: PluginSource,
        config: PluginConfig,
        node_keys: Option<&[PublicKey]>,
        services: Arc<dyn HostServices>,
    ) -> Result<Arc<Plugin>, Failure> {
        let mut plugin = Plugin {
            context: PluginContext::new(name, Manifest::default(), config, services),
            contract: Contract::default(),
            digest: String::new(),
            provenance: Provenance::default(),
            shared: self.clone(),
            turn: Default::default(),
            source,
            linked: Arc::default(),
        };
        let key = plugin.source.index_key().map_err(|cause| plugin.unloadable(cause))?;
        let indexed = self.cache.indexed(&key).filter(Indexed::is_current);
        if let Some(Indexed { digest, manifest, contract, provenance, .. }) = indexed {
            plugin.check_pin(&digest)?;
            plugin.provenance = provenance;
            plugin.check_keys(node_keys)?;
            return Ok(Arc::new(Plugin { digest, contract, ..plugin.with_manifest(manifest) }));
        }
        let bytes = plugin.source.bytes().map_err(|cause| plugin.unloadable(cause))?;
        plugin.digest = digest_of(&bytes);
        plugin.check_pin(&plugin.digest)?;
        plugin.provenance = Provenance::of(&bytes).map_err(|error| plugin.untrusted(error))?;
        drop(bytes);
        plugin.check_keys(node_keys)?;
        let plugin = Arc::new(plugin);
        let manifest = plugin.describe().await?;
        let contract = Contract::of(plugin.linked().await?.component());
        plugin.check_exports(&manifest).await?;
        let provenance = plugin.provenance.clone();
        let indexed = Indexed { digest: plugin.digest.clone(), manifest, contract, provenance };
        self.cache.index(&key, &indexed);
        Ok(Arc::new(Plugin { contract: indexed.contract, ..plugin.with_manifest(indexed.manifest) }))
    }

    fn link(&self, source: &PluginSource, digest: &str) -> Result<InstancePre<Call>, Unloadable> {
        let engine = &self.runtime.engine;
        let component = match self.cache.component(engine, digest) {
            Some(component) => component,
            None => {
                let bytes = source.bytes()?;
                if digest_of(&bytes) != digest {
                    return Err(Unloadable::new("its file changed after Berth started", "start Berth again"));
                }
                tracing::debug!("compiling the plugin {digest}");
                let component = Component::from_binary(engine, &bytes).map_err(|cause| uncompilable(&cause))?;
                self.cache.keep(digest, &component);
                if let Some(functions) = &self.functions {
                    functions.save();
                }
                component
            }
        };
        let contract = Contract::of(&component);
        contract.check_version()?;
        let linker = crate::unknown_kinds::linker_for(&self.runtime.linker, &component);
        linker.and_then(|linker| linker.instantiate_pre(&component)).map_err(|cause| contract.unlinkable(&cause))
    }
}

fn uncompilable(error: &wasmtime::Error) -> Unloadable {
    match error.root_cause().to_string() {
        cause if cause.contains("unexpected end") || cause.starts_with("section range") => {
            Unloadable::new("its file is cut short", "copy or download it again")
        }
        cause => Unloadable::new(format!("its file is damaged: {cause}"), "copy, download or build it again"),
    }
}

impl Plugin {
    /// The same component in another context.
    fn with_context(&self, context: Arc<PluginContext>) -> Self {
        Self {
            context,
            contract: self.contract.clone(),
            digest: self.digest.clone(),
            provenance: self.provenance.clone(),
            shared: self.shared.clone(),
            turn: Default::default(),
            source: self.source.clone(),
            linked: self.linked.clone(),
        }
    }

    /// A copy of the plugin with this manifest, and an empty memo.
    pub(crate) fn with_manifest(&self, manifest: Manifest) -> Self {
        self.with_context(PluginContext::new(&self.name, manifest, self.config.clone(), self.services.clone()))
    }

    /// The same component under its manifest's name, with other settings, grants and surroundings.
    pub fn with(&self, config: PluginConfig, services: Arc<dyn HostServices>) -> Arc<Self> {
        Arc::new(self.with_context(PluginContext::new(&self.manifest.name, self.manifest.clone(), config, services)))
    }

    /// The same component, as the table `[plugins.name]` would have it.
    pub(crate) fn under_table(&self, name: &str, config: PluginConfig) -> Arc<Self> {
        Arc::new(self.with_context(PluginContext::new(name, self.manifest.clone(), config, self.services.clone())))
    }

    /// Whether its manifest declares the setting `key`.
    pub fn has_setting(&self, key: &str) -> bool {
        self.manifest.settings.iter().any(|(known, _)| known == key)
    }

    /// The same plugin, read from a copy in `folder` from now on, which outlasts an upgrade of it or of Berth.
    pub(crate) fn kept_in(&self, folder: &Path) -> std::io::Result<Arc<Self>> {
        let path = folder.join(format!("{}.wasm", self.digest));
        if !path.exists() {
            let bytes = self.source.bytes().ok().filter(|bytes| digest_of(bytes) == self.digest);
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&bytes.ok_or_else(|| std::io::Error::other(format!("{self} changed as it was loaded")))?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
        }
        Ok(Arc::new(Self { source: PluginSource::File(path), ..self.with_manifest(self.manifest.clone()) }))
    }

    fn check_pin(&self, found: &str) -> Result<(), Failure> {
        let Some(pinned) = self.config.digest.as_ref().filter(|pinned| *pinned != found) else { return Ok(()) };
        Err(self.unloadable(Unloadable::new(
            format!("its file has changed: berth.toml pins sha256:{pinned}, and it is now sha256:{found}"),
            "put the old file back; or, if it is a new version that you trust, run `berth plugin add FILE --upgrade`",
        )))
    }

    fn check_keys(&self, node_keys: Option<&[PublicKey]>) -> Result<(), Failure> {
        // A bundled plugin is part of the program, and has no signature of its own.
        let node_keys = node_keys.filter(|_| self.config.source.is_some());
        crate::check_signer(&self.provenance, self.config.key.as_ref(), node_keys).map_err(|it| self.untrusted(it))
    }

    fn untrusted(&self, error: Diagnostic) -> Failure {
        self.unloadable(Unloadable::new(error.message, error.help.unwrap_or_default()))
    }

    /// Asks the plugin itself for its manifest, and not the index.
    pub async fn describe(self: &Arc<Self>) -> Result<Manifest, Failure> {
        let linked = self.linked().await?;
        let exports = manifest::GuestIndices::new(linked).map_err(|_| self.lacks("manifest"))?;
        let mut store = self.store(Access::Nothing);
        let described = self.bounded(true, async {
            let instance = linked.instantiate_async(&mut store).await?;
            exports.load(&mut store, &instance)?.call_describe(&mut store).await.map(Ok)
        });
        let described = described.await;
        let mut manifest = Manifest::try_from(store.data().conclude(described)?)
            .map_err(|cause| self.unloadable(Unloadable::new(cause, "its author must correct the manifest")))?;
        if let Some(text) = self.ask_settings_schema().await? {
            let fault =
                |cause| Unloadable::new(format!("the schema of its settings {cause}"), "its author must correct it");
            manifest.set_settings_schema(&text).map_err(|cause| self.unloadable(fault(cause)))?;
        }
        Ok(manifest)
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.shared.cache
    }

    async fn check_exports(&self, manifest: &Manifest) -> Result<(), Failure> {
        let linked = self.linked().await?;
        let lacking = manifest.provides.iter().find(|(kind, _)| !kind.is_exported_by(linked));
        lacking.map_or(Ok(()), |(kind, _)| Err(self.lacks(kind.export())))
    }

    pub(crate) async fn linked(&self) -> Result<&InstancePre<Call>, Failure> {
        let link = || async {
            let shared = self.shared.clone();
            let source = self.source.clone();
            let digest = self.digest.clone();
            let linking = tokio::task::spawn_blocking(move || shared.link(&source, &digest)).await;
            let linking = linking.unwrap_or_else(|cause| Err(Unloadable::new(cause.to_string(), "try again")));
            linking.map_err(|cause| self.unloadable(cause))
        };
        self.linked.get_or_try_init(link).await
    }

    /// Makes the store for one call.
    pub(crate) fn store(&self, access: Access) -> Store<Call> {
        Call::store(&self.shared.runtime.engine, &self.context, access)
    }

    /// Runs a call within the plugin's limit on CPU time, and on the clock if `is_timed`.
    pub(crate) async fn bounded<T>(
        &self,
        is_timed: bool,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        self.bounded_with_extra_cpu(is_timed, || Duration::ZERO, call).await
    }

    /// The same, with as much more CPU time as `extra` gives at any moment.
    pub(crate) async fn bounded_with_extra_cpu<T>(
        &self,
        is_timed: bool,
        extra: impl Fn() -> Duration,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let limits = self.config.limits;
        let call = self.shared.runtime.limit_cpu(|| limits.cpu.0.saturating_add(extra()), call);
        self.shared.count(&self.name, |counts| counts.calls += 1);
        let outcome = match is_timed {
            true => {
                tokio::time::timeout(limits.call_timeout.0, call).await.unwrap_or_else(|_| Err(Breach::Time.into()))
            }
            false => call.await,
        };
        outcome.inspect_err(|_| self.shared.count(&self.name, |counts| counts.traps += 1))
    }

    /// Repeats a call for as long as it asks for that, within bounds.
    pub(crate) async fn patiently<T, F>(&self, call: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        for _ in 0..MAX_RETRIES {
            match call().await {
                Err(Failure { retry_after: Some(wait), message, .. }) if wait <= MAX_RETRY_WAIT => {
                    tracing::info!("{self} tries again in {wait:?}: {}", message.escape_debug());
                    tokio::time::sleep(wait).await;
                }
                other => return other,
            }
        }
        call().await
    }

    /// Puts the plugin's name before a message that lacks it.
    pub fn attribute(&self, message: String) -> String {
        if message.starts_with(&self.to_string()) { message } else { format!("{self}: {message}") }
    }

    pub(crate) fn lacks(&self, interface: &str) -> Failure {
        self.unloadable(Unloadable::new(
            format!("it does not export berth:plugin/{interface}@{WIT_VERSION} as defined"),
            "its author must build it for the world of its kind",
        ))
    }

    fn unloadable(&self, Unloadable { cause, fix }: Unloadable) -> Failure {
        Failure::new(FailureKind::Fault, format!("{self} cannot be loaded: {cause}")).with_help(fix)
    }
}
