//! Which job holds which GPU. [`Store::mark_cleaned`] ends a lease, so it outlasts the job's containers.

use rusqlite::{Row, params};

use crate::{Result, Store};

const ALL_LEASES: &str =
    "SELECT uuid, gpu_leases.job, is_shared, engine FROM gpu_leases JOIN jobs ON jobs.id = gpu_leases.job";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuLease {
    pub uuid: String,
    pub job: String,
    /// Other jobs that share may have it too.
    pub is_shared: bool,
    pub engine: String,
}

fn lease(row: &Row<'_>) -> rusqlite::Result<GpuLease> {
    Ok(GpuLease { uuid: row.get(0)?, job: row.get(1)?, is_shared: row.get(2)?, engine: row.get(3)? })
}

impl Store {
    pub fn gpu_leases(&self) -> Result<Vec<GpuLease>> {
        self.rows(ALL_LEASES, [], lease)
    }

    /// Leases the UUIDs that `choose` picks in view of the present leases, unless the job has its own already. No other process comes between the two.
    pub fn lease_gpus(
        &self,
        job: &str,
        is_shared: bool,
        choose: impl FnOnce(&[GpuLease]) -> Option<Vec<String>>,
    ) -> Result<Option<Vec<String>>> {
        self.write(|db| {
            let held: Vec<GpuLease> = db.prepare_cached(ALL_LEASES)?.query_map([], lease)?.collect::<Result<_, _>>()?;
            let own: Vec<String> =
                held.iter().filter(|lease| lease.job == job).map(|lease| lease.uuid.clone()).collect();
            let chosen = if own.is_empty() { choose(&held) } else { Some(own) };
            for uuid in chosen.iter().flatten() {
                db.execute("INSERT OR IGNORE INTO gpu_leases VALUES (?, ?, ?)", params![uuid, job, is_shared])?;
            }
            Ok(chosen)
        })
    }
}
