//! Encrypts what the database keeps of secrets, under a key in a file of its own.
//!
//! That guards a copy of the database, such as a backup. It does not guard against one who can read the whole folder.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

use crate::{Home, Result, StoreError, random_bytes};

const NONCE_BYTES: usize = 24;

pub(crate) struct Seal {
    cipher: XChaCha20Poly1305,
    path: PathBuf,
}

impl Seal {
    /// Opens the seal for encrypting, and makes its key if there is none.
    pub fn for_writing(home: &Home) -> Result<Self> {
        let path = home.sealing_key();
        if !path.exists() {
            random_bytes::<32>().and_then(|key| home.create_once(&path, &key)).map_err(StoreError::io(&path))?;
        }
        Self::for_reading(home)
    }

    pub fn for_reading(home: &Home) -> Result<Self> {
        let path = home.sealing_key();
        let unusable = |cause: &str| StoreError::SealingKey { path: path.clone(), cause: cause.into() };
        let file = path.metadata().map_err(|cause| unusable(&cause.to_string()))?;
        if file.mode() & 0o077 != 0 {
            return Err(StoreError::Exposed { path });
        }
        let key = if file.len() == 32 { std::fs::read(&path).map_err(StoreError::io(&path))? } else { Vec::new() };
        let cipher = XChaCha20Poly1305::new_from_slice(&key).map_err(|_| unusable("it is not 32 bytes long"))?;
        Ok(Self { cipher, path })
    }

    /// Encrypts `plain`. The result opens only under the same `label`, so rows cannot be swapped.
    pub fn close(&self, label: &str, plain: &[u8]) -> Result<Vec<u8>> {
        let nonce = random_bytes::<NONCE_BYTES>().map_err(StoreError::io(&self.path))?;
        let sealed = self.cipher.encrypt(&XNonce::from(nonce), Payload { msg: plain, aad: label.as_bytes() });
        sealed.map(|sealed| [&nonce[..], &sealed].concat()).map_err(|_| self.mismatch(label))
    }

    pub fn open(&self, label: &str, sealed: &[u8]) -> Result<String> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>().ok_or_else(|| self.mismatch(label))?;
        let plain = self.cipher.decrypt(&XNonce::from(*nonce), Payload { msg, aad: label.as_bytes() });
        plain.ok().and_then(|plain| String::from_utf8(plain).ok()).ok_or_else(|| self.mismatch(label))
    }

    fn mismatch(&self, label: &str) -> StoreError {
        StoreError::SealingKey { path: self.path.clone(), cause: format!("it does not open the {label}") }
    }
}
