//! What one destination has been sent: the files that are stored, and the uploads that are open, with their receipts.
//!
//! It is a SQLite file, so that it takes no memory however many files there are.
//!
//! Invariant: the journal never claims more than the store has, even after a power cut. So a file is struck off before
//! it is replaced, and that write is synced. A record of progress is not synced, since losing it only repeats work.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use berth_sandbox::publisher::Upload;
use berth_store::{blocking, create_private_dir};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, Row, params};

use crate::LocalFile;
use crate::error::{PublishError, PublishErrorKind, Result};

/// The exclusive lock keeps a second caller out, and spares SQLite its shared-memory file.
const SETUP: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = NORMAL;
    PRAGMA journal_mode = WAL;
    PRAGMA foreign_keys = ON;
    CREATE TABLE IF NOT EXISTS destination (name TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS stored (path TEXT PRIMARY KEY, sha256 TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS uploads (
        path TEXT PRIMARY KEY, size INTEGER NOT NULL, sha256 BLOB NOT NULL, plan TEXT NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS receipts (
        path TEXT NOT NULL REFERENCES uploads ON DELETE CASCADE, number INTEGER NOT NULL, receipt TEXT NOT NULL,
        PRIMARY KEY (path, number)
    ) WITHOUT ROWID;
";

/// Small files are recorded as stored this many at a time, since a write for each would be a large part of their cost.
const BATCH_FILES: usize = 64;
const MAX_BATCHED_FILE_BYTES: u64 = 1 << 20;

pub(crate) struct Journal {
    connection: Mutex<Connection>,
    /// The uploads that are stored, and not yet recorded as that.
    batch: Mutex<Vec<Upload>>,
    path: PathBuf,
}

impl Journal {
    /// Opens the journal of the destination called `name`. The file and its folder are made if they are missing.
    pub fn open(path: &Path, name: &str) -> Result<Self> {
        let connection = blocking(|| {
            create_private_file(path).map_err(|cause| unusable(path, cause))?;
            let connection = Connection::open(path).map_err(|cause| failed(path, &cause))?;
            connection.busy_timeout(std::time::Duration::ZERO).map_err(|cause| failed(path, &cause))?;
            connection.execute_batch(SETUP).map_err(|cause| failed(path, &cause))?;
            Ok::<_, PublishError>(connection)
        })?;
        let journal = Self { connection: Mutex::new(connection), batch: Mutex::default(), path: path.into() };
        let owner: String = journal.transact(|db| {
            db.execute("INSERT INTO destination SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM destination)", [name])?;
            db.query_one("SELECT name FROM destination", [], |row| row.get(0))
        })?;
        if owner != name {
            let message = format!("the journal {} is that of {}", path.display(), owner.escape_debug());
            return Err(PublishError::new(PublishErrorKind::Refused, message, "remove it to send all files anew"));
        }
        Ok(journal)
    }

    fn transact<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        blocking(|| in_transaction(&mut self.connection.lock(), work)).map_err(|cause| failed(&self.path, &cause))
    }

    /// Makes a change that is on the disk when this returns.
    fn transact_durably<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let write = || {
            let mut connection = self.connection.lock();
            connection.pragma_update(None, "synchronous", "FULL")?;
            let outcome = in_transaction(&mut connection, work);
            connection.pragma_update(None, "synchronous", "NORMAL").and(outcome)
        };
        blocking(write).map_err(|cause| failed(&self.path, &cause))
    }

    /// Returns the files that are not stored as they are now, and strikes off their older versions.
    pub fn select_unstored(&self, files: Vec<LocalFile>) -> Result<Vec<LocalFile>> {
        self.transact_durably(|db| {
            let mut find = db.prepare("SELECT 1 FROM stored WHERE path = ?1 AND sha256 = lower(?2)")?;
            let mut strike_off = db.prepare("DELETE FROM stored WHERE path = ?1")?;
            let mut unstored = Vec::new();
            for file in files {
                if !find.exists([&file.path, &file.sha256])? {
                    strike_off.execute([&file.path])?;
                    unstored.push(file);
                }
            }
            Ok(unstored)
        })
    }

    /// The uploads that have been begun, and neither finished nor aborted.
    pub fn open_uploads(&self) -> Result<Vec<Upload>> {
        self.transact(|db| {
            db.prepare("SELECT path, size, sha256, plan FROM uploads")?.query_map([], upload_of)?.collect()
        })
    }

    /// The receipts of an open upload, by the part's number.
    pub fn receipts(&self, path: &str) -> Result<BTreeMap<u32, String>> {
        self.transact(|db| {
            let mut query = db.prepare_cached("SELECT number, receipt FROM receipts WHERE path = ?1")?;
            query.query_map([path], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }

    /// Records an upload in place of any other at its path.
    pub fn record_begun(&self, upload: &Upload) -> Result<()> {
        let plan = serde_json::to_string(&upload.plan).map_err(|cause| unusable(&self.path, cause))?;
        let row = params![upload.path, upload.size, upload.sha256, plan];
        self.transact_durably(|db| {
            forget_upload(db, &upload.path)?;
            db.execute("INSERT INTO uploads VALUES (?1, ?2, ?3, ?4)", row).map(drop)
        })
    }

    pub fn record_receipt(&self, path: &str, number: u32, receipt: &str) -> Result<()> {
        self.transact(|db| {
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO receipts VALUES (?1, ?2, ?3)")?;
            insert.execute(params![path, number, receipt]).map(drop)
        })
    }

    /// The record of a small file with no state may wait for those of others, or until the journal is dropped.
    pub fn record_stored(&self, upload: &Upload) -> Result<()> {
        let mut batch = self.batch.lock();
        batch.push(upload.clone());
        let may_wait = upload.plan.state.is_none() && upload.size <= MAX_BATCHED_FILE_BYTES;
        if may_wait && batch.len() < BATCH_FILES {
            return Ok(());
        }
        self.transact(|db| insert_stored(db, &std::mem::take(&mut *batch)))
    }

    pub fn record_aborted(&self, path: &str) -> Result<()> {
        self.transact(|db| forget_upload(db, path))
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let batch = self.batch.get_mut();
        if let Err(cause) = in_transaction(self.connection.get_mut(), |db| insert_stored(db, batch)) {
            tracing::debug!("{} stored files are not in {}: {cause}", batch.len(), self.path.display());
        }
    }
}

fn insert_stored(db: &Connection, uploads: &[Upload]) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT OR REPLACE INTO stored VALUES (?1, ?2)")?;
    for upload in uploads {
        insert.execute([&upload.path, &hex::encode(upload.sha256)])?;
        forget_upload(db, &upload.path)?;
    }
    Ok(())
}

fn create_private_file(path: &Path) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), create_private_dir)?;
    // An existing file is left unopened, because closing it would release this process's lock on it.
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(cause) if cause.kind() != std::io::ErrorKind::AlreadyExists => Err(cause),
        _ => Ok(()),
    }
}

