//! Opens a node from the options that every command has.

use std::sync::Arc;

use berth_config::Config;
use berth_engine::{Address, Engine, Kind};
use berth_net::Client;
use berth_notify::Receivers;
use berth_runner::results::Matchers;
use berth_runner::{ArtifactStore, Node, NodeParts, Routes};
use berth_sandbox::Plugins;
use berth_store::{Home, NodeKey, Store};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::{Global, Provider};
use crate::display::{Level, notice, print_error_stream};
use berth_job::Diagnostic;

/// The parts of a node that checking a job needs, which include no database and no engine.
pub struct Setup {
    pub home: Home,
    pub config: Config,
    pub client: Arc<Client>,
}

pub fn home(global: &Global) -> Result<Home, Diagnostic> {
    let folder = global.config.clone().or_else(|| Some(std::env::home_dir()?.join(".berth")));
    let folder =
        folder.ok_or_else(|| Diagnostic::invalid("this user has no home folder", "name a folder with --config"))?;
    if folder.exists() && !folder.is_dir() {
        return Err(Diagnostic::invalid(
            format!("{} is not a folder", folder.display()),
            "--config names the folder that holds berth.toml",
        ));
    }
    Ok(Home::new(folder))
}

/// Raises the limit on open files as far as it goes. Each running op holds several sockets and files, and the usual
/// soft limit is 1,024.
pub fn allow_all_files() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
}

fn engine_address(global: &Global) -> Result<Address, Diagnostic> {
    let named = global.docker.clone().or(global.podman.clone());
    match named.or_else(|| std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty())) {
        Some(text) => {
            text.parse().map_err(|cause| Diagnostic::invalid(cause, "check --docker, --podman and DOCKER_HOST"))
        }
        None => Ok(Address::discover(global.provider.map(|provider| match provider {
            Provider::Docker => Kind::Docker,
            Provider::Podman => Kind::Podman,
        }))?),
    }
}

/// Connects to the engine. `node` labels all that is made through the connection.
pub async fn engine(global: &Global, node: &str) -> Result<Engine, Diagnostic> {
    Ok(Engine::connect(engine_address(global)?, node).await?)
}

/// Refuses a `[[notify]]` table that its plugin refuses.
pub async fn check_notifiers(node: &Node) -> Result<(), Diagnostic> {
    berth_manager::receivers_of(node).check().await.map_err(|error| berth_config::in_config_file(&node.home, error))
}

impl Setup {
    pub fn load(global: &Global) -> Result<Self, Diagnostic> {
        let home = home(global)?;
        let mut config = Config::load(&home)?;
        config.gpus.allow = global.gpu.clone().unwrap_or(config.gpus.allow);
        config.gpus.ignore_requirements |= global.ignore_gpu_requirements;
        let runtime = global.trusted_execution_runtime.clone().or(config.containers.trusted_execution_runtime);
        config.containers.trusted_execution_runtime = runtime.filter(|name| !name.is_empty());
        Ok(Self { client: Arc::new(Client::new(config.http.clone())), home, config })
    }

    pub async fn plugins(&self) -> Result<Plugins, Diagnostic> {
        let plugins = self.plugins_quietly().await?;
        plugins.troubles().iter().for_each(|failure| print_error_stream(&notice(Level::Warning, &failure.to_string())));
        Ok(plugins)
    }

    /// Loads the plugins without warnings, for a command that reports their troubles itself.
    pub async fn plugins_quietly(&self) -> Result<Plugins, Diagnostic> {
        berth_plugins::load(&self.home, &self.config, self.client.clone(), None).await
    }

    pub async fn artifacts(&self, plugins: &Plugins) -> Result<Arc<ArtifactStore>, Diagnostic> {
        ArtifactStore::open(&self.home, &self.config, Arc::new(Store::open(&self.home)?), plugins).await
    }

    /// Builds the daemon's node again from the current `berth.toml`. Its engine, and where it listens, stay the same.
    pub async fn reloaded(mut self, old: &Node) -> Result<Node, Diagnostic> {
        let Config { serve, ingress, .. } = &self.config;
        for path in [&serve.certificate, &serve.key, &ingress.certificate, &ingress.key].into_iter().flatten() {
            let error =
                |cause| Diagnostic::invalid(format!("cannot read {}: {cause}", path.display()), "correct berth.toml");
            std::fs::File::open(path).map_err(error)?;
        }
        let sandbox = Some(old.plugins.sandbox.clone());
        let plugins = berth_plugins::load(&self.home, &self.config, self.client.clone(), sandbox).await?;
        let known = old.plugins.troubles();
        if let Some(trouble) = plugins.troubles().into_iter().find(|trouble| !known.contains(trouble)) {
            return Err(trouble.into());
        }
        self.config.ingress = old.config.ingress.clone();
        self.config.tunnel = old.config.tunnel.clone();
        self.config.cache.peers = old.config.cache.peers;
        self.config.work = old.config.work.clone();
        self.config.market = old.config.market.clone();
        let artifacts = old.artifacts.reloaded(&self.config, &plugins).await?;
        let Node { engine, key, routes, matchers, .. } = old.clone();
        let node = Node::new(NodeParts {
            config: self.config,
            engine,
            key,
            client: self.client,
            plugins,
            artifacts,
            routes,
            matchers,
        });
        check_notifiers(&node).await.map(|()| node)
    }

    pub async fn node(
        &self,
        global: &Global,
        plugins: Plugins,
        artifacts: Arc<ArtifactStore>,
    ) -> Result<Node, Diagnostic> {
        let key = self.key(global)?;
        let engine = engine(global, artifacts.store.node_id()).await?;
        Ok(self.node_on(plugins, artifacts, key, engine))
    }

    /// Tells the notifiers, if there are any, why the node cannot start. The caller reports that in any case.
    pub async fn tell_of_absent_engine(&self, global: &Global, cause: &str) {
        if !self.config.notify.is_empty()
            && let (Ok(store), Ok(plugins), Ok(key)) =
                (Store::open(&self.home), self.plugins_quietly().await, self.key(global))
        {
            let receivers = Receivers::new(&self.config, &plugins, key.address());
            berth_manager::tell_of_absent_engine(store.into(), receivers, cause).await;
        }
    }

    pub fn key(&self, global: &Global) -> Result<NodeKey, Diagnostic> {
        Ok(global.wallet.as_deref().map_or_else(|| NodeKey::of_node(&self.home), NodeKey::from_wallet)?)
    }

    pub fn node_on(&self, plugins: Plugins, artifacts: Arc<ArtifactStore>, key: NodeKey, engine: Engine) -> Node {
        tracing::debug!("using {} at {}, as node {}", engine.kind(), engine.address(), key.address());
        // On Linux this is the running program even after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe().unwrap_or_default()
        };
        let matchers = Matchers::new(vec![program.into(), "match-results".into()]).into();
        let routes = Routes::new(artifacts.store.clone(), &self.config).into();
        Node::new(NodeParts {
            config: self.config.clone(),
            engine,
            key,
            client: self.client.clone(),
            plugins,
            artifacts,
            routes,
            matchers,
        })
    }
}
