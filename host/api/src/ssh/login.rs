//! One SSH connection: which job its key opens, and what it may ask for.

use std::sync::Arc;

use berth_job::units::now_ms;
use berth_node::daemon::{Daemon, is_job_id};
use russh::keys::PublicKey;
use russh::server::{Auth, ChannelOpenHandle, Handler, Msg, PublicKeyOffer, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, Error, Pty};
use tokio::sync::{Semaphore, oneshot};

use super::USER;
use super::backlog::Backlog;
use super::channels::Way;

const MOST_CHANNELS: usize = 64;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Target {
    pub job: String,
    pub op: Option<String>,
}

impl Target {
    /// `<job>` or `<job>-<op>`.
    pub fn parse(text: &str) -> Option<Self> {
        let (job, op) = text.split_once('-').map_or((text, None), |(job, op)| (job, Some(op.into())));
        is_job_id(job).then(|| Self { job: job.into(), op })
    }
}

pub(super) struct Login {
    daemon: Arc<Daemon>,
    /// What the CONNECT request named.
    asked: Option<Target>,
    /// What the key opens, once it has been proved.
    opened: Vec<Target>,
    /// The client named no job, so its key alone chose one.
    is_unnamed: bool,
    /// Hears of the jobs that were opened.
    accepted: Option<oneshot::Sender<Vec<Target>>>,
    places: Arc<Semaphore>,
    backlog: Backlog,
}

impl Login {
    pub fn new(daemon: Arc<Daemon>, asked: Option<Target>, accepted: oneshot::Sender<Vec<Target>>) -> Self {
        Self {
            daemon,
            asked,
            opened: Vec::new(),
            is_unnamed: false,
            accepted: Some(accepted),
            backlog: Backlog::new(),
            places: Arc::new(Semaphore::new(MOST_CHANNELS)),
        }
    }

    fn opened_by(&self, user: &str, key: &PublicKey) -> Vec<Target> {
        let named = user.strip_prefix(USER).and_then(|rest| Target::parse(rest.strip_prefix('-')?));
        let blob = key.to_bytes().ok().filter(|_| user == USER || named.is_some());
        let jobs =
            blob.and_then(|blob| self.daemon.node().store.jobs_opened_by(&blob, now_ms()).ok()).unwrap_or_default();
        match self.asked.clone().or(named) {
            Some(target) => Vec::from_iter(jobs.contains(&target.job).then_some(target)),
            // Any owner can list anyone's public key, and so draw that person into their own job.
            None if self.daemon.node().config.serve.strict_auth => Vec::new(),
            None => jobs.into_iter().map(|job| Target { job, op: None }).collect(),
        }
    }

    /// `None` if the connection has too many channels.
    fn way(&self) -> Option<Way> {
        let place = self.places.clone().try_acquire_owned().ok()?;
        Some(Way {
            daemon: self.daemon.clone(),
            targets: self.opened.clone(),
            is_unnamed: self.is_unnamed,
            backlog: self.backlog.clone(),
            _place: place,
        })
    }
}

fn verdict(opened: &[Target]) -> Auth {
    if opened.is_empty() { Auth::reject() } else { Auth::Accept }
}

impl Handler for Login {
    type Error = Error;

    async fn auth_publickey_offered(&mut self, user: &str, offer: PublicKeyOffer<'_>) -> Result<Auth, Error> {
        Ok(verdict(&self.opened_by(user, offer.public_key)))
    }

    async fn auth_publickey(&mut self, user: &str, key: VerifiedPublicKey<'_>) -> Result<Auth, Error> {
        self.opened = self.opened_by(user, key.public_key);
        self.is_unnamed = user == USER && self.asked.is_none();
        Ok(verdict(&self.opened))
    }

    async fn auth_succeeded(&mut self, _: &mut Session) -> Result<(), Error> {
        tracing::info!(jobs = ?Vec::from_iter(self.opened.iter().map(|it| &it.job)), "an SSH key was accepted");
        self.accepted.take().map(|accepted| accepted.send(self.opened.clone()));
        Ok(())
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.way().map(|way| tokio::spawn(way.run_shell(channel, reply)));
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.way().map(|way| tokio::spawn(way.forward(channel, reply, host.to_owned(), port)));
        Ok(())
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_success(id)
    }

    fn adjust_window(&mut self, _: ChannelId, _: u32) -> u32 {
        self.backlog.window()
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Result<(), Error> {
        session.channel_success(id)
    }

    async fn exec_request(&mut self, id: ChannelId, _: &[u8], session: &mut Session) -> Result<(), Error> {
        session.channel_success(id)
    }

    async fn subsystem_request(&mut self, id: ChannelId, _: &str, session: &mut Session) -> Result<(), Error> {
        session.channel_failure(id)
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_failure(id)
    }
}
