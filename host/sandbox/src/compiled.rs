//! Keeps compiled plugins and their manifests, so that a command compiles nothing twice and loads only what it uses.
//!
//! Compiled code runs outside the sandbox's checks, so it is read only from a folder that no other user can write.
//! The cache is never needed: whatever is missing, damaged or cannot be written is made again.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use berth_provenance::Provenance;
use serde::{Deserialize, Serialize};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::{Contract, Kind, Manifest, TypeSchema};

#[derive(Clone)]
pub(crate) struct Cache(Option<PathBuf>);

#[derive(Serialize, Deserialize)]
pub(crate) struct Indexed {
    pub digest: String,
    pub manifest: Manifest,
    pub contract: Contract,
    pub provenance: Provenance,
}

impl Indexed {
    /// Whether it has all that this Berth would find. An older one may have skipped a kind.
    pub fn is_current(&self) -> bool {
        self.manifest.unknown_kinds.iter().all(|kind| Kind::named(kind).is_none())
    }
}

fn is_private(metadata: &fs::Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0
}

impl Cache {
    pub fn open(folder: &Path) -> Self {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| folder.metadata());
        let is_usable = made.is_ok_and(|metadata| is_private(&metadata));
        if !is_usable {
            tracing::warn!("plugins are compiled at every start: {} is not a private folder", folder.display());
        }
        Self(is_usable.then(|| folder.into()))
    }

    pub fn indexed(&self, key: &str) -> Option<Indexed> {
        serde_json::from_slice(&self.read(&format!("{key}.manifest"))?).ok()
    }

    pub fn index(&self, key: &str, indexed: &Indexed) {
        self.write(&format!("{key}.manifest"), &serde_json::to_vec(indexed).unwrap_or_default());
    }

    pub fn unindex(&self, key: &str) {
        self.0.as_ref().map(|folder| fs::remove_file(folder.join(format!("{key}.manifest"))));
    }

    pub fn type_schemas(&self, digest: &str) -> Option<Vec<TypeSchema>> {
        serde_json::from_slice(&self.read(&format!("{digest}.schemas"))?).ok()
    }

    pub fn keep_type_schemas(&self, digest: &str, schemas: &[TypeSchema]) {
        self.write(&format!("{digest}.schemas"), &serde_json::to_vec(schemas).unwrap_or_default());
    }

    pub fn component(&self, engine: &Engine, digest: &str) -> Option<Component> {
        let code = self.read(&code_name(engine, digest))?;
        #[expect(unsafe_code, reason = "wasmtime cannot check native code")]
        // SAFETY: only this user can have written the file, and its checksum shows that it is whole.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    pub fn keep(&self, digest: &str, component: &Component) {
        if let Ok(code) = component.serialize() {
            self.write(&code_name(component.engine(), digest), &code);
        }
    }

    pub fn forget(&self, engine: &Engine, digest: &str) {
        for name in [code_name(engine, digest), format!("{digest}.schemas")] {
            self.0.as_ref().map(|folder| fs::remove_file(folder.join(name)));
        }
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let mut file = fs::File::open(self.0.as_ref()?.join(name)).ok()?;
        // Asked of the open file, since the folder may have been swapped by someone who can write its parent.
        file.metadata().ok().filter(is_private)?;
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut file, &mut bytes).ok()?;
        let (content, checksum) = bytes.split_last_chunk()?;
        let length = content.len();
        let is_whole = crc32fast::hash(content).to_le_bytes() == *checksum;
        bytes.truncate(length);
        is_whole.then_some(bytes)
    }

    pub fn write(&self, name: &str, content: &[u8]) {
        let Some(folder) = &self.0 else { return };
        let written = tempfile::NamedTempFile::new_in(folder).and_then(|mut file| {
            file.write_all(content)?;
            file.write_all(&crc32fast::hash(content).to_le_bytes())?;
            file.persist(folder.join(name)).map_err(|failure| failure.error)
        });
        if let Err(cause) = written {
            tracing::warn!("cannot keep a compiled plugin in {}: {cause}", folder.display());
        }
    }
}

fn code_name(engine: &Engine, digest: &str) -> String {
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    format!("{digest}-{:016x}.cwasm", settings.finish())
}
