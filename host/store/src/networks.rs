//! The pool of networks, each leased to one job at a time. [`Store::mark_cleaned`] ends a lease.

use rusqlite::params;

use crate::{Result, Store};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PooledNetwork {
    pub name: String,
    pub subnet: String,
}

fn network(row: &rusqlite::Row<'_>) -> rusqlite::Result<PooledNetwork> {
    Ok(PooledNetwork { name: row.get(0)?, subnet: row.get(1)? })
}

impl Store {
    pub fn lease_network(&self, engine: &str, job: &str) -> Result<Option<PooledNetwork>> {
        let sql = "UPDATE networks SET job = ?2
                   WHERE rowid = (SELECT rowid FROM networks WHERE engine = ?1 AND job IS NULL LIMIT 1)
                   RETURNING name, subnet";
        self.change_returning(sql, [engine, job], network)
    }

    pub fn network_of(&self, job: &str) -> Result<Option<PooledNetwork>> {
        Ok(self.rows("SELECT name, subnet FROM networks WHERE job = ?", [job], network)?.pop())
    }

    /// Takes a network that no job holds out of the pool.
    pub fn take_idle_network(&self, engine: &str) -> Result<Option<PooledNetwork>> {
        let sql =
            "DELETE FROM networks WHERE rowid = (SELECT rowid FROM networks WHERE engine = ? AND job IS NULL LIMIT 1)
                   RETURNING name, subnet";
        self.change_returning(sql, [engine], network)
    }

    pub fn idle_networks(&self, engine: &str) -> Result<Vec<String>> {
        self.rows("SELECT name FROM networks WHERE engine = ? AND job IS NULL", [engine], |row| row.get(0))
    }

    pub fn has_network(&self, name: &str) -> Result<bool> {
        Ok(!self.rows("SELECT 1 FROM networks WHERE name = ?", [name], |_| Ok(()))?.is_empty())
    }

    pub fn return_network(&self, engine: &str, network: &PooledNetwork) -> Result<()> {
        self.change("INSERT OR IGNORE INTO networks VALUES (?, ?, ?, NULL)", [engine, &network.name, &network.subnet])
    }

    /// Adds a network, leased to `job`, before it is created. `false` if the pool has that subnet already.
    pub fn add_network(&self, engine: &str, network: &PooledNetwork, job: &str) -> Result<bool> {
        let values = params![engine, network.name, network.subnet, job];
        self.write(|db| Ok(db.execute("INSERT OR IGNORE INTO networks VALUES (?, ?, ?, ?)", values)? == 1))
    }

    pub fn forget_network(&self, engine: &str, name: &str) -> Result<()> {
        self.change("DELETE FROM networks WHERE engine = ? AND name = ?", [engine, name])
    }
}
