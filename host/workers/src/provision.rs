//! Rents the cheapest machine that can be had.

use std::collections::BTreeMap;
use std::convert::Infallible;

use berth_job::units::now_ms;
use berth_sandbox::{Failure, FailureKind};
use berth_store::WorkerState;
use berth_store::random_text;

use crate::clouds::Pace;
use crate::locked::LockedWorker;
use crate::profile::check_name;
use crate::worker::{Facts, is_ending};
use crate::{Profile, Quote, Result, Worker, WorkerError, WorkerManager, launch};

const MAX_OFFERS: usize = 10;
/// The most failed boots in one rent. An image that cannot start would otherwise be paid for on every machine there is.
const MAX_FAILED_BOOTS: usize = 2;

enum Attempt {
    Up(Box<Worker>),
    /// No machine was made.
    Declined(Failure),
    /// The machine was destroyed, for this reason.
    DidNotBoot(String),
}

fn taken(name: &str) -> WorkerError {
    WorkerError::refused(format!("a worker is called {name} already"), "choose another --name")
}

impl LockedWorker<'_> {
    /// Asks the cloud for the machine. Returns the refusal, if the cloud has ruled out that there is one.
    async fn create(&mut self, secrets: BTreeMap<String, String>) -> Result<Option<Failure>> {
        let order = launch::order(&self.row, secrets);
        let mut pace = Pace::new(&self.manager.settings);
        loop {
            let created = self.cloud.provider.create(&order).await;
            // The row's times are new, so this is the offset that they go with.
            self.row.facts.clock_offset = self.row.facts.clock_offset.or(self.cloud.provider.clock_offset());
            let failure = match created {
                Ok(id) => return self.saw(Some(&id)).map(|()| None),
                Err(failure) => failure,
            };
            if !failure.rules_out_a_machine() {
                self.row.facts.unanswered_since = Some(now_ms());
                self.row.facts.note = Some(failure.message);
                return self.save().map(|()| None);
            }
            if pace.after_failure(failure.clone().into()).await.is_err() || self.manager.cancel.is_cancelled() {
                self.row.facts.unanswered_since = None;
                return Ok(Some(failure));
            }
            self.row.facts.unanswered_since = Some(now_ms());
            self.save()?;
        }
    }

    /// Cleans up after a refused create, and removes the row.
    /// A plugin may have stored a script or a key before it was refused.
    async fn sweep_and_forget(&mut self, refusal: &Failure) -> Result<()> {
        self.undo(&refusal.message)?;
        let is_shut_out = matches!(refusal.kind, FailureKind::Unauthorized | FailureKind::Denied);
        match self.drive().await {
            Err(error) if !is_shut_out => self.tell(&error.to_string()),
            _ => self.manager.store().forget_worker(&self.row.id)?,
        }
        Ok(())
    }

    async fn rent(&mut self, secrets: BTreeMap<String, String>) -> Result<Attempt> {
        match self.create(secrets).await {
            Ok(None) => self.drive().await?,
            Ok(Some(refusal)) => return self.sweep_and_forget(&refusal).await.map(|()| Attempt::Declined(refusal)),
            Err(unwritten) => return Err(self.undo_off_record(unwritten).await),
        }
        let Worker { name, state, is_terminate_requested, facts, .. } = &self.row;
        let reason = facts.note.clone().unwrap_or_default();
        match state {
            WorkerState::Running => Ok(Attempt::Up(self.row.clone().into())),
            _ if facts.machine.is_some() && !is_terminate_requested && !self.manager.cancel.is_cancelled() => {
                Ok(Attempt::DidNotBoot(reason))
            }
            _ => Err(WorkerError::failed(
                format!("{name} did not come up: {reason}"),
                "nothing of it is left; try again",
            )),
        }
    }
}

