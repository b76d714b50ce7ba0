//! The keys that open services.
//!
//! Invariant: a key is stored as its hash. Only one that a deployment made is kept too, encrypted.

use rusqlite::params;
use secrecy::{ExposeSecret, SecretString};

use crate::seal::Seal;
use crate::{Result, Store};

/// A service's key, without its text.
#[derive(Debug, Clone)]
pub struct ServiceKey {
    /// The start of its text, by which people tell it from the others.
    pub id: String,
    /// The SHA-256 of its text.
    pub hash: [u8; 32],
    pub label: Option<String>,
    /// When it was made, in Unix milliseconds.
    pub created_at: i64,
}

fn label(service: &str) -> String {
    format!("key of service {service}")
}

impl Store {
    /// A service's keys, the oldest first.
    pub fn service_keys(&self, service: &str) -> Result<Vec<ServiceKey>> {
        let sql = "SELECT id, hash, label, created_at FROM service_keys WHERE service = ? ORDER BY rowid";
        self.rows(sql, [service], |row| {
            Ok(ServiceKey { id: row.get(0)?, hash: row.get(1)?, label: row.get(2)?, created_at: row.get(3)? })
        })
    }

    /// Lets one key open all of `services`. With `text`, [`Self::deployed_key`] can give it again.
    pub fn add_service_key(&self, services: &[&str], key: &ServiceKey, text: Option<&SecretString>) -> Result<()> {
        let seal = |service: &&str| {
            text.map(|text| self.seal("")?.close(&label(service), text.expose_secret().as_bytes())).transpose()
        };
        let sealed = services.iter().map(seal).collect::<Result<Vec<_>>>()?;
        self.write_durably(|db| {
            for (service, sealed) in services.iter().zip(&sealed) {
                let values = params![service, key.id, key.hash, key.label, key.created_at, sealed];
                db.execute("INSERT INTO service_keys VALUES (?, ?, ?, ?, ?, ?)", values)?;
            }
            Ok(())
        })
    }

    /// The key that a deployment made for a service, unless it has been removed.
    pub fn deployed_key(&self, service: &str) -> Result<Option<SecretString>> {
        let sql = "SELECT sealed FROM service_keys WHERE service = ? AND sealed IS NOT NULL";
        let sealed: Option<Vec<u8>> = self.rows(sql, [service], |row| row.get(0))?.pop();
        sealed.map(|sealed| Ok(Seal::for_reading(&self.home)?.open(&label(service), &sealed)?.into())).transpose()
    }

    pub fn remove_service_key(&self, service: &str, id: &str) -> Result<()> {
        self.change_durably("DELETE FROM service_keys WHERE service = ? AND id = ?", [service, id]).map(drop)
    }
}
