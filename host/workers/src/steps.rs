//! One look at a worker, and the one move that follows from it. A step keeps nothing but the row, so that any process
//! can take the next.

use berth_sandbox::FailureKind;
use berth_sandbox::provider::{Item, ItemKind, Status};
use berth_store::WorkerState::{Provisioning, Resuming, Running, Stopped, Stopping, Terminated, Terminating};

use crate::locked::LockedWorker;
use crate::{Result, WorkerError, launch, link};

/// The result of a step: what is awaited, or `None` if the row has moved on.
type Step = Result<Option<String>>;

fn described(item: &Item) -> String {
    let is_new = !item.detail.is_empty() && !item.detail.eq_ignore_ascii_case(&item.status.to_string());
    format!("the machine is {}{}", item.status, if is_new { format!(" ({})", item.detail) } else { String::new() })
}

impl LockedWorker<'_> {
    pub async fn step(&mut self) -> Step {
        match self.row.state {
            Provisioning if self.row.facts.machine.is_none() => self.look_for_mark().await,
            Provisioning | Resuming => self.come_up().await,
            Stopping => self.pause().await,
            Terminating => self.destroy().await,
            Running | Stopped | Terminated => Ok(None),
        }
    }

    /// What the cloud lists with its mark, and whether a machine may yet appear.
    async fn marked(&mut self) -> Result<(Vec<Item>, bool)> {
        // Only a listing that began after the wait shows that nothing came.
        let was_waiting = self.may_yet_appear();
        let mut items = self.manager.listing(&self.cloud).await?;
        items.retain(|it| it.handle.mark == self.row.id);
        // The listing's date may show that the wait only seemed to be over.
        self.follow_latest_reply()?;
        Ok((items, was_waiting || self.may_yet_appear()))
    }

    fn may_yet_appear(&self) -> bool {
        let wait = self.manager.settings.unknown_outcome_wait.0;
        self.row.facts.unanswered_since.is_some_and(|time| self.waited_since(time) < wait)
    }

    async fn look_for_mark(&mut self) -> Step {
        let (marked, may_yet_appear) = self.marked().await?;
        match marked.iter().find(|item| item.kind == ItemKind::Machine) {
            Some(machine) => self.saw(Some(&machine.handle.id))?,
            None if may_yet_appear => return Ok(Some("the request got no clear answer; looking for its mark".into())),
            None => {
                let cause = self.row.facts.note.as_deref().unwrap_or("the command that asked for it ended early");
                self.undo(format!("no machine appeared: {cause}"))?;
            }
        }
        Ok(None)
    }

    fn take_address(&mut self, item: &Item) {
        let facts = &mut self.row.facts;
        facts.offer.price = item.price.filter(|price| *price > 0.0).unwrap_or(facts.offer.price);
        facts.url = facts.profile.ports.first().and_then(|port| item.urls.get(port)).cloned();
        if facts.certificate.is_some() {
            facts.url = facts.url.as_ref().map(|url| url.replacen("http://", "https://", 1));
        }
    }

    /// What a machine that runs still lacks.
    async fn lack(&self) -> Result<Option<String>> {
        let Self { manager, row, .. } = self;
        let facts = &self.row.facts;
        if facts.url.is_none() && !facts.profile.ports.is_empty() {
            return Ok(Some("the machine has no address yet".into()));
        }
        if !facts.profile.is_node {
            return Ok(None);
        }
        let token = manager.registry.token(row)?;
        let answer = async { link::idle_time(link::open(row, token, &manager.http)?).await };
        Ok(answer.await.err().map(|cause| cause.to_string()))
    }

    async fn ask_to_resume(&mut self) -> Step {
        let order = launch::order(&self.row, self.manager.registry.secrets(&self.row)?);
        match self.cloud.provider.resume(&self.handle()?, &order).await.map_err(WorkerError::from) {
            Ok(id) => self.saw(Some(&id)).map(|()| Some("the cloud has the request".into())),
            Err(error) if error.passes_after().is_some() => Err(error),
            Err(error) => self.undo(error).map(|()| None),
        }
    }

    async fn come_up(&mut self) -> Step {
        let item = self.read().await?;
        let settings = &self.manager.settings;
        let limit = if self.row.state == Resuming { settings.resume_timeout } else { settings.boot_timeout };
        let is_late = self.waited_since(self.row.facts.changed_at) > limit.0;
        let lack = match item.status {
            Status::Gone => return self.enter(Terminating, Some(described(&item))).map(|()| None),
            Status::Stopped if self.row.state == Resuming && !is_late => return self.ask_to_resume().await,
            Status::Stopped | Status::Failed => return self.undo(described(&item)).map(|()| None),
            Status::Running => {
                self.take_address(&item);
                self.lack().await?
            }
            _ => Some(described(&item)),
        };
        match lack {
            None => self.enter(Running, None).map(|()| None),
            Some(lack) if is_late => self.undo(format!("it was not up within {limit}: {lack}")).map(|()| None),
            awaited => Ok(awaited),
        }
    }

    async fn pause(&mut self) -> Step {
        let asked = self.cloud.provider.stop(&self.handle()?).await;
        if let Some(limited) = asked.as_ref().err().filter(|it| it.kind == FailureKind::RateLimited) {
            return Err(limited.clone().into());
        }
        let item = self.read().await?;
        match item.status {
            Status::Stopped => self.arrive(Stopped).map(|()| None),
            Status::Gone => self.enter(Terminating, Some(described(&item))).map(|()| None),
            _ => asked.map(|()| Some(described(&item))).map_err(Into::into),
        }
    }

    async fn destroy(&mut self) -> Step {
        if self.row.facts.machine.is_some() {
            let read = self.read().await;
            if !read.as_ref().is_ok_and(|item| item.status == Status::Gone) {
                self.cloud.provider.terminate(&self.handle()?).await?;
                return read.map(|item| Some(described(&item)));
            }
        }
        let (marked, may_yet_appear) = self.marked().await?;
        if let Some(machine) = marked.iter().find(|item| item.kind == ItemKind::Machine) {
            self.saw(Some(&machine.handle.id))?;
            return self
                .cloud
                .provider
                .terminate(&machine.handle)
                .await
                .map(|()| Some(described(machine)))
                .map_err(Into::into);
        }
        for item in &marked {
            self.saw(None)?;
            self.cloud.provider.terminate(&item.handle).await?;
        }
        match marked.first() {
            Some(item) => Ok(Some(format!("its {} is being removed", item.kind))),
            None if may_yet_appear => Ok(Some("watching in case its machine still appears".into())),
            None => self.trust_absence().and_then(|()| self.arrive(Terminated)).map(|()| None),
        }
    }

    /// Makes the row of a running or stopped worker say what the cloud says. Gives the difference, if there was one.
    pub async fn refresh(&mut self) -> Result<Option<String>> {
        let state = self.row.state;
        let before = (self.row.facts.url.clone(), self.row.facts.note.clone());
        if !matches!(state, Running | Stopped) {
            return Ok(None);
        }
        let item = self.read().await?;
        let news = format!("it was listed as {state}, but {}", described(&item));
        match (state, &item.status) {
            (Stopped, Status::Stopped | Status::Stopping) => return Ok(None),
            (_, Status::Gone) => self.enter(Terminating, Some(news.clone()))?,
            (Running, Status::Stopped) => self.enter(Stopped, Some(news.clone()))?,
            (Stopped, _) => {
                self.take_address(&item);
                self.enter(Running, Some(news.clone()))?;
            }
            (_, status) => {
                self.take_address(&item);
                self.row.facts.note =
                    (*status != Status::Running).then(|| described(&item) + ", and may be billed in full");
                if before != (self.row.facts.url.clone(), self.row.facts.note.clone()) {
                    self.save()?;
                }
                return Ok(self.row.facts.note.clone());
            }
        }
        Ok(Some(news))
    }
}
