//! Who made a component: what it says of itself, and who has signed it.
//!
//! Both are in custom sections, so they go wherever the component's bytes go.
//!
//! Invariant: a [`Signature`] exists only for one that was checked against the bytes. It names a key, and says
//! nothing of whether the operator trusts that key.

mod claims;
mod key;
mod sections;
mod signature;
mod signer;
#[cfg(test)]
mod tests;

use berth_job::Diagnostic;
use serde::{Deserialize, Serialize};

pub use self::claims::{Claims, one_line};
pub use self::key::PublicKey;
pub use self::signature::{Signature, without_signature};
pub use self::signer::{generate_key, sign};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Provenance {
    pub claims: Claims,
    pub signature: Option<Signature>,
}

impl Provenance {
    /// Reads a component's claims and signature. It fails if there is a signature that does not fit the component.
    pub fn of(component: &[u8]) -> Result<Self, Diagnostic> {
        Ok(Self { claims: Claims::of(component), signature: Signature::of(component)? })
    }

    pub fn signer(&self) -> Option<&PublicKey> {
        self.signature.as_ref().map(|signature| &signature.key)
    }

    /// A clause for messages, which says who has signed it.
    pub fn describe_signer(&self) -> String {
        self.signer().map_or("it is not signed".into(), |key| format!("it is signed by {}", key.fingerprint()))
    }
}
