//! One SSH connection: which job it is for, whether its key opens that, and what it may ask for.
//!
//! Invariant: the client names the job. Any owner can list anyone's public key, so a key must never choose one.

use std::sync::{Arc, OnceLock};

use berth_ingress::Seat;
use berth_job::JobId;
use berth_job::units::now_ms;
use berth_manager::JobManager;
use russh::keys::PublicKey;
use russh::server::{Auth, ChannelOpenHandle, Handle, Handler, Msg, PublicKeyOffer, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, Disconnect, Error, Pty};
use tokio::sync::{Semaphore, oneshot};

use super::USER;
use super::backlog::Backlog;
use super::channels::Way;
use crate::auth::OVER_SHARE;

const MOST_CHANNELS: usize = 64;
const NAME_THE_JOB: &str = "berth: name your job in the user, as in `ssh nosana-JOB@NODE` or `ssh nosana-JOB-OP@NODE`";
const TWO_JOBS: &str = "berth: the user and the host name different jobs; log in as `nosana`";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Target {
    pub job: String,
    pub op: Option<String>,
}

impl Target {
    /// `<job>` or `<job>-<op>`.
    pub fn parse(text: &str) -> Option<Self> {
        let (job, op) = text.split_once('-').map_or((text, None), |(job, op)| (job, Some(op.into())));
        JobId::is_valid(job).then(|| Self { job: job.into(), op })
    }

    /// What a login names by its user and by the host of its CONNECT request. The error tells the client how to.
    fn of_login(user: &str, by_host: Option<&Self>) -> Result<Self, &'static str> {
        let by_user = user.strip_prefix(USER).and_then(|rest| Self::parse(rest.strip_prefix('-')?));
        match (by_user, by_host) {
            (Some(by_user), None) => Ok(by_user),
            (Some(by_user), Some(by_host)) if by_user.job.eq_ignore_ascii_case(&by_host.job) => {
                Ok(Self { job: by_user.job, op: by_host.op.clone().or(by_user.op) })
            }
            (Some(_), Some(_)) => Err(TWO_JOBS),
            (None, Some(by_host)) if user == USER => Ok(by_host.clone()),
            (None, _) => Err(NAME_THE_JOB),
        }
    }
}

pub(super) struct Login {
    manager: Arc<JobManager>,
    seat: Arc<Seat>,
    /// What the CONNECT request named.
    by_host: Option<Target>,
    /// What the key opens, once it has been proved.
    opened: Option<Target>,
    /// Hears of the job that was opened.
    accepted: Option<oneshot::Sender<String>>,
    /// The connection's own session, set once that runs. It is the only way to tell a client why it is refused.
    pub session: Arc<OnceLock<Handle>>,
    places: Arc<Semaphore>,
    backlog: Backlog,
}

impl Login {
    pub fn new(
        manager: Arc<JobManager>,
        seat: Arc<Seat>,
        by_host: Option<Target>,
        accepted: oneshot::Sender<String>,
    ) -> Self {
        Self {
            manager,
            seat,
            by_host,
            opened: None,
            accepted: Some(accepted),
            session: Arc::default(),
            backlog: Backlog::new(),
            places: Arc::new(Semaphore::new(MOST_CHANNELS)),
        }
    }

    /// What the login names. One that names nothing is disconnected, with advice that `ssh` prints.
    async fn named(&self, user: &str) -> Option<Target> {
        let named = Target::of_login(user, self.by_host.as_ref());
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

    /// What the login names and whose that is, if the job lists the key.
    async fn opened_by(&self, user: &str, key: &PublicKey) -> Option<(Target, String)> {
        let target = self.named(user).await?;
        let store = &self.manager.node().store;
        // A client puts a host's name in lower case.
        let record = store.job_by_label(&target.job).ok()??;
        let jobs = store.jobs_opened_by(&key.to_bytes().ok()?, now_ms()).ok()?;
        jobs.contains(&record.flow.id)
            .then(|| (Target { job: record.flow.id, ..target }, record.owner.unwrap_or_default()))
    }

    /// `None` if the connection has too many channels.
    fn way(&self) -> Option<Way> {
        let place = self.places.clone().try_acquire_owned().ok()?;
        Some(Way {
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

impl Handler for Login {
    type Error = Error;

    async fn auth_none(&mut self, user: &str) -> Result<Auth, Error> {
        // Clients try this method first, so it is the earliest moment for the advice.
        self.named(user).await;
        Ok(Auth::reject())
    }

    async fn auth_publickey_offered(&mut self, user: &str, offer: PublicKeyOffer<'_>) -> Result<Auth, Error> {
        Ok(verdict(self.opened_by(user, offer.public_key).await.is_some()))
    }

    async fn auth_publickey(&mut self, user: &str, key: VerifiedPublicKey<'_>) -> Result<Auth, Error> {
        let Some((target, owner)) = self.opened_by(user, key.public_key).await else { return Ok(Auth::reject()) };
        if !self.seat.claim(&owner, None) {
            self.disconnect(Disconnect::TooManyConnections, &format!("berth: {OVER_SHARE}")).await;
            return Ok(Auth::reject());
        }
        self.opened = Some(target);
        Ok(Auth::Accept)
    }

    async fn auth_succeeded(&mut self, _: &mut Session) -> Result<(), Error> {
        if let Some((Target { job, .. }, accepted)) = self.opened.clone().zip(self.accepted.take()) {
            tracing::info!(job, "an SSH key was accepted");
            accepted.send(job).ok();
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_names_one_job_by_its_user_or_its_host() {
        let [job, other] = ["a", "b"].map(|letter| letter.repeat(32));
        let target = |op: Option<&str>| Target { job: job.clone(), op: op.map(Into::into) };
        let by_host = target(Some("0"));
        assert_eq!(Target::of_login(&format!("nosana-{job}"), None), Ok(target(None)));
        assert_eq!(Target::of_login(&format!("nosana-{job}-my-op"), None), Ok(target(Some("my-op"))));
        assert_eq!(Target::of_login("nosana", Some(&by_host)), Ok(by_host.clone()));
        assert_eq!(Target::of_login(&format!("nosana-{job}"), Some(&by_host)), Ok(by_host.clone()));
        assert_eq!(Target::of_login(&format!("nosana-{other}"), Some(&by_host)), Err(TWO_JOBS));
        for user in ["nosana", "root", "nosana-", "nosana-abc", &job] {
            assert_eq!(Target::of_login(user, None), Err(NAME_THE_JOB), "{user}");
        }
    }
}
