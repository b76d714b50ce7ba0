//! The layout of a node's folder, and the locks that say which jobs are alive.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use secrecy::SecretString;

use crate::{Result, StoreError, random_bytes};

#[derive(Debug, Clone)]
pub struct Home(PathBuf);

/// A file lock, held for as long as a process owns a job or a worker, or is the folder's daemon.
/// The kernel lets go of it when the process dies, however it dies.
#[derive(Debug)]
pub struct Lock(#[expect(dead_code, reason = "held for its lock")] File);

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn open_lock(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

fn try_lock(file: File, path: PathBuf) -> Result<Option<Lock>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock(file))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(StoreError::Io { path, cause }),
    }
}

impl Home {
    pub const API_CERTIFICATE: &str = "api-tls.pem";

    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("berth.toml")
    }

    pub fn compiled_plugins(&self) -> PathBuf {
        self.0.join("compiled")
    }

    /// The file through which the node's processes share `cache.max-rate`.
    pub fn rate_clocks(&self) -> PathBuf {
        self.0.join("rate")
    }

    pub fn log(&self, job: &str, op: usize) -> PathBuf {
        self.job(job).join(format!("{op}.log"))
    }

    pub fn results(&self, job: &str, op: usize) -> PathBuf {
        self.job(job).join(format!("{op}.results.json"))
    }

    /// The folder of a job's outputs.
    pub fn outputs(&self, job: &str) -> PathBuf {
        self.0.join("outputs").join(job)
    }

    pub fn history(&self, job: &str) -> PathBuf {
        self.job(job).join("history.jsonl")
    }

    pub fn samples(&self, job: &str) -> PathBuf {
        self.job(job).join("samples.jsonl")
    }

    /// A pipe on which a foreground job hears that it is to stop.
    pub fn stop_pipe(&self, job: &str) -> PathBuf {
        self.job(job).join("stop")
    }

    /// The components that the daemon's jobs began with, by digest.
    pub fn kept_plugins(&self) -> PathBuf {
        self.0.join("plugins/kept")
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.0.join("berth.db")
    }

    /// Whether the database may exist. It is `false` only if the file is known to be absent.
    pub fn has_database(&self) -> bool {
        self.database().try_exists().unwrap_or(true)
    }

    pub fn key(&self) -> PathBuf {
        self.0.join("node-key.json")
    }

    pub(crate) fn sealing_key(&self) -> PathBuf {
        self.0.join("secrets.key")
    }

    /// Writes a private file whole. If another process was first, its file stands.
    pub fn create_once(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        create_private_dir(self.path())?;
        let mut file = tempfile::NamedTempFile::new_in(self.path())?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
            _ => File::open(self.path())?.sync_all(),
        }
    }

    /// Writes a private file whole, in place of any that is there, and gives its path.
    pub fn replace(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.0.join(name);
        let write = || {
            let mut file = create_private_dir(&self.0).and_then(|()| tempfile::NamedTempFile::new_in(&self.0))?;
            file.write_all(content).and_then(|()| file.as_file().sync_all())?;
            file.persist(&path).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(StoreError::io(&path)).map(|()| path)
    }

    pub fn job(&self, job: &str) -> PathBuf {
        self.0.join("jobs").join(job)
    }

    /// Takes the job, unless a live process has it.
    pub fn lock_job(&self, job: &str) -> Result<Option<Lock>> {
        let folder = self.job(job);
        let open = |()| open_lock(&folder.join("lock"));
        let file = create_private_dir(&folder).and_then(open).map_err(StoreError::io(&folder))?;
        try_lock(file, folder)
    }

    /// Takes a worker's lock. `None` if it is held, even by this process. The id is part of a file's name.
    pub fn lock_worker(&self, id: &str) -> Result<Option<Lock>> {
        let folder = self.0.join("workers");
        let path = self.0.join(format!("workers/{id}.lock"));
        let file = create_private_dir(&folder).and_then(|()| open_lock(&path)).map_err(StoreError::io(&path))?;
        try_lock(file, path)
    }

    /// Takes the daemon's lock. `None` if a daemon runs on this folder.
    pub fn lock_for_daemon(&self) -> Result<Option<Lock>> {
        self.lock_role("daemon")
    }

    /// Takes a role's lock. `None` if another process has this role on the folder. The role is part of a file's name.
    pub fn lock_role(&self, role: &str) -> Result<Option<Lock>> {
        let path = self.0.join(format!("{role}.lock"));
        let file = create_private_dir(&self.0).and_then(|()| open_lock(&path)).map_err(StoreError::io(&path))?;
        try_lock(file, path)
    }

    /// The path of the daemon's socket, which stays short whatever the folder is called, for as long as the file is open.
    pub fn daemon_socket(&self) -> io::Result<(File, PathBuf)> {
        let folder = File::open(&self.0)?;
        let path = format!("/proc/self/fd/{}/daemon.sock", folder.as_raw_fd());
        Ok((folder, path.into()))
    }

    /// 32 random bytes in a private file, as hex, made on first use.
    fn lasting_secret(&self, name: &str) -> Result<(PathBuf, String)> {
        let path = self.0.join(name);
        if !path.exists() {
            let line = random_bytes::<32>().map(|bytes| hex::encode(bytes) + "\n");
            line.and_then(|line| self.create_once(&path, line.as_bytes())).map_err(StoreError::io(&path))?;
        }
        if path.metadata().is_ok_and(|file| file.mode() & 0o077 != 0) {
            return Err(StoreError::Exposed { path });
        }
        let bytes = std::fs::read(&path).map_err(StoreError::io(&path))?;
        Ok((path, berth_job::text::decode(&bytes).unwrap_or_default().trim().into()))
    }

    /// The token that the API takes as the operator's. The operator may write another in its file.
    pub fn api_token(&self) -> Result<SecretString> {
        match self.lasting_secret("api-token")? {
            (_, token) if token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.into()),
            (path, _) => Err(StoreError::Malformed { path, wanted: "16 or more letters, digits and signs" }),
        }
    }

    fn lasting_key(&self, name: &str) -> Result<[u8; 32]> {
        let (path, text) = self.lasting_secret(name)?;
        hex::FromHex::from_hex(text).map_err(|_| StoreError::Malformed { path, wanted: "64 hex digits" })
    }

    /// The seed of the SSH gateway's Ed25519 key.
    pub fn ssh_host_key(&self) -> Result<[u8; 32]> {
        self.lasting_key("ssh-host-key")
    }

    /// The X25519 key that opens the secrets of a fleet's jobs.
    pub fn fleet_key(&self) -> Result<[u8; 32]> {
        self.lasting_key("fleet-key")
    }

    /// The API's certificate with its key, where the operator has named none.
    pub fn api_certificate(&self) -> PathBuf {
        self.0.join(Self::API_CERTIFICATE)
    }

    /// The file whose lock says which of this node's processes has the port of an ingress.
    pub fn open_ingress_lock(&self, ingress: &str) -> Result<File> {
        let path = self.0.join(format!("ingress-{ingress}.lock"));
        open_lock(&path).map_err(StoreError::io(&path))
    }

    pub fn is_job_alive(&self, job: &str) -> bool {
        File::open(self.job(job).join("lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
