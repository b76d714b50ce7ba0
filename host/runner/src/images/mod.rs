//! Gets the image for an op.
//!
//! Invariants: an image that came through one job's login runs for another job only after the registry has agreed again;
//! an image that the operator put on the engine runs for someone else only if it is listed, or its registry serves it.

mod served;

use std::sync::Arc;

use berth_config::{Config, ImagePattern};
use berth_engine::{Engine, EngineError, LocalImage, PullReport};
use berth_job::container::RegistryLogin;
use berth_job::event::{Event, Phase};
use berth_job::history::HistoryKind;
use berth_job::image::ImageRef;
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic};
use berth_net::{Client, Policy};
use berth_store::Store;
use futures_util::future::join_all;

use crate::{ArtifactStore, Events};

/// The images on the node's engine, and the rules for who may use each.
#[derive(Clone)]
pub struct ImageStore {
    config: Arc<Config>,
    store: Arc<Store>,
    pub(crate) engine: Engine,
    client: Arc<Client>,
    /// The images that `berth.toml` requires, which are meant for every job.
    required: Arc<[ImageRef]>,
}

impl ImageStore {
    pub(crate) fn new(config: Arc<Config>, artifacts: &ArtifactStore, engine: Engine, client: Arc<Client>) -> Self {
        Self {
            config,
            store: artifacts.store.clone(),
            engine,
            client,
            required: artifacts.required.images.clone().into(),
        }
    }

    /// Gets the images that the operator requires, and gives a message for each that could not be had.
    pub async fn pull_required(&self, events: &Events) -> Vec<String> {
        self.pull_all(&self.required, Requester::Config, events).await
    }

    pub(crate) async fn pull_all(&self, images: &[ImageRef], requester: Requester, events: &Events) -> Vec<String> {
        let pull = async |image: &ImageRef| {
            let pulled = ImageFetch { images: self, image, events, op: None, requester }.obtain(None).await;
            pulled.err().map(|cause| format!("cannot get the required image {}: {cause}", image.short()))
        };
        join_all(images.iter().map(pull)).await.into_iter().flatten().collect()
    }

    /// Pulls an image that the operator names, whatever the engine has.
    pub async fn pull_anew(&self, image: &ImageRef) -> Result<LocalImage, Diagnostic> {
        let prior = self.engine.find_image(image).await?;
        let fetch =
            ImageFetch { images: self, image, events: &Events::unwatched(), op: None, requester: Requester::Config };
        fetch.pull_public(prior.as_ref().map(|local| &*local.id)).await
    }
}

/// Who names an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Requester {
    /// `berth.toml` or a command line, and not a job.
    Config,
    OperatorsJob,
    StrangersJob,
    /// A FlashML task, for which `flashml.images` lists images too.
    Task,
}

pub(crate) struct ImageFetch<'a> {
    pub images: &'a ImageStore,
    pub image: &'a ImageRef,
    pub events: &'a Events,
    pub op: Option<usize>,
    pub requester: Requester,
}

/// Classifies a failed pull by the engine's message, since the engines give no code for the cause.
fn kind_of_failure(message: &str) -> Diagnostic {
    let message = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let (message, help) = if says(&["unauthorized", "denied", "authentication required", "no basic auth"]) {
        ("the registry refuses it", "check its name, and the login in `authentication.docker`")
    } else if says(&["manifest unknown", "not found"]) {
        ("the registry has no such image", "check its name and its tag")
    } else {
        (
            "the pull failed",
            "check that the registry is up and serves this image; the daemon's log, or `--verbose`, has the cause",
        )
    };
    Diagnostic::new(Code::EngineRefused, message).with_help(help)
}

/// The help that says how to allow `repository`.
/// `images.allow` admits only what it lists, so an operator who sets it for one image must hear of `"*"`.
fn how_to_list(repository: &str) -> String {
    format!(
        "the operator can add \"{repository}\" to `images.allow` in berth.toml, with \"*\" to go on admitting others"
    )
}

fn how_to_admit(origin: &str) -> String {
    format!(
        "the operator can add \"{origin}\" to `images.registries` in berth.toml, with \"public\" to go on admitting others"
    )
}

