//! Makes the request that runs a stored job again, with all of its terms.

use berth_job::admission::Door;
use berth_job::{Code, Diagnostic, JobId, JobTerms, is_address};
use berth_runner::check_stored;
use berth_store::Keyring;

use crate::request::StoredRequest;
use crate::{JobManager, JobRequest, Result};

impl JobManager {
    /// The request for a new job `id` that repeats `job`. `user` is who asks, or `None` for the operator.
    pub async fn request_again(&self, job: &str, id: JobId, user: Option<&str>, is_admin: bool) -> Result<JobRequest> {
        let node = self.node();
        let refuse =
            |cause: &str, help: &str| Diagnostic::invalid(format!("job {job} cannot be run again: {cause}"), help);
        let record =
            node.store.job(job)?.ok_or_else(|| Diagnostic::new(Code::NotFound, "this node has no such job"))?;
        let stored = StoredRequest::find(&node.store, job)?
            .ok_or_else(|| refuse("only a daemon keeps a job's definition", "run or submit its file"))?;
        if stored.replica.is_some() {
            return Err(refuse("it was a service's replica, and no key would guard it", "use `berth service deploy`"));
        }
        if stored.overrides.is_some() {
            return Err(refuse("it was a task, and its inputs have gone", "have its source hand it out again"));
        }
        if stored.logistics.send.is_some() {
            return Err(refuse("it is confidential, so its definition must come from its owner", "submit its file"));
        }
        let owner = record.owner.filter(|_| !record.is_operators);
        if let Some(name) = owner.as_deref().filter(|owner| !is_address(owner))
            && node.store.user(name)?.is_none()
        {
            return Err(refuse("its user has been removed", "submit its file"));
        }
        let checked = check_stored(&stored.definition, &node.plugins).await;
        let checked = checked.map_err(|errors| refuse(&errors.join("; "), "mend its file, and submit that"))?;
        let terms = JobTerms {
            source: record.source,
            owner,
            timeout: record.timeout,
            fail_fast: stored.fail_fast,
            priority: record.priority,
            name: Some(record.name),
            labels: record.labels,
            upload: node.store.upload_of(job)?.map(|upload| upload.id),
        };
        terms.check()?;
        let secrets = stored.secrets.refreshed(Keyring { store: &node.store, user }, is_admin)?;
        Ok(JobRequest { secrets, ..JobRequest::new(id, Door::Api, terms, checked) })
    }
}
