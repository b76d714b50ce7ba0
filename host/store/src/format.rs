//! The database's format: checks that a file is Berth's and sound, and migrates it.

use std::path::Path;

use rusqlite::Connection;
use rusqlite_migration::{M, Migrations};

use crate::error::classify;
use crate::{Home, Result, StoreError, results, search};

/// The number of migrations. A released one never changes.
const FORMAT: i64 = 2;
/// The SQLite application id that marks a file as Berth's: "BRTH".
const APPLICATION_ID: i64 = 0x4252_5448;
/// The largest file that is checked whole at every start. In a larger one, damage shows when a query meets it.
const MAX_BYTES_TO_CHECK: u64 = 4 << 20;

pub(crate) fn migrate(connection: &mut Connection, home: &Home) -> Result<()> {
    let folder = home.clone();
    let migrations = Migrations::new(vec![
        M::up(concat!("PRAGMA application_id = 1112691784;", include_str!("migrations/1.sql"))),
        M::up_with_hook(include_str!("migrations/2.sql"), move |db| {
            results::move_out_of_rows(db, &folder)?;
            search::name_jobs(db)
        }),
    ]);
    migrations
        .to_latest(connection)
        .map_err(|cause| StoreError::Database { path: home.database(), cause: cause.to_string() })
}

pub(crate) fn verify(connection: &Connection, path: &Path) -> Result<()> {
    let failed = |cause| classify(path, &cause);
    let number = |sql| connection.query_one(sql, [], |row| row.get::<_, i64>(0)).map_err(failed);
    let damaged = |cause: &str| Err(StoreError::Damaged { path: path.into(), cause: cause.into() });
    let found = number("PRAGMA user_version")?;
    let is_new = found == 0 && number("SELECT count(*) FROM sqlite_schema")? == 0;
    if !is_new && (number("PRAGMA application_id")? != APPLICATION_ID || found < 1) {
        return damaged("it is not a Berth database");
    }
    if found > FORMAT {
        return Err(StoreError::Newer { path: path.into(), found, known: FORMAT });
    }
    if path.metadata().is_ok_and(|file| file.len() <= MAX_BYTES_TO_CHECK) {
        check_whole(connection, path)?;
    }
    Ok(())
}

pub(crate) fn check_whole(connection: &Connection, path: &Path) -> Result<()> {
    let verdict = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    match &*verdict.map_err(|cause| classify(path, &cause))? {
        "ok" => Ok(()),
        faults => {
            Err(StoreError::Damaged { path: path.into(), cause: faults.lines().last().unwrap_or_default().into() })
        }
    }
}
