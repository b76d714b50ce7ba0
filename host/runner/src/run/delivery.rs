//! Publishes the collected outputs of ended ops, and tries again until a store has them.
//!
//! It goes on after the job has given back its GPUs and its slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use berth_data::{Listing, OutputFolder, note_delivered};
use berth_job::event::{Event, Transfer};
use berth_job::output::{OutputState, OutputStatus};
use berth_job::schedule::TurnPhase;
use berth_job::units::{Span, now_ms};
use berth_job::{Code, Diagnostic, Problem, quote};
use berth_publish::{Destination, FileSource, PublishError, PublishErrorKind, PublishProgress};
use berth_store::OutputId;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::{JoinHandle, block_in_place};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::context::Run;
use super::delivery_terms::{DeliveryTerms, FailedTry};
use super::held_output::HeldOutput;
use super::partial_files;
use crate::Result;
use crate::output_plan::{self, PlannedOutput};

/// A plugin that passed its time limit on a busy machine may answer a moment later.
const PLUGIN_RETRY_DELAYS: ExponentialBuilder = ExponentialBuilder::new().with_max_times(3);
/// The time beyond `retry_for` in which the last try can give its own error.
const LAST_TRY_TIME: Duration = Duration::from_secs(120);
const ABORT_TIMEOUT: Duration = Duration::from_secs(15);

/// The tasks that deliver a job's outputs, by op.
#[derive(Default)]
pub(super) struct Deliveries {
    tasks: Mutex<HashMap<usize, JoinHandle<()>>>,
    /// Held outputs are sent one at a time, since Docker gives one archive of a container at a time.
    held_turn: tokio::sync::Mutex<()>,
}

impl Deliveries {
    pub fn is_busy(&self) -> bool {
        self.tasks.lock().values().any(|task| !task.is_finished())
    }

    /// Ends the delivery of an op's last attempt, whose files the next one replaces.
    pub async fn cancel(&self, op: usize) {
        let task = self.tasks.lock().remove(&op);
        if let Some(task) = task {
            task.abort();
            task.await.ok();
        }
    }

    pub async fn finish(&self) {
        let tasks = std::mem::take(&mut *self.tasks.lock());
        join_all(tasks.into_values()).await;
    }
}

impl Run {
    /// Takes up the deliveries that the last process left.
    pub(super) fn resume_deliveries(self: &Arc<Self>) {
        for (op, state) in self.state.snapshot().ops.iter().enumerate() {
            if state.outcome.is_some() && state.has_output(OutputStatus::Sending) {
                self.begin_delivery(op);
            }
        }
    }

    /// Begins to deliver an ended op's outputs. If an op is still to run, this waits for the first try, since that op
    /// may read what is published.
    pub(super) async fn deliver_outputs_of(self: &Arc<Self>, op: usize) {
        if !self.outputs_of(op).iter().any(|(_, output)| output.has_destination()) {
            return;
        }
        let tried = self.begin_delivery(op);
        let has_successor = {
            let schedule = &self.state.lock().schedule;
            schedule.turn(op).again || (0..self.job.ops.len()).any(|it| schedule.turn(it).phase == TurnPhase::Waiting)
        };
        if has_successor {
            tokio::select! {
                () = tried.cancelled() => {}
                () = self.control.stop.cancelled() => {}
                () = self.deadline().passed(false) => {}
            }
        }
    }

    /// Gives a token that is cancelled once each output has had a try.
    fn begin_delivery(self: &Arc<Self>, op: usize) -> CancellationToken {
        let tried = CancellationToken::new();
        let first_try = Arc::new(tried.clone().drop_guard());
        let run = self.clone();
        let task = tokio::spawn(async move {
            let outputs = run.outputs_of(op).into_iter().filter(|(_, output)| output.has_destination());
            let destinations = (|| run.destinations_of(op)).retry(PLUGIN_RETRY_DELAYS).await;
            let deliveries = Vec::from_iter(outputs.map(|(position, output)| {
                let id = run.output_id(op, position);
                let to =
                    destinations.clone().and_then(|all| all.into_iter().nth(position).flatten().ok_or_else(changed));
                run.deliver(id, output, to, first_try.clone())
            }));
            drop(first_try);
            join_all(deliveries).await;
        });
        self.deliveries.tasks.lock().insert(op, task);
        tried
    }

