//! The volumes that outlive jobs, and the jobs that have them.
//!
//! Invariants: a volume has its row before it is made, and until it is gone; no job gets one whose removal has begun.

use berth_job::units::now_ms;
use rusqlite::{Row, params};

use crate::database::{from_json, to_json};
use crate::{Result, Store};

/// How many images' warm paths are remembered.
const MAX_WARM_PATHS: u32 = 1000;
const VOLUME: &str = "SELECT volume, engine, coalesce(owner, ''), name, is_cache, bytes, inodes, used_at,
    (SELECT json_group_array(job) FROM (SELECT job FROM volume_users WHERE volume = kept.volume ORDER BY rowid))
    FROM kept_volumes AS kept";

/// A volume with `keep`, or a warm cache.
#[derive(Debug, Clone, Default)]
pub struct KeptVolume {
    /// Its name on the engine.
    pub volume: String,
    pub engine: String,
    pub owner: String,
    /// What its owner calls it.
    pub name: String,
    pub is_cache: bool,
    /// What it took when it was last measured, as does `inodes`.
    pub bytes: u64,
    pub inodes: u64,
    pub used_at: i64,
    /// The jobs that have it, in the order in which they got it.
    pub jobs: Vec<String>,
}

fn volume(row: &Row<'_>) -> rusqlite::Result<KeptVolume> {
    let (volume, engine, owner, name, is_cache, bytes, inodes, used_at) = row.try_into()?;
    Ok(KeptVolume { volume, engine, owner, name, is_cache, bytes, inodes, used_at, jobs: from_json(row, 8)? })
}

impl Store {
    /// Gives a job the volume that has the owner and the name of `new`, which is added if there is none.
    pub fn use_volume(&self, job: &str, new: &KeptVolume) -> Result<KeptVolume> {
        let change = |db: &rusqlite::Connection| {
            let sql =
                "INSERT INTO kept_volumes (volume, engine, owner, name, is_cache, used_at) VALUES (?, ?, ?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET used_at = excluded.used_at RETURNING volume";
            let values = params![new.volume, new.engine, new.owner, new.name, new.is_cache, now_ms()];
            let name: String = db.query_one(sql, values, |row| row.get(0))?;
            db.execute("INSERT OR IGNORE INTO volume_users VALUES (?, ?)", [&name, job])?;
            db.query_one(&format!("{VOLUME} WHERE volume = ?"), [name], volume)
        };
        if new.is_cache { self.write(change) } else { self.write_durably(change) }
    }

    /// The volumes of one owner, or of all.
    pub fn kept_volumes(&self, owner: Option<&str>) -> Result<Vec<KeptVolume>> {
        self.rows(&format!("{VOLUME} WHERE owner = coalesce(?, owner) ORDER BY owner, is_cache, name"), [owner], volume)
    }

    pub fn volumes_of_job(&self, job: &str) -> Result<Vec<KeptVolume>> {
        self.rows(&format!("{VOLUME} WHERE volume IN (SELECT volume FROM volume_users WHERE job = ?)"), [job], volume)
    }

    /// The warm caches that no job has, the least recently used first.
    pub fn idle_caches(&self, engine: &str) -> Result<Vec<KeptVolume>> {
        let sql = format!(
            "{VOLUME} WHERE is_cache AND owner IS NOT NULL AND engine = ?
            AND volume NOT IN (SELECT volume FROM volume_users) ORDER BY used_at"
        );
        self.rows(&sql, [engine], volume)
    }

    /// Stores what has changed of a volume: its engine, its size and its last use.
    pub fn save_volume(&self, kept: &KeptVolume) -> Result<()> {
        let sql = "UPDATE kept_volumes SET engine = ?, bytes = ?, inodes = ?, used_at = ? WHERE volume = ?";
        // A folder that is too deep to measure counts as the largest size there is.
        let bytes = kept.bytes.min(1 << 50);
        self.change(sql, params![kept.engine, bytes, kept.inodes, kept.used_at, kept.volume])
    }

    /// Takes a volume from its owner, so that it can be removed. Gives `false` if a job has it.
    pub fn begin_volume_removal(&self, volume: &str) -> Result<bool> {
        let sql = "UPDATE kept_volumes SET owner = NULL
            WHERE volume = ? AND volume NOT IN (SELECT volume FROM volume_users)";
        Ok(self.change_durably(sql, [volume])? > 0)
    }

    /// The volumes whose removal has begun and not ended.
    pub fn volumes_in_removal(&self, engine: &str) -> Result<Vec<String>> {
        self.rows("SELECT volume FROM kept_volumes WHERE owner IS NULL AND engine = ?", [engine], |row| row.get(0))
    }

    pub fn forget_volume(&self, volume: &str) -> Result<()> {
        self.change("DELETE FROM kept_volumes WHERE volume = ?", [volume])
    }

    /// Each warm cache's folder under the home, with its absolute path.
    pub fn warm_paths(&self, key: &str) -> Result<Option<Vec<(String, String)>>> {
        Ok(self.rows("SELECT paths FROM warm_paths WHERE key = ?", [key], |row| from_json(row, 0))?.pop())
    }

    pub fn save_warm_paths(&self, key: &str, paths: &[(String, String)]) -> Result<()> {
        self.write(|db| {
            db.execute("INSERT OR REPLACE INTO warm_paths VALUES (?, ?)", params![key, to_json(&paths)?])?;
            db.execute("DELETE FROM warm_paths WHERE rowid <= last_insert_rowid() - ?", [MAX_WARM_PATHS]).map(drop)
        })
    }
}
