//! What the resource cache knows, and what jobs have pinned.

use rusqlite::{Connection, Row, params};

use crate::{Result, Store};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blob {
    pub sha256: String,
    pub size: u64,
}

/// A record that a source's digest or ETag was found to be this blob.
#[derive(Debug, Clone)]
pub struct BlobClaim {
    pub key: String,
    /// Who has shown that they may read it there.
    pub scope: String,
    pub blob: Blob,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tree {
    /// A hash of its content; empty for a tree that was found damaged.
    pub id: String,
    pub folder: String,
    pub files: u64,
    pub bytes: u64,
    pub used_at: i64,
}

/// The last good copy of a spec.
#[derive(Debug, Clone)]
pub struct CachedResource {
    pub key: String,
    pub type_name: String,
    pub name: String,
    pub is_public: bool,
    /// A tree's id.
    pub tree: String,
}

const TREE: &str = "coalesce(id, ''), folder, files, bytes, used_at";

fn tree(row: &Row<'_>) -> rusqlite::Result<Tree> {
    Ok(Tree { id: row.get(0)?, folder: row.get(1)?, files: row.get(2)?, bytes: row.get(3)?, used_at: row.get(4)? })
}

fn resource(row: &Row<'_>) -> rusqlite::Result<CachedResource> {
    Ok(CachedResource {
        key: row.get(0)?,
        type_name: row.get(1)?,
        name: row.get(2)?,
        is_public: row.get(3)?,
        tree: row.get(4)?,
    })
}

fn use_tree(db: &Connection, id: &str, job: Option<&str>, now: i64) -> rusqlite::Result<Tree> {
    let tree =
        db.query_one(&format!("UPDATE trees SET used_at = ? WHERE id = ? RETURNING {TREE}"), params![now, id], tree)?;
    job.map(|job| db.execute("INSERT OR IGNORE INTO pins VALUES (?, ?)", [job, &tree.folder])).transpose()?;
    Ok(tree)
}

impl Store {
    /// The claim on `key`: that of `scope` if it has one, else anyone's.
    pub fn claim(&self, key: &str, scope: &str) -> Result<Option<BlobClaim>> {
        let sql = "SELECT scope, sha256, size FROM claims WHERE key = ? ORDER BY scope = ? DESC LIMIT 1";
        let read = |row: &Row<'_>| {
            Ok(BlobClaim { key: key.into(), scope: row.get(0)?, blob: Blob { sha256: row.get(1)?, size: row.get(2)? } })
        };
        Ok(self.rows(sql, [key, scope], read)?.pop())
    }

    /// The claims whose keys start with these hex digits.
    pub fn claims_starting_with(&self, start: &str) -> Result<Vec<BlobClaim>> {
        let sql = "SELECT key, scope, sha256, size FROM claims WHERE key >= ?1 AND key < ?1 || 'g'";
        self.rows(sql, [start], |row| {
            Ok(BlobClaim {
                key: row.get(0)?,
                scope: row.get(1)?,
                blob: Blob { sha256: row.get(2)?, size: row.get(3)? },
            })
        })
    }

    pub fn add_claims(&self, claims: &[BlobClaim]) -> Result<()> {
        if claims.is_empty() {
            return Ok(());
        }
        self.write(|db| {
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?)")?;
            claims
                .iter()
                .try_for_each(|it| insert.execute(params![it.key, it.scope, it.blob.sha256, it.blob.size]).map(drop))
        })
    }

    pub fn retain_claims(&self, has_blob: impl Fn(&str) -> bool) -> Result<()> {
        let mut gone: Vec<(String, String)> = self.rows("SELECT key, sha256 FROM claims", [], |row| row.try_into())?;
        gone.retain(|(_, sha256)| !has_blob(sha256));
        self.write(|db| {
            let mut delete = db.prepare_cached("DELETE FROM claims WHERE key = ? AND sha256 = ?")?;
            gone.iter().try_for_each(|(key, sha256)| delete.execute([key, sha256]).map(drop))
        })
    }

    /// Marks the tree as used, and pins it for `job`.
    pub fn use_tree(&self, id: &str, job: Option<&str>, now: i64) -> Result<Option<Tree>> {
        self.write(|db| rusqlite::OptionalExtension::optional(use_tree(db, id, job, now)))
    }

    /// Records a tree. Returns `new`, or the tree that has its id already.
    pub fn add_tree(&self, new: &Tree, job: Option<&str>) -> Result<Tree> {
        self.write(|db| {
            db.execute(
                "INSERT OR IGNORE INTO trees VALUES (?, ?, ?, ?, ?)",
                params![new.folder, new.id, new.files, new.bytes, new.used_at],
            )?;
            use_tree(db, &new.id, job, new.used_at)
        })
    }

    /// Keeps a damaged tree from being used again. It stays until the jobs that have it mounted end.
    pub fn disown_tree(&self, folder: &str) -> Result<()> {
        self.change("UPDATE trees SET id = NULL, used_at = 0 WHERE folder = ?", [folder])
    }

    /// Removes a tree's record, and those of resources that have no tree then. Returns `false` if it is pinned.
    pub fn forget_tree(&self, folder: &str) -> Result<bool> {
        self.write(|db| {
            let forgotten =
                db.execute("DELETE FROM trees WHERE folder = ?1 AND ?1 NOT IN (SELECT item FROM pinned)", [folder])?;
            db.execute("DELETE FROM resources WHERE NOT EXISTS (SELECT 1 FROM trees WHERE id = tree)", [])
                .map(|_| forgotten == 1)
        })
    }

    /// Runs `work` unless the tree is pinned, and keeps jobs from pinning it meanwhile. It needs no space on the disk,
    /// but every other writer waits for it, and `work` must not use the store.
    pub fn unless_tree_is_pinned<T>(&self, folder: &str, work: impl FnOnce() -> T) -> Result<Option<T>> {
        self.write(|db| {
            let is_pinned = db.prepare_cached("SELECT 1 FROM pinned WHERE item = ?")?.exists([folder])?;
            Ok((!is_pinned).then(work))
        })
    }

    /// Every tree, with whether it is pinned.
    pub fn trees(&self) -> Result<Vec<(Tree, bool)>> {
        self.rows(&format!("SELECT {TREE}, folder IN (SELECT item FROM pinned) FROM trees"), [], |row| {
            Ok((tree(row)?, row.get(5)?))
        })
    }

    /// The size of the trees that a job has pinned.
    pub fn pinned_bytes(&self, job: &str) -> Result<u64> {
        let sql = "SELECT bytes FROM trees JOIN pins ON item = folder WHERE job = ?";
        Ok(self.rows(sql, [job], |row| row.get(0))?.into_iter().fold(0, u64::saturating_add))
    }

    pub fn save_resource(&self, it: &CachedResource) -> Result<()> {
        self.change(
            "INSERT OR REPLACE INTO resources VALUES (?, ?, ?, ?, ?)",
            params![it.key, it.type_name, it.name, it.is_public, it.tree],
        )
    }

    pub fn resource(&self, key: &str) -> Result<Option<CachedResource>> {
        Ok(self.rows("SELECT * FROM resources WHERE key = ?", [key], resource)?.pop())
    }

    pub fn resources(&self) -> Result<Vec<CachedResource>> {
        self.rows("SELECT * FROM resources ORDER BY name", [], resource)
    }

    /// Keeps an image from eviction until the job has been cleaned up.
    pub fn pin_image(&self, job: &str, reference: &str) -> Result<()> {
        self.change("INSERT OR IGNORE INTO pins VALUES (?, ?)", [job, reference])
    }
}