    /// Each output's destination. They hold credentials and so are not stored, and a resumed job asks the plugins again.
    async fn destinations_of(&self, index: usize) -> Result<Vec<Option<Destination>>> {
        let (op, checked) = self.job.definition.ops.get(index).zip(self.job.ops.get(index)).ok_or_else(changed)?;
        let (input, _) = self.input_of(op).map_err(|cause| Diagnostic::new(Code::Failed, cause))?;
        let needs = checked.plugin.check_op(input).await;
        let needs =
            needs.map_err(|failure| Diagnostic::new(Code::Failed, checked.plugin.attribute(failure.message)))?;
        let mut destinations = Vec::new();
        for output in &needs.outputs {
            let (planned, problems) = output_plan::plan(&self.node.plugins, &output.need, Vec::new()).await;
            if let Some(problem) = problems.into_iter().find(Problem::is_error) {
                return Err(Diagnostic::new(
                    Code::Failed,
                    format!("its destination is no longer accepted: {}", problem.message),
                ));
            }
            destinations.push(planned.and_then(|PlannedOutput { to, .. }| to));
        }
        Ok(destinations)
    }

    async fn deliver(&self, id: OutputId, output: OutputState, to: Result<Destination>, first_try: Arc<DropGuard>) {
        let is_sending = output.status == OutputStatus::Sending;
        let outcome = match to {
            Err(error) => Err(error),
            Ok(to) => {
                let sender = Sender { run: self, folder: OutputFolder::of(&self.node.home, &id), id: &id, to };
                let outcome = if is_sending { sender.send_in_time(&output, first_try).await } else { Ok(()) };
                sender.abort_open_uploads().await;
                outcome
            }
        };
        match outcome {
            _ if !is_sending => {}
            Ok(()) => {
                // In this order, or a crash could leave an output that is still to be sent without its files.
                self.update_output(&id, |state| {
                    state.status = OutputStatus::Published;
                    state.held = false;
                });
                match block_in_place(|| note_delivered(&self.node.store, &id)) {
                    Ok(Some(container)) => self.background.spawn(self.launcher.remove(&container)),
                    Ok(None) => {}
                    Err(cause) => tracing::warn!("an output's files stay on the node: {cause}"),
                }
            }
            Err(error) => {
                let fetch =
                    format!("its files stay on the node, and `berth cp {}:{} .` fetches them", self.id, output.path);
                let help = error.help.as_ref().map_or(fetch.clone(), |help| format!("{help}; {fetch}"));
                self.update_output(&id, |state| state.fail(error.with_help(help).to_string()));
            }
        }
    }
}

fn changed() -> Diagnostic {
    Diagnostic::new(Code::Failed, "its destination is no longer one that a plugin of this node accepts")
}

/// Sends one output.
struct Sender<'a> {
    run: &'a Run,
    id: &'a OutputId,
    folder: OutputFolder,
    to: Destination,
}

