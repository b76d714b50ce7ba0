//! A job's secrets on the queue. Each node that may take the job gets a copy that only it can open.
//!
//! Invariant: a copy opens only for the job that it was sealed for, so it is of no use in another's message.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_job::secrets::{MAX_VALUE_BYTES, Secrets};
use berth_job::{Code, Diagnostic};
use berth_store::Home;
use crypto_box::aead::OsRng;
use crypto_box::{PublicKey, SecretKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Member, Result, encode};

/// The name under which a pull's spec is sealed.
const PULL_SPEC: &str = "SPEC";

/// The sealed copies in base64, by the id of the node that each is for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SealedSecrets(BTreeMap<String, String>);

/// All that decides what a job does with its secrets, and who can get into it.
pub struct Recipient<'a> {
    pub job: &'a str,
    pub owner: Option<&'a str>,
    pub definition: &'a Value,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    recipient: String,
    secrets: Secrets,
}

impl<'a> Recipient<'a> {
    fn of_pull(id: &'a str) -> Self {
        Self { job: id, owner: None, definition: &Value::Null }
    }

    fn digest(&self) -> String {
        berth_cache::fingerprint([self.job, self.owner.unwrap_or_default(), &self.definition.to_string()])
    }
}

/// The public key that a node announces, in base64.
pub fn public_key_of(home: &Home) -> Result<String> {
    Ok(BASE64_STANDARD.encode(SecretKey::from(home.fleet_key()?).public_key()))
}

impl SealedSecrets {
    /// Seals the secrets for each of `nodes` that has announced a key.
    pub(crate) fn new(secrets: &Secrets, recipient: &Recipient<'_>, nodes: &[Member]) -> Self {
        let contents = encode(&Contents { recipient: recipient.digest(), secrets: secrets.clone() });
        let seal = |node: &Member| {
            let key = PublicKey::from_slice(&BASE64_STANDARD.decode(node.public_key.as_ref()?).ok()?).ok()?;
            Some((node.id.clone(), BASE64_STANDARD.encode(key.seal(&mut OsRng, &contents).ok()?)))
        };
        Self(nodes.iter().filter_map(seal).collect())
    }

    /// Seals the spec of the pull called `id` for one node. With no spec, the node is to fetch all that it requires.
    pub fn of_pull(id: &str, spec: Option<&str>, node: &Member) -> Result<Self> {
        let Some(spec) = spec else { return Ok(Self::default()) };
        if !(1..=MAX_VALUE_BYTES).contains(&spec.len()) {
            let message = format!("the resource is empty, or over {} KiB", MAX_VALUE_BYTES >> 10);
            return Err(Diagnostic::invalid(message, "name one such as hf://OWNER/REPO"));
        }
        let secrets = Secrets::new([(PULL_SPEC.into(), spec.into())].into())?;
        let sealed = Self::new(&secrets, &Recipient::of_pull(id), std::slice::from_ref(node));
        let has_no_key = || Diagnostic::invalid("its Berth is of release 0.1", "upgrade it");
        Some(sealed).filter(|sealed| !sealed.is_empty()).ok_or_else(has_no_key)
    }

    /// Opens what [`Self::of_pull`] has sealed.
    pub fn open_pull(&self, id: &str, node: &str, home: &Home) -> Result<Option<String>> {
        Ok(self.open(node, home, &Recipient::of_pull(id))?.expose(PULL_SPEC).map(String::from))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Opens the copy of the node whose id is `node` and whose folder is `home`.
    pub fn open(&self, node: &str, home: &Home, recipient: &Recipient<'_>) -> Result<Secrets> {
        if self.is_empty() {
            return Ok(Secrets::default());
        }
        let key = SecretKey::from(home.fleet_key()?);
        let open = || {
            let plain = key.unseal(&BASE64_STANDARD.decode(self.0.get(node)?).ok()?).ok()?;
            serde_json::from_slice::<Contents>(&plain).ok().filter(|contents| contents.recipient == recipient.digest())
        };
        let contents = open()
            .ok_or_else(|| Diagnostic::new(Code::Invalid, "its secrets were not sealed for this node and this job"))?;
        // Anyone can seal for a public key, so the limits are checked again.
        let value = |name: &String| Some((name.clone(), contents.secrets.expose(name)?.into()));
        Secrets::new(contents.secrets.names().filter_map(value).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_copy_opens_only_on_its_node_and_for_its_job() {
        let folder = tempfile::tempdir().unwrap();
        let [home, other_home] = ["a", "b"].map(|name| Home::new(folder.path().join(name)));
        let node = Member { id: "a".into(), public_key: Some(public_key_of(&home).unwrap()), ..Member::default() };
        let secrets = Secrets::new([("KEY".into(), "hunter2".into())].into()).unwrap();
        let definition = &json!({"ops": []});
        let recipient = Recipient { job: "one", owner: None, definition };
        let sealed = SealedSecrets::new(&secrets, &recipient, &[node]);
        assert_eq!(sealed.open("a", &home, &recipient).unwrap().expose("KEY"), Some("hunter2"));
        assert!(sealed.open("a", &other_home, &recipient).is_err());
        let others = [
            Recipient { job: "two", ..recipient },
            Recipient { owner: Some("thief"), ..recipient },
            Recipient { definition: &json!({"ops": [1]}), ..recipient },
        ];
        assert!(others.iter().all(|other| sealed.open("a", &home, other).is_err()));
    }
}
