//! The people who have a token of their own.
//!
//! Invariant: only a token's hash is stored. A token is random, so a plain hash is enough.

use berth_job::units::now_ms;
use rusqlite::{Row, params};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::database::{from_json, to_json};
use crate::{Result, Store};

const USER: &str = "SELECT name, rights, created_at FROM users";

/// Someone who has a token of their own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// The user's name, which is the owner of their jobs.
    pub name: String,
    #[serde(flatten)]
    pub rights: UserRights,
    /// When the user was added, in Unix milliseconds.
    pub created_at: i64,
}

/// What a user may do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UserRights {
    /// Whether the user may do all that the operator may.
    pub admin: bool,
    /// What the user's running jobs may hold together.
    pub limits: UserLimits,
}

/// What a user's running jobs may hold together. Null is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UserLimits {
    /// How many jobs may run at once.
    pub jobs: Option<u32>,
    /// How many GPUs they may hold.
    pub gpus: Option<u32>,
    /// How many bytes they may write.
    pub disk: Option<u64>,
}

fn user(row: &Row<'_>) -> rusqlite::Result<User> {
    Ok(User { name: row.get(0)?, rights: from_json(row, 1)?, created_at: row.get(2)? })
}

fn hash(token: &SecretString) -> Vec<u8> {
    Sha256::digest(token.expose_secret()).to_vec()
}

impl Store {
    /// Adds a user, or returns `false` if the name is taken in any case.
    pub fn add_user(&self, name: &str, token: &SecretString, rights: UserRights) -> Result<bool> {
        self.write_durably(|db| {
            let sql = "INSERT OR IGNORE INTO users VALUES (?, ?, ?, ?)";
            let is_added = db.execute(sql, params![name, hash(token), to_json(&rights)?, now_ms()])? > 0;
            // The name may have been someone else's, whose jobs and volumes the newcomer must not get.
            db.execute("UPDATE jobs SET owner = owner || ' (former)' WHERE owner = ? AND ?", params![name, is_added])?;
            let sql = "UPDATE kept_volumes SET owner = owner || ' (former ' || ?3 || ')' WHERE owner = ?1 AND ?2";
            db.execute(sql, params![name, is_added, now_ms()])?;
            Ok(is_added)
        })
    }

    pub fn users(&self) -> Result<Vec<User>> {
        self.rows(&format!("{USER} ORDER BY name"), [], user)
    }

    pub fn user(&self, name: &str) -> Result<Option<User>> {
        Ok(self.rows(&format!("{USER} WHERE name = ?"), [name], user)?.pop())
    }

    pub fn user_with_token(&self, token: &SecretString) -> Result<Option<User>> {
        Ok(self.rows(&format!("{USER} WHERE token_hash = ?"), [hash(token)], user)?.pop())
    }

    /// The limits of a job's owner. One who is no user has none.
    pub fn limits_of(&self, owner: &str) -> Result<UserLimits> {
        Ok(self.user(owner)?.map(|user| user.rights.limits).unwrap_or_default())
    }

    /// Replaces a user's token. The old one may have been stolen, so the SSH keys that it added go too.
    pub fn set_user_token(&self, name: &str, token: &SecretString) -> Result<()> {
        self.write_durably(|db| {
            db.execute("DELETE FROM ssh_keys WHERE added_by = ?", [name])?;
            db.execute("UPDATE users SET token_hash = ? WHERE name = ?", params![hash(token), name]).map(drop)
        })
    }

    /// Replaces a user's rights. One who is no admin loses the SSH keys that they added to others' jobs.
    pub fn set_user_rights(&self, name: &str, rights: UserRights) -> Result<()> {
        self.write_durably(|db| {
            let sql = "DELETE FROM ssh_keys WHERE added_by = ?1 AND NOT ?2 AND (SELECT owner FROM jobs WHERE id = job) IS NOT ?1";
            db.execute(sql, params![name, rights.admin])?;
            db.execute("UPDATE users SET rights = ? WHERE name = ?", params![to_json(&rights)?, name]).map(drop)
        })
    }

    /// Removes a user, their stored secrets and the SSH keys that they added or their jobs have. The jobs stay.
    /// Their services are marked for removal, since they hold the keys to those.
    pub fn remove_user(&self, name: &str) -> Result<()> {
        self.write_durably(|db| {
            db.execute(
                "DELETE FROM ssh_keys WHERE added_by = ?1 OR job IN (SELECT id FROM jobs WHERE owner = ?1)",
                [name],
            )?;
            db.execute("UPDATE services SET is_removed = 1 WHERE owner = ?", [name])?;
            db.execute("DELETE FROM users WHERE name = ?", [name]).map(drop)
        })
    }

    /// The ids of an owner's jobs that have not ended or still hold something, each with whether it has yet to start.
    pub fn open_jobs_of(&self, owner: &str) -> Result<Vec<(String, bool)>> {
        let sql = "SELECT id, phase IN ('queued', 'waiting') FROM jobs INDEXED BY jobs_to_clean
                   WHERE NOT cleaned AND owner = ?";
        self.rows(sql, [owner], |row| row.try_into())
    }
}
