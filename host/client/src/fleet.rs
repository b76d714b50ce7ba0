//! The jobs of a fleet, on its NATS servers. None of this needs an engine.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use berth_config::NatsSettings;
use berth_fleet::{Fleet, FleetRecord, FleetTerms, KeptJob, Mirror, id_on_node};
use berth_job::filter::JobFilter;
use berth_job::inputs::JobInputs;
use berth_job::money::Earnings;
use berth_job::state::{FlowState, Outcome};
use berth_job::{Code, Diagnostic, JobId};
use berth_runner::{Purpose, check_submission};
use berth_sandbox::Plugins;
use berth_store::{Home, Keyring, Store, resolve_secrets};
use tokio::sync::OnceCell;

use crate::document::placement;
use crate::logs::FolderLogs;
use crate::replies::JobSummary;
use crate::{
    JobDetail, JobDocument, LogItem, LogQuery, LogStream, NodeClient, Receipt, Result, Shell, ShellRequest, Submission,
    check_attempt, secrets_in_environment,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long to wait for a node to see a request to stop. A live node sees it when it renews the lease, which is at
/// least every 5 seconds.
const STOP_HEARD_TIMEOUT: Duration = Duration::from_secs(8);
const HAS_GAPS: &str = "the server no longer has the start of this job's logs; see `nats.keep` and `nats.max-logs`";

pub struct FleetClient {
    url: String,
    home: Home,
    settings: NatsSettings,
    /// The plugins that check a job before it is submitted. No other call needs them.
    pub plugins: Option<Plugins>,
    /// The names of the secrets that a job may have when it is run again.
    pub passed_secrets: Vec<String>,
    fleet: OnceCell<Arc<Fleet>>,
}

impl FleetClient {
    /// Makes a client that connects at its first call. `home` may hold the credentials.
    pub fn new(url: String, home: Home, settings: NatsSettings) -> Self {
        Self { url, home, settings, plugins: None, passed_secrets: Vec::new(), fleet: OnceCell::new() }
    }

    pub async fn fleet(&self) -> Result<&Arc<Fleet>> {
        let connect = || async {
            let store = Store::open_existing(&self.home)?;
            let connected = Fleet::connect(&self.url, &self.settings, store.as_ref()).await;
            connected.map(Arc::new).map_err(|error| match error.code {
                Code::Unreachable => error.with_help("check the address, and that the server runs"),
                _ => error,
            })
        };
        self.fleet.get_or_try_init(connect).await
    }

    pub(crate) async fn record(&self, job: &str) -> Result<FleetRecord> {
        let removed =
            || Diagnostic::new(Code::NotFound, format!("job {job} has just been removed")).with_help("see `nats.keep`");
        self.fleet().await?.record(job).await?.ok_or_else(removed)
    }

    pub(crate) async fn mirror(&self, job: &str, attempt: Option<u32>) -> Result<Mirror> {
        let record = self.record(job).await?;
        check_attempt(job, attempt, record.attempt)?;
        let mut mirror = Mirror::new(self.fleet().await?.clone(), record, attempt)?;
        mirror.refresh().await?;
        Ok(mirror)
    }

    async fn explain_wait(&self, record: &mut FleetRecord) -> Result<()> {
        self.fleet().await?.explain_waits(std::slice::from_mut(record)).await
    }

    /// Checks a job with this machine's plugins, and queues it if it is valid. Its stored secrets are this folder's.
    async fn enqueue(
        &self,
        id: &JobId,
        file: &str,
        definition: &[u8],
        inputs: &JobInputs,
        order: FleetTerms,
    ) -> Result<Receipt> {
        order.check()?;
        let plugins = self.plugins.as_ref().ok_or_else(|| Diagnostic::new(Code::Internal, "no plugins were loaded"))?;
        let (job, report) = check_submission(file, definition, Some(inputs), plugins, Purpose::Queue).await;
        let Some(job) = job else { return Ok(report.into()) };
        let store = Store::open_existing(&self.home)?;
        let secrets = resolve_secrets(&inputs.secrets, store.as_ref().map(|store| Keyring { store, user: None }))?;
        self.fleet().await?.submit(id, &job, order, &secrets, &self.settings).await?;
        // The job is queued, whatever becomes of this.
        let unmet_need = async {
            let mut record = self.record(id.as_str()).await.ok()?;
            self.explain_wait(&mut record).await.ok()?;
            record.flow.waiting_for.filter(|_| record.node.is_none())
        };
        Ok(Receipt { unmet_need: unmet_need.await, ..report.into() })
    }
}

#[async_trait]
impl NodeClient for FleetClient {
    fn name(&self) -> String {
        berth_fleet::server_names(&self.url).unwrap_or_default()
    }

    fn options(&self) -> String {
        " --nats".into()
    }

    async fn submit(
        &self,
        Submission { id, file, definition, terms, inputs, pool }: Submission<'_>,
    ) -> Result<Receipt> {
        self.enqueue(id, file, definition, inputs, FleetTerms { terms, pool }).await
    }

    /// The job's secrets are read and sealed anew, since only its nodes could open them.
    /// They must be passed anew too, since anyone on the queue may have written the job.
    async fn rerun(&self, job: &str, id: &JobId) -> Result<Receipt> {
        let gone =
            || Diagnostic::invalid(format!("the server no longer has the definition of job {job}"), "submit its file");
        let KeptJob { order, definition } = self.fleet().await?.kept_job(job).await?.ok_or_else(gone)?;
        let inputs = JobInputs { secrets: secrets_in_environment(&self.passed_secrets), ..JobInputs::default() };
        inputs.check()?;
        self.enqueue(id, "job.json", definition.to_string().as_bytes(), &inputs, order).await
    }

    async fn usual_wait(&self) -> &'static str {
        "a free node"
    }

    async fn list(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>> {
        let fleet = self.fleet().await?;
        let mut records = fleet.recent(filter, limit).await?;
        fleet.explain_waits(&mut records).await?;
        let summary = |record: FleetRecord| JobSummary {
            placement: Some(placement(&record)),
            facts: record.facts(),
            failure: record.flow.failure(&record.ops),
            flow: record.flow,
            payment: None,
        };
        Ok(records.into_iter().map(summary).collect())
    }

    /// A fleet's queue pays nothing.
    async fn earnings(&self) -> Result<Vec<Earnings>> {
        Ok(Vec::new())
    }

    async fn ids_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        self.fleet().await?.ids_starting_with(prefix).await
    }

    async fn flow(&self, job: &str) -> Result<FlowState> {
        Ok(self.record(job).await?.flow)
    }

    async fn detail(&self, job: &str) -> Result<JobDetail> {
        let mut record = self.record(job).await?;
        if record.is_abridged {
            record = self.mirror(job, None).await?.record;
        }
        self.explain_wait(&mut record).await?;
        Ok(JobDetail {
            placement: Some(placement(&record)),
            facts: record.facts(),
            timeline: record.timeline,
            flow: record.flow,
            ops: record.ops,
            payment: None,
        })
    }

    async fn document(&self, job: &str) -> Result<JobDocument> {
        let mut mirror = self.mirror(job, None).await?;
        self.explain_wait(&mut mirror.record).await?;
        Ok(JobDocument::InFleet(mirror.into()))
    }

    async fn logs(&self, job: &str, query: &LogQuery) -> Result<Box<dyn LogStream>> {
        let mirror = self.mirror(job, query.attempt).await?;
        // The mirror holds one of the fleet's attempts, and all of that is wanted.
        let query = LogQuery { attempt: None, ..query.clone() };
        Ok(Box::new(FleetLogs {
            logs: FolderLogs::open(&mirror.home, job, &mirror.record.ops, &query)?,
            may_grow: query.follow && may_grow(&mirror),
            query: LogQuery { tail: None, ..query },
            is_away: false,
            warnings: mirror.has_gaps().then(|| HAS_GAPS.into()).into_iter().collect(),
            mirror,
        }))
    }

    async fn exec(&self, job: &str, _: ShellRequest) -> Result<Shell> {
        let record = self.record(job).await?;
        let node = record.node_name.unwrap_or("its node".into());
        let help = format!("run `berth exec {}` on {node}, or with that as a remote", id_on_node(job, record.attempt));
        Err(Diagnostic::invalid("a fleet's queue carries no shells", help))
    }

    async fn stop(&self, job: &str, kill: bool) -> Result<Option<Outcome>> {
        let fleet = self.fleet().await?;
        let asked_at = Instant::now();
        fleet.request_stop(job, kill).await?;
        loop {
            let record = self.record(job).await?;
            if record.flow.outcome.is_some() {
                return Ok(record.flow.outcome);
            }
            let is_silent = match record.stop.is_some_and(|stop| stop.is_heard) {
                true => !fleet.members().await?.iter().any(|member| Some(&member.id) == record.node.as_ref()),
                false => true,
            };
            if is_silent && asked_at.elapsed() > STOP_HEARD_TIMEOUT {
                fleet.force_stop(job).await?;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Whether the attempt that the mirror holds may still write.
fn may_grow(mirror: &Mirror) -> bool {
    mirror.record.flow.outcome.is_none() && mirror.attempt() >= mirror.record.attempt
}

struct FleetLogs {
    mirror: Mirror,
    /// What is wanted of a later attempt.
    query: LogQuery,
    logs: FolderLogs,
    may_grow: bool,
    /// Whether the last look at the server failed.
    is_away: bool,
    warnings: VecDeque<String>,
}

impl FleetLogs {
    async fn refresh(&mut self) -> Result<()> {
        let attempt = self.mirror.attempt();
        let refreshed = self.mirror.refresh().await;
        let record = &self.mirror.record;
        if self.mirror.attempt() != attempt {
            self.logs = FolderLogs::open(&self.mirror.home, &record.flow.id, &record.ops, &self.query)?;
            self.warnings.extend((attempt > 0).then(|| format!("the job starts again, as attempt {}", record.attempt)));
        }
        let was_away = std::mem::replace(&mut self.is_away, refreshed.is_err());
        match refreshed {
            Err(error) if error.code != Code::Unreachable => return Err(error),
            Err(error) if !was_away => self.warnings.push_back(format!("{}; trying again", error.message)),
            _ => {}
        }
        self.may_grow = self.is_away || may_grow(&self.mirror);
        Ok(())
    }
}

#[async_trait]
impl LogStream for FleetLogs {
    fn op_ids(&self) -> &[String] {
        &self.logs.ids
    }

    async fn next(&mut self) -> Result<Option<LogItem>> {
        loop {
            if let Some(warning) = self.warnings.pop_front() {
                return Ok(Some(LogItem::Warning(warning)));
            }
            let item = self.logs.next_now()?;
            if item.is_some() || !self.may_grow {
                return Ok(item);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            self.refresh().await?;
        }
    }
}
