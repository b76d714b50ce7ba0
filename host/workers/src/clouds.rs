//! The clouds that plugins provide, their secrets, and patience with their passing faults.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use berth_config::WorkerSettings;
use berth_job::{quote, suggest};
use berth_sandbox::FailureKind;
use berth_sandbox::Kind;
use berth_sandbox::provider::{Item, Provider, Status};
use secrecy::ExposeSecret;
use serde::Serialize;

use crate::{Result, WorkerError, WorkerManager};

/// How many crashes or passed limits in a row show that a plugin will go on failing.
const MAX_CRASHES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Cloud {
    pub name: String,
    pub provider: Provider,
    /// The fingerprint of its settings and secrets.
    pub account: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CloudReport {
    pub name: String,
    pub usable: bool,
    pub missing_secrets: Vec<String>,
    /// What to do about it, if it is not usable.
    pub help: Option<String>,
}

/// Spaces the tries of one piece of work.
pub(crate) struct Pace<'a> {
    settings: &'a WorkerSettings,
    pause: Duration,
    failing_since: Option<Instant>,
    crashes: u32,
}

impl<'a> Pace<'a> {
    pub fn new(settings: &'a WorkerSettings) -> Self {
        Self { settings, pause: FIRST_PAUSE, failing_since: None, crashes: 0 }
    }

    async fn sleep(&mut self, least: Duration) {
        self.pause = self.pause.min(self.settings.poll_interval.0);
        tokio::time::sleep(self.pause.max(least)).await;
        self.pause *= 2;
    }

    pub async fn after_answer(&mut self) {
        self.failing_since = None;
        self.crashes = 0;
        self.sleep(Duration::ZERO).await;
    }

    /// Waits before the next try. Gives the error back if it will not pass, or has not in time.
    pub async fn after_failure(&mut self, error: WorkerError) -> Result<()> {
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        self.crashes += u32::from(matches!(&error, WorkerError::Cloud(it) if it.kind == FailureKind::Fault));
        let is_in_time = |wait: &Duration| failing_for.saturating_add(*wait) < self.settings.patience.0;
        let wait = error.passes_after().filter(|wait| is_in_time(wait) && self.crashes < MAX_CRASHES);
        tracing::debug!("{error}");
        self.sleep(wait.ok_or(error)?).await;
        Ok(())
    }
}

fn how_to_set(secrets: &BTreeSet<String>) -> String {
    let commands: String = secrets.iter().map(|name| format!("\n  berth secret set {name}")).collect();
    format!("set each as a variable of that name, or store it:{commands}")
}

impl WorkerManager {
    pub(crate) async fn patiently<T, E: Into<WorkerError>, F>(&self, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut pace = Pace::new(&self.settings);
        loop {
            match call().await {
                Ok(answer) => return Ok(answer),
                Err(error) => pace.after_failure(error.into()).await?,
            }
        }
    }

    /// All that the account has, machines first.
    pub(crate) async fn listing(&self, Cloud { provider, .. }: &Cloud) -> Result<Vec<Item>> {
        let page = |cursor: Option<String>| async move {
            self.patiently(|| provider.page(cursor.clone())).await.map_err(|error| match error {
                WorkerError::Cloud(failure) => failure,
                other => berth_sandbox::Failure::new(FailureKind::Fault, other.to_string()),
            })
        };
        Ok(provider.list(page).await?.into_iter().filter(|item| item.status != Status::Gone).collect())
    }