fn in_transaction<T>(
    connection: &mut Connection,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    let transaction = connection.transaction()?;
    let outcome = work(&transaction)?;
    transaction.commit().map(|()| outcome)
}

fn forget_upload(db: &Connection, path: &str) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM uploads WHERE path = ?1")?.execute([path]).map(drop)
}

fn upload_of(row: &Row<'_>) -> rusqlite::Result<Upload> {
    let plan = serde_json::from_str(&row.get::<_, String>(3)?)
        .map_err(|cause| rusqlite::Error::FromSqlConversionFailure(3, rusqlite::types::Type::Text, cause.into()))?;
    Ok(Upload { path: row.get(0)?, size: row.get(1)?, sha256: row.get(2)?, plan })
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> PublishError {
    let message = format!("cannot use the journal {}: {cause}", path.display());
    PublishError::new(PublishErrorKind::Disk, message, "check that its disk has room, and can be written to")
}

fn failed(path: &Path, cause: &rusqlite::Error) -> PublishError {
    let error = unusable(path, cause);
    match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => {
            PublishError::new(PublishErrorKind::Disk, error.message, "wait for the delivery that is using it")
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            PublishError::new(PublishErrorKind::Refused, error.message, "remove it to send all files anew")
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(digit: &str) -> LocalFile {
        LocalFile {
            source: crate::FileSource::Path(PathBuf::new()),
            path: "a".into(),
            size: 1,
            sha256: digit.repeat(64),
        }
    }

    #[test]
    fn a_version_is_sent_again_once_another_may_have_replaced_it() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Journal::open(&folder.path().join("new/journal"), "there").unwrap();
        open().record_stored(&version("a").upload().unwrap()).unwrap();
        let journal = open();
        let is_sent = |digit| journal.select_unstored(vec![version(digit)]).unwrap().len() == 1;
        assert_eq!(["A", "b", "a"].map(is_sent), [false, true, true]);
    }

    #[test]
    fn a_journal_has_one_user_at_a_time_and_one_destination() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let error = |name| Journal::open(&path, name).err().unwrap();
        let first = Journal::open(&path, "there").unwrap();
        assert!(error("there").is_transient());
        drop(first);
        assert!(error("elsewhere").message.contains("is that of there"));
        std::fs::write(&path, "not a database, but long enough to be read as one").unwrap();
        assert!(!error("there").is_transient());
    }
}