impl WorkerManager {
    /// The name for a new worker.
    pub fn new_name(&self, profile: &Profile, wanted: Option<&str>) -> Result<String> {
        let Some(name) = wanted else { return Ok(format!("{}-{}", profile.name, random_text(4, 36)?)) };
        check_name(name)?;
        if self.registry.all()?.iter().any(|it| it.name == name && !is_ending(it)) {
            Err(taken(name))
        } else {
            Ok(name.into())
        }
    }

    async fn attempt(
        &self,
        profile: &Profile,
        name: &str,
        quote: &Quote,
        start_reaper: &impl Fn(&Worker) -> Result<()>,
    ) -> Result<Attempt> {
        let id = self.mark_prefix() + &random_text(10, 16)?;
        let cloud = self.cloud(&quote.provider)?;
        let now = now_ms();
        let (secrets, certificate) = self.new_secrets(profile, &id)?;
        let facts = Facts {
            profile: profile.clone(),
            cloud: cloud.name,
            account: cloud.account,
            offer: quote.offer.clone(),
            certificate,
            created_at: now,
            changed_at: now,
            rate: quote.offer.price,
            unanswered_since: Some(now),
            ..Facts::default()
        };
        let row = facts.into_row(&id, name, WorkerState::Provisioning);
        let lock = self.home.lock_worker(&id)?.ok_or_else(|| taken(&id))?;
        self.store()
            .add_worker(&row, &serde_json::json!(secrets).to_string())?
            .then_some(())
            .ok_or_else(|| taken(name))?;
        if let Err(error) = start_reaper(&row) {
            self.store().forget_worker(&id)?;
            return Err(error);
        }
        // The request to terminate is stored at once, since the create may hang and the user may not wait for it.
        let doom_on_cancel = async {
            self.cancel.cancelled().await;
            self.store().doom_worker(&id).ok();
            std::future::pending::<Infallible>().await
        };
        let mut held = LockedWorker::new(self, row, lock)?;
        tokio::select! { biased; never = doom_on_cancel => match never {}, attempt = held.rent(secrets) => attempt }
    }

    /// Tries the quotes in turn, each once `agree` has said yes to it. `None` if it said no.
    ///
    /// `start_reaper` is called between a row and its request, so that no crash leaves a machine without a reaper. If it
    /// fails, nothing is rented.
    pub async fn provision(
        &self,
        profile: &Profile,
        name: &str,
        quotes: &[Quote],
        mut agree: impl AsyncFnMut(&Quote) -> bool,
        start_reaper: impl Fn(&Worker) -> Result<()>,
    ) -> Result<Option<Worker>> {
        let mut shut_out = Vec::new();
        let mut reasons = Vec::new();
        let mut failed_boots = 0;
        let mut help = None;
        for quote in quotes {
            if shut_out.contains(&&quote.provider) {
                continue;
            }
            if reasons.len() >= MAX_OFFERS || failed_boots >= MAX_FAILED_BOOTS || self.cancel.is_cancelled() {
                break;
            }
            if !agree(quote).await {
                return Ok(None);
            }
            let reason = match self.attempt(profile, name, quote, &start_reaper).await? {
                Attempt::Up(worker) => return Ok(Some(*worker)),
                Attempt::Declined(refusal) if refusal.kind == FailureKind::NoCapacity => refusal.message,
                Attempt::Declined(refusal) => {
                    shut_out.push(&quote.provider);
                    let error = WorkerError::from(refusal);
                    help = Some(error.help().to_owned());
                    error.to_string()
                }
                Attempt::DidNotBoot(reason) => {
                    failed_boots += 1;
                    help = Some("check the image and its arguments; `workers.boot-timeout` sets the wait".into());
                    reason
                }
            };
            (self.listener)(name, &reason);
            reasons.push(format!("\n{} on {}: {reason}", quote.offer.gpu, quote.provider));
        }
        let help = help.unwrap_or("try again later, or allow more clouds, GPUs or regions".into());
        Err(WorkerError::failed(format!("no machine could be had{}", reasons.concat()), help))
    }
}
