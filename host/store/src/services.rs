//! Services, their revisions and their replicas.

use std::collections::BTreeMap;

use rusqlite::{Connection, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{from_json, to_json};
use crate::seal::Seal;
use crate::{Result, Store};

/// A service's row. `W` is what its owner wants of it, which the store does not read.
#[derive(Debug, Clone)]
pub struct ServiceRecord<W> {
    pub name: String,
    /// A user's name. `None` is the operator.
    pub owner: Option<String>,
    pub wish: W,
    /// Whether its removal has begun.
    pub is_removed: bool,
}

/// A revision that is stored together with its service's row.
pub struct NewRevision {
    pub number: u32,
    /// What its replicas are made from. It may hold passwords, so it is stored encrypted.
    pub template: String,
}

/// What the store must know of a wish.
pub struct WishSummary<'a> {
    pub may_sleep: bool,
    /// The revisions that stay.
    pub revisions: Vec<u32>,
    /// The ids of the trees and images that eviction must spare.
    pub pins: Vec<&'a str>,
}

/// A replica as the scheduler sees it.
#[derive(Debug, Clone)]
pub struct ScheduledReplica {
    pub service: String,
    /// Whether it makes way for jobs that wait. One that does not may hold its GPUs for ever.
    pub may_sleep: bool,
    /// Whether a long request keeps it from making way for now.
    pub has_stragglers: bool,
}

/// Says whose replica a job is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReplicaOf {
    pub service: String,
    pub revision: u32,
}

fn label(service: &str, revision: u32) -> String {
    format!("revision {revision} of service {service}")
}

pub(crate) fn insert_replica(db: &Connection, job: &str, replica: &ReplicaOf) -> rusqlite::Result<()> {
    db.execute("INSERT INTO replicas VALUES (?, ?, ?, 0)", params![job, replica.service, replica.revision]).map(drop)
}

impl Store {
    pub fn services<W: DeserializeOwned>(&self) -> Result<Vec<ServiceRecord<W>>> {
        self.rows("SELECT name, owner, wish, is_removed FROM services", [], |row| {
            Ok(ServiceRecord {
                name: row.get(0)?,
                owner: row.get(1)?,
                wish: from_json(row, 2)?,
                is_removed: row.get(3)?,
            })
        })
    }

    pub fn has_services(&self) -> Result<bool> {
        self.read(|db| db.prepare_cached("SELECT 1 FROM services")?.exists([]))
    }

    /// The names of a user's services.
    pub fn services_of(&self, user: &str) -> Result<Vec<String>> {
        self.rows("SELECT name FROM services WHERE owner = ? ORDER BY name", [user], |row| row.get(0))
    }

    /// The names of the services whose removal has begun.
    pub fn removed_services(&self) -> Result<Vec<String>> {
        self.rows("SELECT name FROM services WHERE is_removed", [], |row| row.get(0))
    }

    /// Stores a service, which is on the disk when this returns. A removal is never taken back.
    pub fn save_service<W: Serialize>(
        &self,
        service: &ServiceRecord<W>,
        summary: &WishSummary<'_>,
        new: Option<&NewRevision>,
    ) -> Result<()> {
        let name = &service.name;
        let seal = |new: &NewRevision| self.seal("")?.close(&label(name, new.number), new.template.as_bytes());
        let sealed = new.map(seal).transpose()?;
        self.write_durably(|db| {
            let sql = "INSERT INTO services VALUES (?1, ?2, ?3, ?4, ?5)
                       ON CONFLICT DO UPDATE SET wish = ?3, may_sleep = ?4, is_removed = is_removed OR ?5";
            db.execute(
                sql,
                params![name, service.owner, to_json(&service.wish)?, summary.may_sleep, service.is_removed],
            )?;
            if let Some((new, sealed)) = new.zip(sealed.as_ref()) {
                db.execute("INSERT INTO revisions VALUES (?, ?, ?)", params![name, new.number, sealed])?;
            }
            let sql = "DELETE FROM revisions WHERE service = ? AND number NOT IN (SELECT value FROM json_each(?))";
            db.execute(sql, params![name, to_json(&summary.revisions)?])?;
            db.execute("DELETE FROM service_pins WHERE service = ?", [name])?;
            let sql = "INSERT OR IGNORE INTO service_pins SELECT ?, value FROM json_each(?)";
            db.execute(sql, params![name, to_json(&summary.pins)?]).map(drop)
        })
    }

    /// What a revision's replicas are made from.
    pub fn template_of(&self, service: &str, revision: u32) -> Result<Option<String>> {
        let sql = "SELECT sealed FROM revisions WHERE service = ? AND number = ?";
        let sealed: Option<Vec<u8>> = self.rows(sql, params![service, revision], |row| row.get(0))?.pop();
        sealed.map(|sealed| Seal::for_reading(&self.home)?.open(&label(service, revision), &sealed)).transpose()
    }

    /// Removes all that is stored of a service. Its jobs stay until their time is up.
    pub fn forget_service(&self, name: &str) -> Result<()> {
        self.change_durably("DELETE FROM services WHERE name = ?", [name]).map(drop)
    }

    pub fn replica_of(&self, job: &str) -> Result<Option<ReplicaOf>> {
        let read = |row: &Row<'_>| Ok(ReplicaOf { service: row.get(0)?, revision: row.get(1)? });
        Ok(self.rows("SELECT service, revision FROM replicas WHERE job = ?", [job], read)?.pop())
    }

    /// The replicas that are in line or hold something, by job.
    pub fn open_replicas(&self) -> Result<BTreeMap<String, ScheduledReplica>> {
        let sql = "SELECT job, service, may_sleep, has_stragglers FROM replicas JOIN services ON name = service
                   WHERE EXISTS (SELECT 1 FROM jobs WHERE id = job AND NOT cleaned)";
        let read = |row: &Row<'_>| {
            Ok((
                row.get(0)?,
                ScheduledReplica { service: row.get(1)?, may_sleep: row.get(2)?, has_stragglers: row.get(3)? },
            ))
        };
        Ok(self.rows(sql, [], read)?.into_iter().collect())
    }

    pub fn set_has_stragglers(&self, job: &str, has_stragglers: bool) -> Result<()> {
        self.change("UPDATE replicas SET has_stragglers = ? WHERE job = ?", params![has_stragglers, job])
    }

    /// The newest of a service's jobs that has started.
    pub fn last_replica(&self, service: &str) -> Result<Option<String>> {
        let sql = "SELECT job FROM replicas JOIN jobs ON id = job WHERE service = ? AND engine != ''
                   ORDER BY replicas.rowid DESC LIMIT 1";
        Ok(self.rows(sql, [service], |row| row.get(0))?.pop())
    }
}
