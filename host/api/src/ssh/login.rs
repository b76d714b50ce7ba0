//! One SSH connection: which job it is for, whether its key opens that, and what it may ask for.
//!
//! Invariant: the client names the job. Any owner can list anyone's public key, so a key must never choose one.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use crate::error::OVER_SHARE;
use crate::session::Asker;
use berth_ingress::Seat;
use berth_job::units::now_ms;
use berth_manager::JobManager;
use russh::keys::PublicKey;
use russh::server::{Auth, ChannelOpenHandle, Handle, Handler, Msg, PublicKeyOffer, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, Disconnect, Error, Pty};
use tokio::sync::{Semaphore, oneshot, watch};

use super::backlog::Backlog;
use super::channels::{SFTP, SshChannel};
use super::target::SshTarget;

const MAX_CHANNELS: usize = 64;

/// A login that has been accepted.
pub(super) struct Login {
    pub job: String,
    /// The key that opened the job, and when it did.
    key: Vec<u8>,
    time: i64,
    user_changes: watch::Receiver<()>,
}

impl Login {
    /// Waits until a change of the node's users leaves the job without the login's key.
    pub async fn until_locked_out(&mut self, manager: &JobManager) {
        while self.user_changes.changed().await.is_ok()
            && manager.node().store.jobs_opened_by(&self.key, self.time).is_ok_and(|jobs| jobs.contains(&self.job))
        {
        }
    }
}

pub(super) struct SshSession {
    manager: Arc<JobManager>,
    seat: Arc<Seat>,
    peer: IpAddr,
    /// The login, from when its key is proved until the connection's task is told.
    login: Option<Login>,
    /// The job and op that the CONNECT request named.
    by_host: Option<SshTarget>,
    /// The job and op that the client may reach, once it has proved its key.
    opened: Option<SshTarget>,
    /// Tells the connection's task of the login.
    accepted: Option<oneshot::Sender<Login>>,
    /// The connection's own session, set once that runs. It is the only way to tell a client why it is refused.
    pub session: Arc<OnceLock<Handle>>,
    places: Arc<Semaphore>,
    backlog: Backlog,
}

impl SshSession {
    pub fn new(
        manager: Arc<JobManager>,
        seat: Arc<Seat>,
        peer: IpAddr,
        by_host: Option<SshTarget>,
        accepted: oneshot::Sender<Login>,
    ) -> Self {
        Self {
            manager,
            seat,
            peer,
            login: None,
            by_host,
            opened: None,
            accepted: Some(accepted),
            session: Arc::default(),
            backlog: Backlog::new(),
            places: Arc::new(Semaphore::new(MAX_CHANNELS)),
        }
    }

    /// The job and op that the login names. A client that names none is disconnected, with advice that `ssh` prints.
    async fn named(&self, user: &str) -> Option<SshTarget> {
        let named = SshTarget::of_login(user, self.by_host.as_ref());
        if let Err(advice) = named {
            self.disconnect(Disconnect::IllegalUserName, advice).await;
        }
        named.ok()
    }

    async fn disconnect(&self, reason: Disconnect, advice: &str) {
        if let Some(session) = self.session.get() {
            session.disconnect(reason, advice.into(), "en".into()).await.ok();
        }
    }

    /// The login's target and the job's owner, if the job lists the key.
    async fn opened_by(&self, user: &str, key: &PublicKey) -> Option<(SshTarget, String)> {
        let target = self.named(user).await?;
        let store = &self.manager.node().store;
        // A client puts a host's name in lower case.
        let record = store.job_by_label(&target.job).ok()??;
        let jobs = store.jobs_opened_by(&key.to_bytes().ok()?, now_ms()).ok()?;
        jobs.contains(&record.flow.id)
            .then(|| (SshTarget { job: record.flow.id, ..target }, record.owner.unwrap_or_default()))
    }

    fn asker(&self, owner: Option<String>) -> Asker {
        Asker { address: Some(self.peer), caller: None, signer: owner }
    }

    /// Makes a new channel. Returns `None` if the connection has too many.
    fn open_channel(&self) -> Option<SshChannel> {
        let place = self.places.clone().try_acquire_owned().ok()?;
        Some(SshChannel {
            manager: self.manager.clone(),
            target: self.opened.clone()?,
            backlog: self.backlog.clone(),
            _place: place,
        })
    }
}

fn verdict(is_opened: bool) -> Auth {
    if is_opened { Auth::Accept } else { Auth::reject() }
}

impl Handler for SshSession {
    type Error = Error;

    async fn auth_none(&mut self, user: &str) -> Result<Auth, Error> {
        // Clients try this method first, so it is the earliest moment for the advice.
        self.named(user).await;
        Ok(Auth::reject())
    }

    async fn auth_publickey_offered(&mut self, user: &str, offer: PublicKeyOffer<'_>) -> Result<Auth, Error> {
        let is_opened = self.opened_by(user, offer.public_key).await.is_some();
        if !is_opened {
            self.asker(None).log_opening("ssh", user, Some("the job does not list this key"));
        }
        Ok(verdict(is_opened))
    }

    async fn auth_publickey(&mut self, user: &str, key: VerifiedPublicKey<'_>) -> Result<Auth, Error> {
        // This comes before the key is looked up, so that a change in between is not missed.
        let user_changes = self.manager.user_changes();
        let Some((target, owner)) = self.opened_by(user, key.public_key).await else { return Ok(Auth::reject()) };
        if !self.seat.claim(&owner, None) {
            self.disconnect(Disconnect::TooManyConnections, &format!("berth: {OVER_SHARE}")).await;
            return Ok(Auth::reject());
        }
        self.asker(Some(owner)).log_opening("ssh", &target.job, None);
        let key = key.public_key.to_bytes().unwrap_or_default();
        self.login = Some(Login { job: target.job.clone(), key, time: now_ms(), user_changes });
        self.opened = Some(target);
        Ok(Auth::Accept)
    }

    async fn auth_succeeded(&mut self, _: &mut Session) -> Result<(), Error> {
        if let Some((login, accepted)) = self.login.take().zip(self.accepted.take()) {
            accepted.send(login).ok();
        }
        Ok(())
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.open_channel().map(|open_channel| tokio::spawn(open_channel.run_session(channel, reply)));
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
        self.open_channel()
            .map(|open_channel| tokio::spawn(open_channel.forward(channel, reply, host.to_owned(), port)));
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

    async fn subsystem_request(&mut self, id: ChannelId, name: &str, session: &mut Session) -> Result<(), Error> {
        if name == SFTP { session.channel_success(id) } else { session.channel_failure(id) }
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
