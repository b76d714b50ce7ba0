//! Stores a job, or the real definition of a confidential one.

use berth_job::document::MAX_BYTES;
use berth_job::history::HistoryKind;
use berth_job::logistics::Logistics;
use berth_job::state::{FlowState, OpState, Status};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic, is_address};
use berth_runner::{Admission, Events, Job, JobNeeds, Node, Purpose, check_definition};
use berth_store::{JobOrigin, JobRecord, Lock, Recovery, StoredDefinition, User, create_private_dir, random_text};

use crate::active::Stage;
use crate::request::{DefineError, JobRequest, StoredRequest};
use crate::roster::Roster;
use crate::users::find_user;
use crate::{PassedSecrets, Result, admission, rules};

/// A job that has just been stored.
pub(crate) struct Submitted {
    pub record: JobRecord,
    pub request: StoredRequest,
    /// The job's lock, if it had to be taken before the job was stored.
    pub lock: Option<Lock>,
}

/// Refuses a job that can never run here, and gives the needs of one that can.
pub(crate) async fn vet(
    node: &Node,
    job: &Job,
    owner: Option<&str>,
    secrets: &PassedSecrets,
    recovery: Recovery,
) -> Result<JobNeeds> {
    secrets.values.cover(&job.document)?;
    // A stored definition is read again under a file's limits when its turn comes.
    if recovery == Recovery::Resume && job.document.to_string().len() > MAX_BYTES {
        let message = format!("as JSON the definition is larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(Diagnostic::invalid(message, "keep data out of the definition: put it in an image or a resource"));
    }
    let data_owner = node.data_owner(owner);
    job.check_data(&node.config.data, data_owner)?;
    admission::check_kept_data(node, data_owner)?;
    let needs = JobNeeds::of(job);
    admission::check(node, &needs).await?;
    if let Some(owner) = owner {
        admission::check_limits(node, &needs, node.store.limits_of(owner)?).await?;
    }
    Ok(needs)
}

/// Refuses a job for a full queue. A user gets another place only while holding fewer than are still free.
fn check_room_in_queue(node: &Node, id: &str, user: Option<&User>) -> Result<()> {
    let (queued, waiting) = node.store.count_unstarted()?;
    let length = queued + waiting;
    let free = node.config.serve.queue.saturating_sub(length);
    if length < free || node.store.job(id)?.is_some() {
        return Ok(());
    }
    let busy = |message: String| {
        Err(Diagnostic::new(Code::Busy, message).with_help("try later, or raise `serve.queue` in berth.toml"))
    };
    if free == 0 {
        return busy(format!("the queue is full, with {length} jobs"));
    }
    let Some(user) = user.filter(|user| !user.rights.admin) else { return Ok(()) };
    match node.store.open_jobs_of(&user.name)?.iter().filter(|(_, is_in_line)| *is_in_line).count() {
        own if own >= free => busy(format!("{} has their share of the queue, with {own} jobs", user.name)),
        _ => Ok(()),
    }
}

fn id_taken() -> Diagnostic {
    Diagnostic::invalid("another job has that id", "give another, or none")
}

/// Stores a job. Returns `None` if this same job has been stored before.
pub(crate) async fn store_job(roster: &Roster, request: &JobRequest) -> Result<Option<Submitted>> {
    let JobRequest { id, terms, job, secrets, overrides, .. } = request;
    let origin = request.origin();
    let node = roster.node();
    let id = id.as_str();
    let is_resumable = roster.recovery == Recovery::Resume;
    let needs = vet(&node, job, terms.owner.as_deref(), secrets, roster.recovery).await?;
    // A replica waits for a withdrawn GPU, so that its service is up again as soon as the GPU is.
    if origin != JobOrigin::Service {
        admission::check_withdrawn_gpus(&node, &needs).await?;
    }
    if origin.is_from_token_holder() {
        let user = terms.owner.as_deref().filter(|owner| !is_address(owner)).map(|name| find_user(&node.store, name));
        let user = user.transpose().map_err(|error| {
            error.context("the owner must be a user, or an address in base58").with_code(Code::Invalid)
        })?;
        // A service's replicas have a limit of their own, and a full queue must not keep it from waking.
        if origin == JobOrigin::Api {
            check_room_in_queue(&node, id, user.as_ref())?;
        }
    }
    let stored = StoredRequest {
        door: Some(request.door),
        price: request.price.clone(),
        allowed: rules::ask_about(&node, request, roster.recovery).await?,
        definition: job.document.clone(),
        // Logistics go through the daemon's API.
        logistics: if is_resumable { job.definition.logistics.clone() } else { Logistics::default() },
        fail_fast: terms.fail_fast,
        secret: random_text(32, 36)?,
        secrets: secrets.clone(),
        overrides: overrides.clone(),
        has_courier: request.has_courier,
        replica: request.replica.as_ref().map(|(_, spec)| spec.clone()),
    };
    let mut flow = FlowState::queued(id.into(), now_ms());
    let mut ops = Vec::from_iter(job.definition.ops.iter().map(OpState::waiting));
    if stored.logistics.send.is_some() {
        flow.status = Status::WaitingForJobDefinition;
        flow.wait_for("its definition".into());
        ops.clear();
    }
    if stored.replica.is_some() {
        flow.wait_for(FlowState::AWAITS_ARTIFACTS.into());
    }
    let engine = if is_resumable { String::new() } else { node.engine.key() };
    let owner = terms.owner.clone().unwrap_or_else(|| node.key.address());
    let record = JobRecord {
        recovery: roster.recovery,
        is_operators: owner == node.key.address(),
        owner: Some(owner),
        name: terms.name_or_default(job.first_op_id()),
        labels: terms.labels.clone(),
        priority: terms.priority,
        timeout: terms.timeout.filter(|timeout| !timeout.is_zero()),
        ..JobRecord::new(flow, origin, &terms.source, &engine)
    };
    let claim = terms.upload.as_deref().map(|upload| node.claim_upload(terms.owner.as_deref(), upload)).transpose()?;
    let definition = StoredDefinition {
        upload: claim.as_ref().map(|claim| &claim.upload),
        replica: request.replica.as_ref().map(|(of, _)| of),
        ops: &ops,
        needs: Some(serde_json::json!(needs)),
        request: is_resumable.then(|| stored.to_json()).transpose()?,
        ssh_keys: if is_resumable { &job.definition.ssh_keys } else { &[] },
    };
    let lock = (!is_resumable).then(|| node.home.lock_job(id)?.ok_or_else(id_taken)).transpose()?;
    if !node.store.add_job(&record, &definition)? {
        let is_same_owner =
            node.store.job(id)?.is_some_and(|known| known.owner == record.owner && known.origin == origin);
        let is_same =
            is_same_owner && StoredRequest::find(&node.store, id)?.is_some_and(|known| known.was_submitted_as(&stored));
        return if is_same { Ok(None) } else { Err(id_taken()) };
    }
    // A job's folder comes with its lock, which one that waits does not have yet.
    let waits = origin.is_from_token_holder() || record.flow.awaits_definition();
    if waits && create_private_dir(&node.home.job(id)).is_ok() {
        Events::unwatched().with_history(node.home.history(id)).mark(None, HistoryKind::Queued, "");
    }
    Ok(Some(Submitted { record, request: stored, lock }))
}

/// Gives a confidential job its real definition, which puts it in line.
pub(crate) async fn define(roster: &Roster, id: &str, definition: &[u8]) -> Result<(), DefineError> {
    let node = roster.node();
    let active = roster.get(id).filter(|active| active.stage() == Stage::AwaitingDefinition);
    let active = active.ok_or(DefineError::NotAwaited)?;
    let (job, report) = check_definition("the definition", definition, &node.plugins, Purpose::Queue).await;
    let job = job.ok_or(DefineError::Invalid(report))?;
    let stub = StoredRequest::load(&node.store, id)?;
    let needs = vet(&node, &job, active.owner.as_deref(), &stub.secrets, roster.recovery).await?;
    let submitter = stub.submitter(&node, active.owner.as_deref());
    let allowed = rules::ask_if_new(Admission::of(&node.plugins, submitter, &job, None), None).await?;
    let request = StoredRequest { definition: job.document, allowed, ..stub };
    let definition = StoredDefinition {
        ops: &Vec::from_iter(job.definition.ops.iter().map(OpState::waiting)),
        needs: Some(serde_json::json!(needs)),
        request: Some(request.to_json()?),
        ssh_keys: &job.definition.ssh_keys,
        upload: None,
        replica: None,
    };
    if !node.store.define_job(id, &definition)? {
        return Err(DefineError::NotAwaited);
    }
    active.advance(Stage::InLine);
    roster.notify();
    Ok(())
}
