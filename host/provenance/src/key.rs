//! The public key of a plugin's author.

use std::fmt;

use serde::{Deserialize, Serialize};
use ssh_key::HashAlg;
use ssh_key::public::KeyData;

/// An OpenSSH public key. Its comment is dropped, since that is only its owner's word.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey(pub(crate) KeyData);

impl PublicKey {
    /// What `ssh-keygen -l` shows: `SHA256:` and base64.
    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }
}

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    /// The error never quotes the text, which may be a private key.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.contains("PRIVATE KEY") {
            return Err("this is a private key, and the public one is wanted");
        }
        if text.trim().contains('\n') {
            return Err("expected one public key, on one line");
        }
        let key = ssh_key::PublicKey::from_openssh(text.trim());
        key.map(|key| Self(key.into())).map_err(|_| "expected an OpenSSH public key, as in \"ssh-ed25519 AAAA...\"")
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ssh_key::PublicKey::from(self.0.clone()).to_openssh().unwrap_or_default())
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}
