//! Checks a component's signature: an OpenSSH signature (SSHSIG) in its last section, over every byte before that.

use berth_job::Diagnostic;
use serde::{Deserialize, Serialize};
use ssh_key::{Algorithm, SshSig};

use crate::{PublicKey, sections};

pub(crate) const SECTION: &str = "sshsig";
/// Keeps a signature that the same key made for Git or for a file from passing as a plugin's.
pub(crate) const NAMESPACE: &str = "berth-plugin";
const MAX_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Signature {
    pub key: PublicKey,
    /// The length of the component without the signature's section.
    pub signed_bytes: usize,
}

impl Signature {
    pub(crate) fn of(component: &[u8]) -> Result<Option<Self>, Diagnostic> {
        let Some(section) = sections::custom_sections(component).find(|section| section.name == SECTION) else {
            return Ok(None);
        };
        let refusal = |message| Diagnostic::invalid(message, "get it from its author, who may have to sign it again");
        let changed = || refusal("it was changed after it was signed");
        if section.range.end != component.len() {
            return Err(changed());
        }
        let armoured = Some(section.content).filter(|content| content.len() <= MAX_BYTES);
        let signature = armoured.and_then(|content| SshSig::from_pem(content).ok());
        let signature = signature.ok_or_else(|| refusal("its signature is damaged"))?;
        if signature.namespace() != NAMESPACE {
            return Err(refusal("its signature was not made for a Berth plugin"));
        }
        if signature.algorithm() == (Algorithm::Rsa { hash: None }) {
            return Err(refusal("its signature uses SHA-1, which can be forged"));
        }
        let signed = component.get(..section.range.start).unwrap_or_default();
        let key = signature.public_key().clone();
        ssh_key::PublicKey::from(key.clone()).verify(NAMESPACE, signed, &signature).map_err(|_| changed())?;
        Ok(Some(Self { key: PublicKey(key), signed_bytes: signed.len() }))
    }
}

/// The component as it was before it was signed.
pub fn without_signature(component: &[u8]) -> Vec<u8> {
    crate::sections::without(component, SECTION)
}
