//! Which images Berth pulled, which of them came through a job's login, and what their registries have served.

use berth_job::image::ImageRef;
use rusqlite::params;

use crate::{Result, Store};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PulledImage {
    pub image_id: String,
    pub pulled_at: i64,
}

/// An image that Berth pulled and no job has pinned.
#[derive(Debug, Clone)]
pub struct IdleImage {
    /// The image's name, or its id once its tag has moved on to another image.
    pub reference: String,
    pub image_id: String,
    pub used_at: i64,
}

impl Store {
    pub fn record_pull(&self, engine: &str, reference: &str, image_id: &str, now: i64) -> Result<()> {
        self.write(|db| {
            let superseded = "UPDATE OR REPLACE images SET reference = image_id WHERE engine = ? AND reference = ? AND image_id != ?";
            db.execute(superseded, [engine, reference, image_id])?;
            db.execute("INSERT OR REPLACE INTO images VALUES (?1, ?2, ?3, ?4, ?4)", params![engine, reference, image_id, now]).map(drop)
        })
    }

    pub fn idle_images(&self, engine: &str) -> Result<Vec<IdleImage>> {
        let sql = "SELECT reference, image_id, used_at FROM images WHERE engine = ? AND reference NOT IN (SELECT item FROM pinned)";
        self.rows(sql, [engine], |row| {
            Ok(IdleImage { reference: row.get(0)?, image_id: row.get(1)?, used_at: row.get(2)? })
        })
    }

    pub fn forget_image(&self, engine: &str, reference: &str) -> Result<()> {
        self.change("DELETE FROM images WHERE engine = ? AND reference = ?", [engine, reference])
    }

    /// Notes that a job uses the image, and tells when Berth pulled it, if it did.
    pub fn use_image(&self, engine: &str, reference: &str, now: i64) -> Result<Option<PulledImage>> {
        let sql = "UPDATE images SET used_at = ? WHERE engine = ? AND reference = ? RETURNING image_id, pulled_at";
        let read = |row: &rusqlite::Row<'_>| Ok(PulledImage { image_id: row.get(0)?, pulled_at: row.get(1)? });
        self.change_returning(sql, params![now, engine, reference], read)
    }

    /// Records a pull with a login, and returns its id.
    /// Until it is settled, whatever it may have fetched counts as private.
    pub fn begin_private_pull(&self, engine: &str, image: &ImageRef, prior_image_id: Option<&str>) -> Result<i64> {
        let values = params![engine, image.repository(), image.to_string(), prior_image_id];
        self.write(|db| db.prepare_cached("INSERT INTO private_pulls VALUES (NULL, ?, ?, ?, ?, NULL)")?.insert(values))
    }

    /// Records how a pull with a login ended.
    /// `fetched` is the image that the pull brought, if it brought one that was not there before.
    pub fn settle_private_pull(&self, pull: i64, fetched: Option<&str>) -> Result<()> {
        match fetched {
            Some(image_id) => {
                self.change("UPDATE private_pulls SET image_id = ? WHERE id = ?", params![image_id, pull])
            }
            None => self.change("DELETE FROM private_pulls WHERE id = ?", [pull]),
        }
    }

    /// Whether `image_id`, found under the name `image`, may have come through some job's login.
    pub fn is_private(&self, engine: &str, image: &ImageRef, image_id: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM private_pulls WHERE engine = ?1 AND repository = ?2 AND (
                       image_id = ?3 OR image_id IS NULL AND prior_image_id IS NOT ?3 AND (reference = ?4 OR ?5))";
        let values = params![engine, image.repository(), image_id, image.to_string(), image.is_pinned()];
        Ok(!self.rows(sql, values, |_| Ok(()))?.is_empty())
    }

    /// Records that an image is not private, because its registry has handed it over with no login.
    pub fn mark_public(&self, engine: &str, image: &ImageRef, image_id: &str) -> Result<()> {
        let sql = "DELETE FROM private_pulls WHERE engine = ? AND repository = ? AND image_id = ?";
        self.change(sql, [engine, &image.repository(), image_id])
    }

    /// Records that a repository has served `item`, which stands for a layer or an image.
    pub fn record_served(&self, repository: &str, item: &str) -> Result<()> {
        self.change("INSERT OR IGNORE INTO served VALUES (?, ?)", [repository, item])
    }

    pub fn was_served(&self, repository: &str, item: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM served WHERE repository = ? AND item = ?";
        self.read(|db| db.prepare_cached(sql)?.exists([repository, item]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Home;

    #[test]
    fn an_unsettled_pull_hides_only_what_it_may_have_fetched() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Home::new(folder.path())).unwrap();
        let is_private = |name: &str, id| store.is_private("e", &name.parse().unwrap(), id).unwrap();
        let pinned = format!("a@sha256:{}", "0".repeat(64));
        let pull = store.begin_private_pull("e", &"a:1".parse().unwrap(), Some("old")).unwrap();
        assert!(is_private("a:1", "new") && is_private(&pinned, "new"));
        assert!(!is_private("a:1", "old") && !is_private("a:2", "other") && !is_private("b:1", "new"));

        store.settle_private_pull(pull, Some("new")).unwrap();
        assert!(is_private("a:2", "new") && !is_private("a:1", "newer"));
        store.mark_public("e", &"a:1".parse().unwrap(), "new").unwrap();
        assert!(!is_private("a:1", "new"));
    }
}
