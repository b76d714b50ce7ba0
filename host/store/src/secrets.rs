//! The operator's secrets.

use rusqlite::params;
use secrecy::{ExposeSecret, SecretString};

use crate::seal::Seal;
use crate::{Result, Store};

fn label(name: &str) -> String {
    format!("secret {name}")
}

impl Store {
    /// The seal for writing. It fails if the key does not open the secrets other than `replaced`: under a new key, no
    /// backup could serve both them and what is sealed now.
    pub(crate) fn seal(&self, replaced: &str) -> Result<Seal> {
        if let Some((other, _)) = self.secret_names()?.iter().find(|(other, _)| other != replaced) {
            self.secret(other)?;
        }
        Seal::for_writing(&self.home)
    }

    pub fn set_secret(&self, name: &str, value: &SecretString, now: i64) -> Result<()> {
        let sealed = self.seal(name)?.close(&label(name), value.expose_secret().as_bytes())?;
        self.change_durably("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?)", params![name, sealed, now]).map(drop)
    }

    /// A secret's stored value, or else that of the environment variable of this name.
    pub fn secret(&self, name: &str) -> Result<Option<SecretString>> {
        Ok(self.stored_secret(name)?.or_else(|| secret_in_environment(name)))
    }

    pub(crate) fn stored_secret(&self, name: &str) -> Result<Option<SecretString>> {
        let sealed: Option<Vec<u8>> =
            self.rows("SELECT sealed FROM secrets WHERE name = ?", [name], |row| row.get(0))?.pop();
        sealed.map(|sealed| Ok(Seal::for_reading(&self.home)?.open(&label(name), &sealed)?.into())).transpose()
    }

    /// The secrets' names, each with the time at which it was set.
    pub fn secret_names(&self) -> Result<Vec<(String, i64)>> {
        self.rows("SELECT name, set_at FROM secrets ORDER BY name", [], |row| row.try_into())
    }

    /// Removes a secret, and returns whether there was one.
    pub fn remove_secret(&self, name: &str) -> Result<bool> {
        self.change_durably("DELETE FROM secrets WHERE name = ?", [name]).map(|rows| rows > 0)
    }
}

pub fn secret_in_environment(name: &str) -> Option<SecretString> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Home;

    #[test]
    fn a_sealed_value_opens_only_under_its_own_name() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Home::new(folder.path())).unwrap();
        store.set_secret("MINE", &"hunter2".into(), 1).unwrap();
        assert_eq!(store.secret("MINE").unwrap().unwrap().expose_secret(), "hunter2");
        store.change("UPDATE secrets SET name = 'GRANTED'", []).unwrap();
        assert!(store.secret("GRANTED").unwrap_err().to_string().ends_with("it does not open the secret GRANTED"));
    }
}