impl Sender<'_> {
    async fn send_in_time(&self, output: &OutputState, first_try: Arc<DropGuard>) -> Result<()> {
        let DeliveryTerms { retry_for, min_rate, .. } = self.run.options.delivery;
        // A held output may have to wait for all the others.
        let all_held = self.run.state.snapshot().ops.into_iter().flat_map(|op| op.outputs).filter(|other| other.held);
        let bytes = if output.held { all_held.map(|it| it.size).fold(0, u64::saturating_add) } else { output.size };
        let limit =
            min_rate.map_or(Duration::MAX, |rate| retry_for + LAST_TRY_TIME + Duration::from_secs(bytes / rate));
        let too_slow =
            |_| Diagnostic::failed(format!("the store did not take it in {}", Span(limit)), "use a faster one");
        tokio::time::timeout(limit, self.keep_trying(output, first_try)).await.map_err(too_slow)?
    }

    async fn keep_trying(&self, output: &OutputState, first_try: Arc<DropGuard>) -> Result<()> {
        let run = self.run;
        let listing = block_in_place(|| self.folder.listing());
        let listing =
            listing.map_err(|cause| Diagnostic::new(Code::Storage, format!("its files are gone: {cause}")))?;
        block_in_place(|| self.check_no_clash(output, &listing))?;
        let start = run.state.op(self.id.op).and_then(|state| state.end_time).unwrap_or_else(now_ms);
        let retries_refusals = run.options.delivery.retries_refusals;
        let try_once = || async {
            self.try_once(output, &listing).await.map_err(|error| FailedTry {
                may_pass: error.is_transient() || (retries_refusals && error.kind != PublishErrorKind::BadFile),
                error: error.into(),
            })
        };
        let mut first_try = Some(first_try);
        let note_failure = |error: &Diagnostic| {
            if first_try.take().is_some() {
                let warning = format!("the output {} is kept, and will be tried again: {error}", output.path);
                run.events.warn(Some(self.id.op), warning);
            }
            run.update_output(self.id, |state| state.error = Some(error.to_string()));
        };
        run.keep_trying(start, try_once, note_failure).await
    }

    /// Fails if one of the files would take the place of another that an earlier output of this op sends.
    fn check_no_clash(&self, output: &OutputState, listing: &Listing) -> Result<()> {
        let earlier = self.run.outputs_of(self.id.op).into_iter().take(self.id.position);
        for (position, other) in earlier.filter(|(_, other)| other.place == output.place) {
            let theirs = OutputFolder::of(&self.run.node.home, &self.run.output_id(self.id.op, position)).listing();
            if let Some(place) = theirs.ok().and_then(|theirs| partial_files::clash(&theirs, listing)) {
                let message = format!(
                    "it has {}, and so has the output {}, which goes to the same place",
                    quote(&place),
                    other.path
                );
                return Err(Diagnostic::failed(message, "give each a `to` of its own"));
            }
        }
        Ok(())
    }

    async fn try_once(&self, output: &OutputState, listing: &Listing) -> Result<(), PublishError> {
        let _turn = match listing.container {
            Some(_) => Some(self.run.deliveries.held_turn.lock().await),
            None => None,
        };
        let state = self.run.state.op(self.id.op);
        let cut_short = partial_files::find(listing, state.as_ref(), &self.to).await?;
        if let Some(warning) = partial_files::warning(listing, &cut_short) {
            self.run.state.warn(self.id.op, warning);
        }
        let files = partial_files::local_files(listing, &cut_short, self.file_sources(listing).await?);
        let report = |PublishProgress { bytes_done, bytes_total, .. }, finished| {
            let transfer = Transfer {
                name: format!("{} to {}", output.path, output.place),
                activity: if finished { "Published" } else { "Publishing" }.into(),
                done_bytes: bytes_done,
                total_bytes: Some(bytes_total),
                finished,
                ..Transfer::default()
            };
            self.run.events.send(Event::Transfer { op: Some(self.id.op), transfer });
        };
        let done = self.to.publish(files, &self.folder.journal(), |progress| report(progress, false)).await?;
        // Some files may have been sent before, by a round or an earlier try.
        report(PublishProgress { bytes_done: output.size, bytes_total: output.size, ..done }, true);
        Ok(())
    }

    /// Gives, by its path, where each file is read: from its copy, or from the container that holds the output.
    async fn file_sources(&self, listing: &Listing) -> Result<impl Fn(&str) -> FileSource, PublishError> {
        let node = &self.run.node;
        let held = HeldOutput::open(node, &self.run.id, listing).await?;
        Ok(move |path: &str| match &held {
            Some(held) => held.source_of(path),
            None => FileSource::Path(self.folder.file(path)),
        })
    }

    /// Aborts the uploads that were begun and will not be finished, since a store charges for their parts.
    async fn abort_open_uploads(&self) {
        let cause = match tokio::time::timeout(ABORT_TIMEOUT, self.to.abort(&self.folder.journal())).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the store does not answer".into(),
        };
        self.run.state.warn(self.id.op, format!("an unfinished upload is left at {}: {cause}", self.to.name()));
    }
}
