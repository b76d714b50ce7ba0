//! The upload that each job has.

use rusqlite::Connection;

use crate::{Result, Store};

/// Names a job's upload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobUpload {
    /// The name of the owner's store that has it.
    pub store: String,
    /// The digest of its manifest.
    pub id: String,
}

pub(crate) fn insert_upload(db: &Connection, job: &str, upload: &JobUpload) -> rusqlite::Result<()> {
    db.execute("INSERT INTO job_uploads VALUES (?, ?, ?)", [job, &upload.store, &upload.id]).map(drop)
}

impl Store {
    pub fn upload_of(&self, job: &str) -> Result<Option<JobUpload>> {
        let read = |row: &rusqlite::Row<'_>| Ok(JobUpload { store: row.get(0)?, id: row.get(1)? });
        Ok(self.rows("SELECT store, upload FROM job_uploads WHERE job = ?", [job], read)?.pop())
    }

    /// The ids of the uploads in one store whose jobs have not been cleaned up.
    pub fn uploads_in_use(&self, store: &str) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT upload FROM job_uploads
            WHERE job IN (SELECT id FROM jobs WHERE NOT cleaned) AND store = ?";
        self.rows(sql, [store], |row| row.get(0))
    }
}