impl ImageFetch<'_> {
    /// Checks the image against `images.allow`.
    pub fn check_allowed(&self) -> Result<(), Diagnostic> {
        let config = &self.images.config;
        if config.images.allow.as_ref().is_some_and(|allowed| !allowed.iter().any(|it| it.admits(self.image))) {
            let help = format!("the operator can add \"{}\" to `images.allow` in berth.toml", self.image.repository());
            return Err(Diagnostic::invalid("this node does not allow that image", help));
        }
        Ok(())
    }

    pub async fn obtain(&self, login: Option<&RegistryLogin>) -> Result<LocalImage, Diagnostic> {
        self.check_allowed()?;
        let local = self.obtain_allowed(login).await?;
        self.require_served(&local, login, &PullReport::default()).await?;
        Ok(local)
    }

    async fn obtain_allowed(&self, login: Option<&RegistryLogin>) -> Result<LocalImage, Diagnostic> {
        if !self.may_use_operators_image()
            && let Some(local) = self.images.engine.find_image(self.image).await?
        {
            if !self.was_pulled(&local.id)? {
                return self.confirm_with_registry(local, login).await;
            }
            // The operator may have pulled it from a registry that is closed to this job. What is required is for jobs.
            if !self.images.required.contains(self.image) {
                self.admit_registry().await?;
            }
        }
        self.obtain_unlisted(login).await
    }

    fn may_use_operators_image(&self) -> bool {
        let config = &self.images.config;
        let lists = |patterns: &[ImagePattern]| patterns.iter().any(|pattern| pattern.lists(self.image));
        let is_listed = lists(config.images.allow.as_deref().unwrap_or_default());
        match self.requester {
            Requester::Config | Requester::OperatorsJob => true,
            Requester::StrangersJob => is_listed,
            Requester::Task => is_listed || lists(&config.flashml.images),
        }
    }

    /// Whether Berth pulled the image with this id under the name that is wanted.
    fn was_pulled(&self, id: &str) -> Result<bool, Diagnostic> {
        let pulled = self.images.store.use_image(&self.images.engine.key(), &self.image.to_string(), now_ms())?;
        Ok(pulled.is_some_and(|pulled| pulled.image_id == id))
    }

    /// Gives an image that Berth did not pull, if its registry hands over that same image. It is asked for by digest,
    /// since a pull by tag could replace what the operator built.
    async fn confirm_with_registry(
        &self,
        local: LocalImage,
        login: Option<&RegistryLogin>,
    ) -> Result<LocalImage, Diagnostic> {
        let refusal = |cause: &dyn std::fmt::Display| {
            let listing = how_to_list(&self.image.repository());
            Diagnostic::invalid(
                format!("only the operator's own jobs may use an image that is only on this engine: {cause}"),
                format!("push it to a registry; or {listing}"),
            )
        };
        let pinned = format!("{}@{}", self.image.repository(), local.digest).parse::<ImageRef>();
        let pinned = pinned.map_err(|cause| refusal(&cause))?;
        let engine = &self.images.engine;
        // An image that was built here is known by no digest of a registry's, so there is nothing to ask for.
        if engine.find_image(&pinned).await?.is_none_or(|found| found.id != local.id) {
            return Err(refusal(&"it came from no registry"));
        }
        self.admit_registry().await?;
        match engine.pull_image(&pinned, login, |_| {}).await {
            Ok(_) => Ok(local),
            Err(cause @ EngineError::Refused { .. }) => Err(refusal(&format!(
                "its registry does not confirm that it has it too: {}",
                self.for_requester(cause).message
            ))),
            Err(outage) => Err(outage.into()),
        }
    }

    /// Gets an image without checking the list for jobs, which an image that the operator named need not be on.
    pub async fn obtain_unlisted(&self, login: Option<&RegistryLogin>) -> Result<LocalImage, Diagnostic> {
        match (login, self.images.engine.find_image(self.image).await?) {
            (Some(login), local) => self.pull_with_login(login, local).await,
            (None, Some(local)) => self.reuse(local).await,
            (None, None) => self.pull_public(None).await,
        }
    }

    async fn reuse(&self, local: LocalImage) -> Result<LocalImage, Diagnostic> {
        let store = &self.images.store;
        let engine = self.images.engine.key();
        let prior = Some(local.id.as_str());
        if store.is_private(&engine, self.image, &local.id)? {
            return self.pull_public(prior).await;
        }
        let pulled = store.use_image(&engine, &self.image.to_string(), now_ms())?;
        let age = pulled.filter(|pulled| pulled.image_id == local.id).map(|pulled| now_ms().abs_diff(pulled.pulled_at));
        if self.image.is_pinned()
            || age.is_none_or(|age| u128::from(age) < self.images.config.images.refresh_after.0.as_millis())
        {
            return Ok(local);
        }
        Ok(self.pull_public(prior).await.unwrap_or_else(|cause| {
            self.events.warn(self.op, format!("using the stored {}, which may be old: {cause}", self.image.short()));
            local.clone()
        }))
    }

    async fn pull_public(&self, prior: Option<&str>) -> Result<LocalImage, Diagnostic> {
        let local = self.pull(None, prior).await?;
        self.images.store.mark_public(&self.images.engine.key(), self.image, &local.id)?;
        Ok(local)
    }

    async fn pull_with_login(
        &self,
        login: &RegistryLogin,
        prior: Option<LocalImage>,
    ) -> Result<LocalImage, Diagnostic> {
        self.admit_registry().await?;
        let store = &self.images.store;
        let prior = prior.map(|prior| prior.id);
        let pull = store.begin_private_pull(&self.images.engine.key(), self.image, prior.as_deref())?;
        let pulled = self.pull(Some(login), prior.as_deref()).await;
        match &pulled {
            Ok(local) => {
                store.settle_private_pull(pull, Some(local.id.as_str()).filter(|id| Some(*id) != prior.as_deref()))?
            }
            Err(Diagnostic { code: Code::EngineRefused, .. }) => store.settle_private_pull(pull, None)?,
            // The engine may finish the pull all the same.
            Err(_) => {}
        }
        pulled
    }

    /// Words a pull's error for whoever asked for the image. A registry can redirect the engine to a private address,
    /// and the engine quotes what is answered there. So another owner learns only the kind of failure, and the node's
    /// log gets the engine's words.
    fn for_requester(&self, error: EngineError) -> Diagnostic {
        let is_operators = matches!(self.requester, Requester::Config | Requester::OperatorsJob);
        match error {
            EngineError::Refused { message, .. } if !is_operators && self.image.registry != "docker.io" => {
                tracing::warn!("cannot pull {}: {message}", self.image);
                kind_of_failure(&message)
            }
            other => other.into(),
        }
    }

    /// Checks the image's registry against `images.registries`.
    /// Docker Hub is exempt, since the engine's own mirrors lead there.
    async fn admit_registry(&self) -> Result<(), Diagnostic> {
        let patterns = self.images.config.images.registries.clone();
        let Some(patterns) =
            patterns.filter(|_| self.requester != Requester::Config && self.image.registry != "docker.io")
        else {
            return Ok(());
        };
        let origin = format!("https://{}", self.image.registry);
        let policy = Policy::new(patterns);
        let admitted = async { self.images.client.admit(&policy, &berth_net::parse_url(&origin)?).await };
        admitted.await.map_err(|cause| Diagnostic::invalid(cause, how_to_admit(&origin)))
    }

    async fn pull(&self, login: Option<&RegistryLogin>, prior: Option<&str>) -> Result<LocalImage, Diagnostic> {
        self.admit_registry().await?;
        let ImageStore { engine, store, .. } = self.images;
        let op = self.op;
        let key = self.images.engine.key();
        let reference = self.image.to_string();
        // What the operator put there stays the operator's, and so is never evicted.
        let is_ours = prior.map_or(Ok(true), |id| self.was_pulled(id))?;
        if let Some(op) = op {
            self.events.send(Event::Phase { op, phase: Phase::Pulling { image: self.image.short() } });
        }
        let pulled =
            engine.pull_image(self.image, login, |transfer| self.events.send(Event::Transfer { op, transfer }));
        let report = pulled.await.map_err(|error| self.for_requester(error))?;
        self.events.mark(op, HistoryKind::Pulled, self.image.short());
        let gone = || Diagnostic::new(Code::Failed, "the engine reported a pull, and does not have the image");
        let local = engine.find_image(self.image).await?.ok_or_else(gone)?;
        if is_ours || prior != Some(&local.id) {
            store.record_pull(&key, &reference, &local.id, now_ms())?;
        }
        self.require_served(&local, login, &report).await?;
        Ok(local)
    }
}