    fn cloud_names(&self) -> Vec<String> {
        let names = self.plugins.of_kind(Kind::Provider).flat_map(|plugin| plugin.manifest.names(Kind::Provider));
        names.map(String::from).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn provider(&self, name: &str) -> Result<Provider> {
        let plugin =
            self.plugins.require(Kind::Provider, name).map_err(|(message, help)| match self.cloud_names() {
                names if names.iter().any(|it| it == name) => WorkerError::refused(message, help),
                names => WorkerError::refused(
                    format!("no plugin that is on provides the cloud {}", quote(name)),
                    format!("`berth plugin list` shows the plugins; {}", suggest(name, &names)),
                ),
            })?;
        let provider = Provider::new(plugin);
        match provider.ungranted_secrets().first() {
            Some(secret) => Err(WorkerError::refused(
                format!("{plugin} needs the secret {secret}, which it is not granted"),
                "add it to that plugin's `grants.secrets` in berth.toml",
            )),
            None => Ok(provider),
        }
    }

    pub fn check_cloud_names(&self, names: &[String]) -> Result<()> {
        names.iter().try_for_each(|name| self.provider(name).map(drop))
    }

    /// The values of the named secrets that are set. The other names are added to `missing`.
    fn secrets<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
        missing: &mut BTreeSet<String>,
    ) -> Result<Vec<String>> {
        let mut values = Vec::new();
        for name in names {
            match self.store().secret(name)? {
                Some(value) => values.push(value.expose_secret().into()),
                None => drop(missing.insert(name.clone())),
            }
        }
        Ok(values)
    }

    /// The cloud, and the secrets that it lacks.
    fn examine(&self, name: &str) -> Result<(Cloud, BTreeSet<String>)> {
        let provider = self.provider(name)?;
        let mut missing = BTreeSet::new();
        let mut values = self.secrets(&provider.plugin.manifest.wants_secrets, &mut missing)?;
        values.push(self.mark_prefix());
        Ok((Cloud { name: name.into(), account: provider.fingerprint(&values), provider }, missing))
    }

    pub fn cloud_reports(&self) -> Vec<CloudReport> {
        let report = |name: String| {
            let (missing, help) = match self.examine(&name) {
                Ok((_, missing)) => {
                    let commands = Vec::from_iter(missing.iter().map(|name| format!("`berth secret set {name}`")));
                    (missing, (!commands.is_empty()).then(|| format!("run {}", commands.join(" and "))))
                }
                Err(error) => (BTreeSet::new(), Some(format!("{error}; {}", error.help()))),
            };
            CloudReport { name, usable: help.is_none(), missing_secrets: missing.into_iter().collect(), help }
        };
        self.cloud_names().into_iter().map(report).collect()
    }

    /// The named clouds, or else all that are usable. One error names every secret that they or `also` lack.
    pub(crate) fn clouds<'a>(
        &self,
        named: &[String],
        also: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<Cloud>> {
        let examined: Vec<_> = match named {
            [] => self.cloud_names().iter().filter_map(|name| self.examine(name).ok()).collect(),
            _ => BTreeSet::from_iter(named).into_iter().map(|name| self.examine(name)).collect::<Result<_>>()?,
        };
        let (usable, unusable): (Vec<_>, Vec<_>) = examined.into_iter().partition(|(_, missing)| missing.is_empty());
        let is_choice = named.is_empty() && usable.is_empty();
        let lacking = unusable.into_iter().filter(|_| is_choice || !named.is_empty());
        let mut missing: BTreeSet<String> = lacking.flat_map(|(_, missing)| missing).collect();
        self.secrets(also, &mut missing)?;
        if !missing.is_empty() {
            let names = Vec::from_iter(missing.iter().map(String::as_str)).join(", ");
            let choice = if is_choice { "; those of one cloud are enough" } else { "" };
            return Err(WorkerError::refused(format!("secrets are missing: {names}{choice}"), how_to_set(&missing)));
        }
        if usable.is_empty() {
            return Err(WorkerError::refused("no cloud is usable", "`berth worker providers` says why"));
        }
        Ok(usable.into_iter().map(|(cloud, _)| cloud).collect())
    }

    /// The fingerprint of the settings and secrets with which this process reaches the cloud.
    pub fn account_at(&self, cloud: &str) -> Result<String> {
        Ok(self.cloud(cloud)?.account)
    }

    pub(crate) fn cloud(&self, name: &str) -> Result<Cloud> {
        let none = || WorkerError::refused(format!("{name} is not usable"), "`berth worker providers` says why");
        self.clouds(&[name.into()], [])?.pop().ok_or_else(none)
    }
}
