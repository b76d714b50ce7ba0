//! The trait that every command is written against.

use std::collections::BTreeMap;

use async_trait::async_trait;
use berth_job::filter::JobFilter;
use berth_job::inputs::JobInputs;
use berth_job::money::{Earnings, Payment};
use berth_job::report::ValidationReport;
use berth_job::state::{FlowState, OpState, Outcome};
use berth_job::timeline::TimelineSpan;
use berth_job::{Code, Diagnostic, JobFacts, JobId, JobTerms, labels, quote};
use berth_store::secret_in_environment;
use secrecy::ExposeSecret;

use crate::replies::{JobSummary, Placement};
use crate::{JobDocument, LogQuery, LogStream, Result, Shell, ShellRequest};

/// A name that is shorter than this may start an id by chance, so it wins over that.
const TELLING_PREFIX_LENGTH: usize = 4;

/// The secrets of these names as they are passed with a job: each with its value, if this process's environment has it.
pub fn secrets_in_environment(names: &[String]) -> BTreeMap<String, Option<String>> {
    let value = |name: &str| secret_in_environment(name).map(|value| value.expose_secret().into());
    names.iter().map(|name| (name.clone(), value(name))).collect()
}

/// A job on its way to a queue.
pub struct Submission<'a> {
    /// The job's id. The client chooses it, so sending again after a lost reply makes no second job.
    pub id: &'a JobId,
    /// The name of the definition's file, for the report.
    pub file: &'a str,
    pub definition: &'a [u8],
    pub terms: JobTerms,
    pub inputs: &'a JobInputs,
    /// The pool of a fleet's nodes that may take the job.
    pub pool: Option<String>,
}

/// A queue's answer to a submission.
pub struct Receipt {
    /// The report on the definition. The job is queued only if that is valid.
    pub verdict: ValidationReport,
    /// Whether the daemon starts no more jobs, so that this one waits for the next daemon.
    pub is_draining: bool,
    /// What the job waits for, if no node of its fleet fits it.
    pub unmet_need: Option<String>,
}

impl From<ValidationReport> for Receipt {
    fn from(verdict: ValidationReport) -> Self {
        Self { verdict, is_draining: false, unmet_need: None }
    }
}

/// All that a person is shown of one job, but for its logs.
pub struct JobDetail {
    pub flow: FlowState,
    pub facts: JobFacts,
    /// The ops, with their results.
    pub ops: Vec<OpState>,
    pub timeline: Vec<TimelineSpan>,
    pub placement: Option<Placement>,
    pub payment: Option<Payment>,
}

/// What the commands about jobs need of the place where jobs are. Each `job` is a whole id.
#[async_trait]
pub trait NodeClient: Send + Sync {
    /// What to call the place in a message.
    fn name(&self) -> String;
    /// What to call the node in a list of its jobs.
    fn node_name(&self) -> String {
        self.name()
    }
    /// The options that make a command go to this place, each after a space.
    fn options(&self) -> String;
    /// Queues a job if it is valid, and gives the report on its definition either way.
    async fn submit(&self, submission: Submission<'_>) -> Result<Receipt>;
    /// Queues a job again as `id`, with all of its terms.
    async fn rerun(&self, job: &str, id: &JobId) -> Result<Receipt>;
    /// Lists up to `limit` of the jobs that meet `filter`, the newest first.
    async fn list(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>>;
    /// What a queued job waits for, if it gives no reason of its own.
    async fn usual_wait(&self) -> &'static str;
    /// Why a job cannot end until someone acts, where calls succeed all the same.
    async fn standstill(&self, _job: &str) -> Option<String> {
        None
    }
    /// What markets have paid, for each network.
    async fn earnings(&self) -> Result<Vec<Earnings>>;
    /// Some of the ids that start with `prefix`: at least two if there are several, and the one that is equal to it.
    async fn ids_starting_with(&self, prefix: &str) -> Result<Vec<String>>;
    async fn flow(&self, job: &str) -> Result<FlowState>;
    async fn detail(&self, job: &str) -> Result<JobDetail>;
    async fn document(&self, job: &str) -> Result<JobDocument>;
    async fn logs(&self, job: &str, query: &LogQuery) -> Result<Box<dyn LogStream>>;
    /// Starts a command in one of the job's containers.
    async fn exec(&self, job: &str, request: ShellRequest) -> Result<Shell>;
    /// Stops a job, and waits for its outcome. Gives `None` if the node's disk is too full to record that.
    async fn stop(&self, job: &str, kill: bool) -> Result<Option<Outcome>>;

    /// The id of the one job that `word` names: as its id, its name, or the start of its id.
    async fn find(&self, word: &str) -> Result<String> {
        let ids = if word.is_empty() { Vec::new() } else { self.ids_starting_with(word).await? };
        if ids.iter().any(|id| id == word) {
            return Ok(word.into());
        }
        let mut named = self.list(&JobFilter { name: Some(word.into()), ..JobFilter::default() }, 2).await?;
        if named.len() > 1 && named.iter().any(|job| job.facts.labels == labels::of_replica(word)) {
            let running = self.list(&JobFilter::running_replicas_of(word), 2).await?;
            named = if running.is_empty() { named } else { running };
        }
        let error = match (&named[..], &ids[..]) {
            // A submitter chooses both, so neither may take the place of another's job.
            ([only], _) if word.len() >= TELLING_PREFIX_LENGTH && ids.iter().any(|id| *id != only.flow.id) => {
                Diagnostic::new(Code::Invalid, format!("{} is one job's name, and starts another's id", quote(word)))
            }
            ([only], _) => return Ok(only.flow.id.clone()),
            ([], [only]) => return Ok(only.clone()),
            ([], []) => Diagnostic::new(Code::NotFound, format!("{} has no job {}", self.name(), quote(word))),
            ([], _) => Diagnostic::new(Code::Invalid, format!("several jobs start with {}", quote(word))),
            ([newest, ..], _) => {
                let help = format!(
                    "give an id; the newest is {}, and `berth jobs{} --name NAME` lists all",
                    newest.flow.id,
                    self.options()
                );
                return Err(Diagnostic::invalid(format!("several jobs are called {}", quote(word)), help));
            }
        };
        Err(error.with_help(format!("`berth jobs{}` lists the ids", self.options())))
    }
}
