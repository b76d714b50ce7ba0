//! Which job holds which GPU. [`Store::mark_cleaned`] ends a lease, so it outlasts the job's containers.

use rusqlite::{Connection, Row, params};

use crate::{Result, Store};

const ALL_LEASES: &str =
    "SELECT uuid, gpu_leases.job, is_shared, mebibytes, engine FROM gpu_leases JOIN jobs ON jobs.id = gpu_leases.job";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuLease {
    pub uuid: String,
    pub job: String,
    /// Whether other jobs that share may have the GPU too.
    pub is_shared: bool,
    /// The part of the GPU's memory that the job has stated.
    pub mebibytes: u64,
    pub engine: String,
}

/// The GPUs that a job is to lease.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GpuGrant {
    /// Each GPU's UUID, with the MiB of it that the job has stated.
    pub gpus: Vec<(String, u64)>,
    pub is_shared: bool,
}

fn lease(row: &Row<'_>) -> rusqlite::Result<GpuLease> {
    let (uuid, job, is_shared, mebibytes, engine) = row.try_into()?;
    Ok(GpuLease { uuid, job, is_shared, mebibytes, engine })
}

pub(crate) fn insert_leases(db: &Connection, job: &str, grant: &GpuGrant) -> rusqlite::Result<()> {
    for (uuid, mebibytes) in &grant.gpus {
        db.execute(
            "INSERT OR IGNORE INTO gpu_leases VALUES (?, ?, ?, ?)",
            params![uuid, job, grant.is_shared, mebibytes],
        )?;
    }
    Ok(())
}

impl Store {
    pub fn gpu_leases(&self) -> Result<Vec<GpuLease>> {
        self.rows(ALL_LEASES, [], lease)
    }

    /// Leases what `choose` picks in view of the present leases, with no other process in between. Gives whether it
    /// picked any.
    pub fn lease_gpus(&self, job: &str, choose: impl FnOnce(&[GpuLease]) -> Option<GpuGrant>) -> Result<bool> {
        self.write(|db| {
            let held: Vec<GpuLease> = db.prepare_cached(ALL_LEASES)?.query_map([], lease)?.collect::<Result<_, _>>()?;
            choose(&held).map_or(Ok(false), |grant| insert_leases(db, job, &grant).map(|()| true))
        })
    }
}
