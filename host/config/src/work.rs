//! The `[work]`, `[flashml]` and `[nats]` tables of `berth.toml`.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use berth_job::container::is_plain_name;
use berth_job::units::{Size, Span};
use berth_net::Pattern;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ImagePattern;

/// Taking work from a FlashML coordinator, a fleet or a Nosana market, or from several of those.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct WorkSettings {
    /// A FlashML coordinator's URL.
    pub coordinator: Option<String>,
    /// The URLs of a fleet's NATS servers, with commas.
    pub nats: Option<String>,
    /// A Nosana market's address.
    pub market: Option<String>,
    /// What a fleet and notifiers call this node. Defaults to the host name.
    pub name: Option<String>,
    /// How many tasks of each source run at once.
    pub slots: NonZeroUsize,
    /// Then the doctor's checks run again. 0 is never.
    pub max_consecutive_failures: u32,
    /// Also take work that is meant for these.
    pub pools: Vec<String>,
    /// How long a task's logs stay on the node.
    pub keep: Span,
}

/// What a FlashML task may do.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct FlashMlSettings {
    /// Patterns as in `images.allow`. Defaults to FlashML's own images.
    #[schemars(with = "Vec<String>")]
    pub images: Vec<ImagePattern>,
    /// The Python modules that a task may name.
    pub modules: Vec<String>,
    /// For each task.
    #[schemars(range(min = 0.01, max = 1e6))]
    pub cpus: f64,
    /// For each task; at least 32 MiB.
    pub memory: Size,
    /// From the container's start.
    pub timeout: Span,
    /// In the task's `out/`.
    pub max_output: Size,
    /// In all of the task's folder.
    pub max_disk: Size,
    /// Of one archive.
    pub max_unpacked: Size,
    /// Of one task's fetched datasets.
    pub max_datasets: Size,
    /// Where datasets may come from.
    #[schemars(with = "Vec<String>")]
    pub dataset_origins: Vec<Pattern>,
    /// Folders by label. Only the labels are advertised.
    pub local_data: BTreeMap<String, PathBuf>,
}

/// A fleet's queue.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(extend("dependencies" = {"certificate": ["key"], "key": ["certificate"]}))]
pub struct NatsSettings {
    /// A `.creds` file, or a file with an NKey's seed.
    pub credentials: Option<PathBuf>,
    /// PEM authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// A client's certificate, as a PEM file.
    pub certificate: Option<PathBuf>,
    /// The certificate's key, as a PEM file.
    pub key: Option<PathBuf>,
    /// Of all logs, beyond which the oldest go.
    pub max_logs: Size,
    /// Of all files that pass through the servers, such as uploads, beyond which more are refused.
    pub max_blobs: Size,
    /// Of the streams, when they are made.
    pub replicas: NonZeroUsize,
    /// How long the streams keep records and logs; at least 2 minutes.
    pub keep: Span,
    /// How long a node may be silent before another takes its job; 1 s to 1 h.
    pub lease: Span,
    /// A job fails after this many attempts whose nodes fell silent.
    pub deliveries: NonZeroU32,
    /// Of each op's log on the server.
    pub log_cap: Size,
    /// What `cache.max-rate` sets, for the files that pass through the servers.
    #[serde(skip)]
    pub rate_limit: Option<std::sync::Arc<berth_net::RateLimit>>,
}

const WEEK: Span = Span::seconds(7 * 24 * 3600);

impl Default for WorkSettings {
    fn default() -> Self {
        Self {
            coordinator: None,
            nats: None,
            market: None,
            name: None,
            slots: NonZeroUsize::MIN,
            max_consecutive_failures: 3,
            pools: Vec::new(),
            keep: WEEK,
        }
    }
}

impl Default for FlashMlSettings {
    fn default() -> Self {
        let modules = ["sklearn_trial", "kmeans_shard", "sgd_trainer", "fedavg_worker"];
        Self {
            images: vec![String::from("ghcr.io/zolli-labs/flashml-*").into()],
            modules: modules.map(|name| format!("flashml_workloads.{name}")).into(),
            cpus: 2.0,
            memory: Size::mebibytes(2048),
            timeout: Span::seconds(3600),
            max_output: Size::mebibytes(2048),
            max_disk: Size::mebibytes(16 << 10),
            max_unpacked: Size::mebibytes(128),
            max_datasets: Size::mebibytes(16 << 10),
            dataset_origins: vec![Pattern::Public],
            local_data: BTreeMap::new(),
        }
    }
}

impl Default for NatsSettings {
    fn default() -> Self {
        let credentials = Default::default();
        let ca_file = Default::default();
        let certificate = Default::default();
        let key = Default::default();
        Self {
            credentials,
            ca_file,
            certificate,
            key,
            max_logs: Size::mebibytes(4096),
            max_blobs: Size::mebibytes(16 << 10),
            replicas: NonZeroUsize::MIN,
            keep: WEEK,
            lease: Span::seconds(30),
            deliveries: NonZeroU32::MIN.saturating_add(2),
            log_cap: Size::mebibytes(64),
            rate_limit: None,
        }
    }
}

/// Whether it may name a node, a pool, an input or a dataset.
pub fn is_label(text: &str) -> bool {
    is_plain_name(text, 128) && text.starts_with(|first: char| first.is_ascii_alphanumeric())
}

/// The first mistake in the three tables, and its fix.
pub(crate) fn fault(
    work: &WorkSettings,
    flashml: &FlashMlSettings,
    nats: &NatsSettings,
) -> Option<(&'static str, &'static str)> {
    let label = "use letters, digits and `._-`, and start with a letter or digit";
    if !work.pools.iter().all(|pool| is_label(pool)) {
        Some(("`work.pools` has a malformed name", label))
    } else if !work.name.as_deref().is_none_or(is_label) {
        Some(("`work.name` is malformed", label))
    } else if !flashml.local_data.keys().all(|name| is_label(name)) {
        Some(("`flashml.local-data` has a malformed label", label))
    } else if !(0.01..=1e6).contains(&flashml.cpus) {
        Some(("`flashml.cpus` must be at least 0.01", "give the CPUs that one task may use"))
    } else if flashml.memory < Size::mebibytes(32) {
        Some(("`flashml.memory` must be at least 32 MiB", "give a unit, as in \"8GiB\""))
    } else if flashml.timeout.0.is_zero() {
        Some(("`flashml.timeout` is 0", "give the time that one task may run"))
    } else if nats.certificate.is_some() != nats.key.is_some() {
        Some(("`nats.certificate` and `nats.key` go together", "name both PEM files, or neither"))
    } else if !(1..=3600).contains(&nats.lease.0.as_secs()) {
        Some(("`nats.lease` is not between 1s and 1h", "give the time for which a node may be silent"))
    } else {
        (nats.keep.0.as_secs() < 120).then_some(("`nats.keep` is under 2m", "give the time for which results stay"))
    }
}
