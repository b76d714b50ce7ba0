//! A file of random bytes for a fleet to fetch, which no node has seen before.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::shell::{Run, command};

/// What ties a resource to one version of its file.
#[derive(Clone, Copy)]
pub enum Pin {
    Sha256,
    Etag,
}

pub struct Model {
    file: NamedTempFile,
    sha256: Option<String>,
    pub bytes: u64,
}

impl Model {
    /// Writes the file into the folder that the origin serves.
    pub fn new(folder: &Path, mebibytes: u64, pin: Pin) -> Result<Self> {
        let bytes = mebibytes << 20;
        let mut file = tempfile::Builder::new().prefix("model-").suffix(".bin").tempfile_in(folder)?;
        io::copy(&mut File::open("/dev/urandom")?.take(bytes), file.as_file_mut())?;
        let sha256 = match pin {
            Pin::Sha256 => {
                let mut hash = Sha256::new();
                io::copy(&mut file.reopen()?, &mut hash)?;
                Some(hex::encode(hash.finalize()))
            }
            Pin::Etag => None,
        };
        Ok(Self { file, sha256, bytes })
    }

    pub fn name(&self) -> Result<&str> {
        self.file.path().file_name().and_then(|name| name.to_str()).context("the model has no name")
    }

    pub fn resource(&self, origin: &str) -> Result<Value> {
        let url = format!("{origin}/{}", self.name()?);
        Ok(match &self.sha256 {
            Some(sha256) => json!({"type": "url", "url": url, "sha256": sha256, "target": "/model"}),
            None => json!({"type": "url", "url": url, "target": "/model"}),
        })
    }

    /// Checks that a node's cache has the file, byte for byte.
    pub fn check_copy(&self, cache: &Path) -> Result<()> {
        let copies = command("find", &[]).arg(cache).args(["-type", "f", "-name", self.name()?]).read()?;
        ensure!(!copies.is_empty(), "{} lacks the model", cache.display());
        copies.lines().try_for_each(|copy| command("cmp", &[copy]).arg(self.file.path()).run())
    }
}
