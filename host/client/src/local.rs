//! The jobs of this machine. They are read from the node's folder, so only queueing one needs a daemon.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use berth_engine::Engine;
use berth_job::filter::JobFilter;
use berth_job::money::{Earnings, Payment};
use berth_job::state::{EarlyEnd, FlowState, OpState, Outcome};
use berth_job::{Code, Diagnostic, JobFacts, JobId};
use berth_manager::stop_pipe;
use berth_store::{Home, JobRecord, Recovery, Store};

use crate::logs::FolderLogs;
use crate::replies::JobSummary;
use crate::{
    HttpClient, JobDetail, JobDocument, LogItem, LogQuery, LogStream, NodeClient, Receipt, Result, Shell, ShellRequest,
    Submission, check_attempt, container_for,
};

/// How often to look at a job. It runs in another process, which has no way to wake this one.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The same at the start of a followed log, so that a short job's end is seen at once.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(15);
/// How often to make sure, while a job ends, that there is room to record that.
const DISK_INTERVAL: Duration = Duration::from_secs(1);

pub struct LocalClient {
    pub(crate) home: Home,
    /// The database. It is opened when it is first needed, and is absent if no job has ever run here.
    store: std::sync::OnceLock<Option<Arc<Store>>>,
}

impl LocalClient {
    pub fn new(home: Home) -> Self {
        Self { home, store: Default::default() }
    }

    pub(crate) fn store(&self) -> Result<Option<&Arc<Store>>> {
        if self.store.get().is_none() {
            self.store.set(Store::open_existing(&self.home)?.map(Arc::new)).ok();
        }
        Ok(self.store.get().and_then(Option::as_ref))
    }

    /// A job's row, with the store that has it.
    fn record(&self, job: &str) -> Result<(&Arc<Store>, JobRecord)> {
        let removed = || {
            Diagnostic::new(Code::NotFound, format!("job {job} has just been removed")).with_help("see `serve.keep`")
        };
        let store = self.store()?.ok_or_else(removed)?;
        Ok((store, store.job(job)?.ok_or_else(removed)?))
    }

    fn state(&self, job: &str) -> Result<(FlowState, JobFacts, Vec<OpState>)> {
        let (store, record) = self.record(job)?;
        let facts = record.facts();
        let (flow, ops) = store.effective_state(record)?;
        Ok((flow, facts, ops))
    }

    fn payment(&self, job: &str) -> Result<Option<Payment>> {
        Ok(self.store()?.map(|store| store.payment_of(job)).transpose()?.flatten())
    }

    /// Gets the order to the process that has the job, or leaves it for the next daemon.
    async fn ask_to_stop(&self, store: &Store, record: &JobRecord, kill: bool) -> Result<()> {
        let job = &record.flow.id;
        if record.recovery == Recovery::Abandon {
            return stop_pipe::tell(&self.home, job, kill).await.map(drop);
        }
        if let Some(daemon) = HttpClient::to_daemon(&self.home).await? {
            return daemon.ask_to_stop(job, kill).await;
        }
        if record.flow.outcome.is_some() {
            return Ok(());
        }
        store.request_end(job, EarlyEnd::Stopped)?;
        Err(Diagnostic::failed(
            format!("no daemon runs, so job {job} stops only when `berth serve` next starts"),
            "start it",
        ))
    }
}

#[async_trait]
impl NodeClient for LocalClient {
    fn name(&self) -> String {
        self.home.path().display().to_string()
    }

    fn node_name(&self) -> String {
        berth_store::host_name()
    }

    fn options(&self) -> String {
        String::new()
    }

    async fn submit(&self, submission: Submission<'_>) -> Result<Receipt> {
        HttpClient::to_running_daemon(&self.home).await?.submit(submission).await
    }

    async fn rerun(&self, job: &str, id: &JobId) -> Result<Receipt> {
        HttpClient::to_running_daemon(&self.home).await?.rerun(job, id).await
    }

