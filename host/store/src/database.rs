//! Opens the SQLite database: checks that it is ours and sound, then migrates it.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, Row, Transaction, TransactionBehavior};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Home, Result, StoreError, create_private_dir};

/// A released entry never changes. The format version is the number of entries.
const MIGRATIONS: &[&str] = &[
    concat!("PRAGMA application_id = 1112691784;", include_str!("migrations/1.sql")),
    include_str!("migrations/2.sql"),
];
/// "BRTH".
const APPLICATION_ID: i64 = 0x4252_5448;
/// A larger file is not read whole at every start; damage then shows when a query meets it.
const MOST_BYTES_TO_CHECK: u64 = 4 << 20;

pub struct Store {
    connection: Mutex<Connection>,
    pub(crate) home: Home,
    path: PathBuf,
    node_id: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharing {
    Shared,
    /// SQLite then keeps in memory the index that it otherwise shares through a file.
    Exclusive,
}

impl Store {
    pub fn open(home: &Home) -> Result<Self> {
        let store = Self::connect(home, Sharing::Shared).map_err(|error| match error {
            // SQLite reports a plain I/O error when it has no room for its shared index.
            StoreError::Database { path, .. } if home.is_disk_full() => StoreError::Full { path },
            other => other,
        })?;
        home.refill_reserve();
        Ok(store)
    }

    /// For commands that only look: `None` if no job has ever run here. They work on a full disk.
    pub fn open_existing(home: &Home) -> Result<Option<Self>> {
        let path = home.database();
        if !path.try_exists().map_err(StoreError::io(&path))? {
            return Ok(None);
        }
        match Self::open(home) {
            Err(StoreError::Full { .. }) if home.draw_on_reserve() => Self::open(home).map(Some),
            opened => opened.map(Some),
        }
    }

    /// For a short command that frees space. If there is none even for opening, other processes must wait for its end.
    pub fn open_to_free_space(home: &Home) -> Result<Self> {
        home.draw_on_reserve();
        match Self::open(home) {
            Err(StoreError::Full { .. }) => Self::connect(home, Sharing::Exclusive),
            opened => opened,
        }
    }

    fn connect(home: &Home, sharing: Sharing) -> Result<Self> {
        let path = home.database();
        create_private_dir(home.path()).map_err(StoreError::io(home.path()))?;
        // SQLite does not wait its turn to switch a new file to WAL, so openers queue here.
        let _turn =
            File::open(home.path()).and_then(|dir| dir.lock().map(|()| dir)).map_err(StoreError::io(home.path()))?;
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(StoreError::Io { path, cause }),
            _ => {}
        }
        let failed = |cause| classify(&path, &cause);
        let mut connection = Connection::open(&path).map_err(failed)?;
        connection.busy_timeout(Duration::from_secs(30)).map_err(failed)?;
        if sharing == Sharing::Exclusive {
            connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE").map_err(failed)?;
        }
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failed)?;
        verify(&connection, &path)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(failed)?;
        let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON";
        connection.execute_batch(pragmas).map_err(failed)?;
        Migrations::from_iter(MIGRATIONS.iter().copied().map(M::up))
            .to_latest(&mut connection)
            .map_err(|cause| StoreError::Database { path: path.clone(), cause: cause.to_string() })?;
        let node_id = connection.query_one("SELECT id FROM node", [], |row| row.get(0)).map_err(failed)?;
        Ok(Self { connection: Mutex::new(connection), home: home.clone(), path, node_id })
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Labels what this node makes on an engine.
    pub fn node_id(&self) -> &str {
        &self.node_id
    }

    /// Fails unless a change can be stored. With `whole`, reads all of the file for damage too.
    pub fn check(&self, whole: bool) -> Result<()> {
        if whole {
            check_whole(&self.connection.lock().unwrap_or_else(PoisonError::into_inner), &self.path)?;
        }
        // The update below changes no page, so it needs no space.
        if self.home.is_disk_full() {
            return Err(StoreError::Full { path: self.path.clone() });
        }
        self.change("UPDATE node SET id = id", [])
    }

    pub(crate) fn with<T>(&self, query: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        query(&mut connection).map_err(|cause| classify(&self.path, &cause))
    }

    /// Takes the write lock first, so two processes cannot both read and then act on what they read.
    pub(crate) fn write<T>(&self, change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>) -> Result<T> {
        self.with(|connection| transact(connection, change))
    }

    /// Is on the disk when it returns. Other changes outlast this process, but not always a power cut.
    pub(crate) fn write_durably<T>(&self, change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>) -> Result<T> {
        self.with(|connection| {
            connection.pragma_update(None, "synchronous", "FULL")?;
            let outcome = transact(connection, change);
            connection.pragma_update(None, "synchronous", "NORMAL").and(outcome)
        })
    }

    pub(crate) fn change_durably(&self, sql: &str, params: impl rusqlite::Params) -> Result<usize> {
        self.write_durably(|db| db.execute(sql, params))
    }

    pub(crate) fn change(&self, sql: &str, params: impl rusqlite::Params) -> Result<()> {
        self.with(|connection| connection.prepare_cached(sql)?.execute(params).map(drop))
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.with(|connection| connection.prepare_cached(sql)?.query_map(params, read)?.collect())
    }
}

fn transact<T>(
    connection: &mut Connection,
    change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let outcome = change(&transaction)?;
    transaction.commit().map(|()| outcome)
}

fn verify(connection: &Connection, path: &Path) -> Result<()> {
    let failed = |cause| classify(path, &cause);
    let number = |sql| connection.query_one(sql, [], |row| row.get::<_, i64>(0)).map_err(failed);
    let damaged = |cause: &str| Err(StoreError::Damaged { path: path.into(), cause: cause.into() });
    let (found, known) = (number("PRAGMA user_version")?, i64::try_from(MIGRATIONS.len()).unwrap_or(i64::MAX));
    let is_new = found == 0 && number("SELECT count(*) FROM sqlite_schema")? == 0;
    if !is_new && (number("PRAGMA application_id")? != APPLICATION_ID || found < 1) {
        return damaged("it is not a Berth database");
    }
    if found > known {
        return Err(StoreError::Newer { path: path.into(), found, known });
    }
    if path.metadata().is_ok_and(|file| file.len() <= MOST_BYTES_TO_CHECK) {
        check_whole(connection, path)?;
    }
    Ok(())
}

fn check_whole(connection: &Connection, path: &Path) -> Result<()> {
    let verdict = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    match &*verdict.map_err(|cause| classify(path, &cause))? {
        "ok" => Ok(()),
        faults => {
            Err(StoreError::Damaged { path: path.into(), cause: faults.lines().last().unwrap_or_default().into() })
        }
    }
}

fn classify(path: &Path, error: &rusqlite::Error) -> StoreError {
    let (path, cause) = (path.into(), error.to_string());
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => StoreError::Full { path },
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => StoreError::Damaged { path, cause },
        _ if matches!(error, rusqlite::Error::FromSqlConversionFailure(..)) => StoreError::Damaged { path, cause },
        _ => StoreError::Database { path, cause },
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}

pub(crate) fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(&row.get::<_, String>(column)?)
        .map_err(|cause| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_openers_of_a_new_folder_agree_on_the_node() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open(&Home::new(folder.path().join("new"))).unwrap().node_id;
        let ids: Vec<String> =
            std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(open)).map(|it| it.join().unwrap()).into());
        assert_eq!(ids[0].len(), 16);
        assert!(ids.iter().all(|id| *id == ids[0]));
    }
}
