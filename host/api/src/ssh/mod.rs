//! The SSH gateway: one port for all jobs, reached directly or by HTTP CONNECT. No job's image needs a server.

mod backlog;
mod channels;
mod login;
mod target;

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use berth_config::ServeSettings;
use berth_job::Diagnostic;
use berth_manager::JobManager;
use berth_runner::Node;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{HashAlg, PrivateKey};
use russh::server::Config;
use russh::{MethodKind, MethodSet};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use self::login::SshSession;
use self::target::SshTarget;
pub(crate) use self::target::USER;
use berth_ingress::Listeners;
use berth_ingress::{Connection, bind};

const MAX_CONNECTIONS: usize = 512;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for a client's first bytes. A proxy's client speaks at once, so a silent one is an SSH client.
const SILENCE_TIMEOUT: Duration = Duration::from_millis(500);
/// How long connections stay open after their job ends, so that output and exit codes on their way can arrive.
const LAST_WORDS: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: u64 = 8192;
/// The reply to a CONNECT request that names no job. The advice is in the status line, since `nc` and `socat` show
/// nothing else of a reply.
const NO_JOB_NAMED: &str = "404 Name your job in the host, as in JOB-OP-ssh.DOMAIN\r\nContent-Length: 0";

pub struct Gateway {
    listener: TcpListener,
    config: Arc<Config>,
    pub address: SocketAddr,
    pub fingerprint: String,
}

impl Gateway {
    /// Binds the gateway's port. Returns `None` if it is turned off, or its usual port is taken and no other is named.
    pub fn open(node: &Node) -> Result<Option<Self>, Diagnostic> {
        let named = node.config.serve.ssh;
        let Some(address) = named.unwrap_or(Some(ServeSettings::USUAL_SSH)) else { return Ok(None) };
        let help = "set `serve.ssh` in berth.toml to a free address, or to false";
        let (address, listener) = match bind(address).and_then(|listener| Ok((listener.local_addr()?, listener))) {
            Ok(bound) => bound,
            Err(cause) if named.is_none() => {
                tracing::warn!("there is no SSH gateway, since {address} cannot be had: {cause}; {help}");
                return Ok(None);
            }
            Err(cause) => {
                return Err(Diagnostic::invalid(format!("the SSH gateway cannot listen on {address}: {cause}"), help));
            }
        };
        let seed = node.home.ssh_host_key()?;
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        let fingerprint = key.fingerprint(HashAlg::Sha256).to_string();
        let config = Config {
            keys: vec![key],
            methods: MethodSet::from(&[MethodKind::PublicKey][..]),
            // An agent offers its keys one by one, and no key can be guessed.
            auth_rejection_time: Duration::from_millis(20),
            max_auth_attempts: 30,
            inactivity_timeout: None,
            keepalive_interval: Some(Duration::from_secs(60)),
            ..Config::default()
        };
        Ok(Some(Self { listener, config: Arc::new(config), address, fingerprint }))
    }

    /// Serves SSH in the background for as long as the process lives.
    pub fn serve(self, manager: &Arc<JobManager>) {
        let Self { listener, config, .. } = self;
        let manager = manager.clone();
        let greet = move |connection| {
            let attending = attend(connection, config.clone(), manager.clone());
            async { attending.await.unwrap_or_else(|cause| tracing::debug!("an SSH connection broke: {cause}")) }
        };
        tokio::spawn(async move { Listeners::on_this_runtime(MAX_CONNECTIONS).accept(listener, greet).await });
    }
}

/// Shuts a connection when it is dropped. A session has a task of its own, which nothing else stops.
struct HangUp(std::net::TcpStream);

impl Drop for HangUp {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

async fn attend(
    Connection { stream, seat, peer }: Connection,
    config: Arc<Config>,
    manager: Arc<JobManager>,
) -> io::Result<()> {
    let line = stream.into_std()?;
    let (accepted, opened) = oneshot::channel();
    let _hang_up = HangUp(line.try_clone()?);
    let mut stream = BufReader::new(TcpStream::from_std(line)?);
    let conversing = async {
        let first = tokio::time::timeout(SILENCE_TIMEOUT, stream.fill_buf()).await;
        let is_proxied =
            first.is_ok_and(|bytes| bytes.is_ok_and(|bytes| bytes.first().is_some_and(|first| *first != b'S')));
        let target = if is_proxied { Some(connect(&mut stream).await?) } else { None };
        let login = SshSession::new(manager.clone(), seat.clone(), peer.ip(), target, accepted);
        let handle = login.session.clone();
        let session = russh::server::run_stream(config, stream, login).await.map_err(io::Error::other)?;
        handle.set(session.handle()).ok();
        session.await.map_err(io::Error::other)
    };
    let late = async {
        let Ok(Ok(mut login)) = tokio::time::timeout(LOGIN_TIMEOUT, opened).await else { return };
        let job = login.job.clone();
        let over = async {
            manager.until_over(&job).await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! { () = over => {}, () = login.until_locked_out(&manager) => {} }
    };
    tokio::select! { outcome = conversing => outcome, () = late => Ok(()) }
}

/// Answers `CONNECT <job>-<op>-ssh.<domain>`, which leads to this gateway and nowhere else.
async fn connect(stream: &mut BufReader<TcpStream>) -> io::Result<SshTarget> {
    let mut head = Vec::new();
    let mut limited = (&mut *stream).take(MAX_HEAD_BYTES);
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && limited.read_until(b'\n', &mut head).await? > 0 {}
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    let is_connect = request.parse(&head).is_ok_and(|it| it.is_complete()) && request.method == Some("CONNECT");
    let label = request.path.filter(|_| is_connect).and_then(|host| host.split(['.', ':']).next());
    let target = label.and_then(|label| SshTarget::parse(label.strip_suffix("-ssh")?));
    let status = if target.is_some() { "200 OK" } else { NO_JOB_NAMED };
    stream.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
    target.ok_or_else(|| io::Error::other("it asked for no job"))
}