    async fn usual_wait(&self) -> &'static str {
        match HttpClient::to_daemon(&self.home).await {
            Ok(Some(daemon)) => daemon.usual_wait().await,
            _ => "a daemon",
        }
    }

    async fn standstill(&self, job: &str) -> Option<String> {
        let has_daemon = !matches!(HttpClient::to_daemon(&self.home).await, Ok(None));
        let (_, record) = self.record(job).ok()?;
        let needs_daemon = record.recovery == Recovery::Resume && record.flow.outcome.is_none();
        (needs_daemon && !has_daemon)
            .then(|| format!("no daemon runs, so job {job} cannot end until `berth serve` starts"))
    }

    async fn list(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>> {
        let Some(store) = self.store()? else { return Ok(Vec::new()) };
        JobSummary::all(store, store.find_jobs(filter, None, limit)?)
    }

    async fn earnings(&self) -> Result<Vec<Earnings>> {
        Ok(self.store()?.map(|store| store.earnings()).transpose()?.unwrap_or_default())
    }

    async fn ids_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(self.store()?.map(|store| store.ids_starting_with(prefix)).transpose()?.unwrap_or_default())
    }

    async fn flow(&self, job: &str) -> Result<FlowState> {
        let (store, record) = self.record(job)?;
        Ok(store.effective_flow(record)?)
    }

    async fn detail(&self, job: &str) -> Result<JobDetail> {
        let (flow, facts, mut ops) = self.state(job)?;
        self.home.load_results(job, &mut ops)?;
        Ok(JobDetail {
            timeline: self.home.timeline(&flow, &ops),
            flow,
            facts,
            ops,
            placement: None,
            payment: self.payment(job)?,
        })
    }

    async fn document(&self, job: &str) -> Result<JobDocument> {
        let (flow, facts, ops) = self.state(job)?;
        Ok(JobDocument::InFolder {
            home: self.home.clone(),
            flow,
            facts: facts.into(),
            ops,
            payment: self.payment(job)?.map(Box::new),
        })
    }

    async fn logs(&self, job: &str, query: &LogQuery) -> Result<Box<dyn LogStream>> {
        let (store, _) = self.record(job)?;
        check_attempt(job, query.attempt, store.attempts(job)?)?;
        // A confidential job has no ops until it has its definition.
        while query.follow && store.op(job, 0)?.is_none() && store.is_active(job)? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let may_grow = query.follow && store.is_active(job)?;
        let logs = FolderLogs::open(&self.home, job, &store.ops(job)?, query)?;
        Ok(Box::new(LocalLogs { store: store.clone(), job: job.into(), logs, may_grow, opened_at: Instant::now() }))
    }

    async fn exec(&self, job: &str, request: ShellRequest) -> Result<Shell> {
        let (store, record) = self.record(job)?;
        let container = container_for(store, job, &request)?;
        let address =
            record.engine.parse().map_err(|cause| Diagnostic::invalid(cause, "the job's record is damaged"))?;
        Shell::on_engine(Engine::connect(address, store.node_id()).await?, &container, request).await
    }

    async fn stop(&self, job: &str, kill: bool) -> Result<Option<Outcome>> {
        let (store, record) = self.record(job)?;
        self.home.draw_on_reserve();
        self.ask_to_stop(store, &record, kill).await?;
        let mut last_look = Instant::now();
        while store.is_active(job)? {
            tokio::time::sleep(POLL_INTERVAL).await;
            if last_look.elapsed() < DISK_INTERVAL {
                continue;
            }
            last_look = Instant::now();
            // The daemon keeps a job until it has recorded its end, and that may be never.
            if !self.home.draw_on_reserve() && record.recovery == Recovery::Resume {
                return Ok(None);
            }
        }
        Ok(self.flow(job).await?.outcome)
    }
}

struct LocalLogs {
    store: Arc<Store>,
    job: String,
    logs: FolderLogs,
    may_grow: bool,
    opened_at: Instant,
}

#[async_trait]
impl LogStream for LocalLogs {
    fn op_ids(&self) -> &[String] {
        &self.logs.ids
    }

    async fn next(&mut self) -> Result<Option<LogItem>> {
        loop {
            let item = self.logs.next_now()?;
            if item.is_some() || !self.may_grow {
                return Ok(item);
            }
            tokio::time::sleep((self.opened_at.elapsed() / 32).clamp(MIN_POLL_INTERVAL, POLL_INTERVAL)).await;
            self.may_grow = self.store.is_active(&self.job)?;
        }
    }
}
