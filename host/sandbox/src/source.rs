//! Where a plugin's component is, and whether those bytes can be one.

use std::borrow::Cow;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::failure::Unloadable;

pub const MAX_COMPONENT_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(crate) enum PluginSource {
    Bundled(&'static [u8]),
    File(PathBuf),
}

/// The SHA-256 of `bytes`, in hex.
pub fn digest_of(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Unloadable {
    Unloadable::new(format!("cannot read {}: {cause}", path.display()), "check the path and its permissions")
}

impl PluginSource {
    /// The component's key in the index.
    /// It changes whenever the content does, and costs little: a Python plugin is 18 MB.
    pub fn index_key(&self) -> Result<String, Unloadable> {
        Ok(match self {
            Self::Bundled(bytes) => digest_of(bytes),
            Self::File(path) => {
                let file = path.metadata().map_err(|cause| unreadable(path, cause))?;
                if !file.is_file() {
                    return Err(unreadable(path, "it is not a file"));
                }
                let identity = (path, file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec());
                digest_of(format!("{identity:?}").as_bytes())
            }
        })
    }

    pub fn bytes(&self) -> Result<Cow<'static, [u8]>, Unloadable> {
        let path = match self {
            Self::Bundled(bytes) => return Ok(Cow::Borrowed(bytes)),
            Self::File(path) => path,
        };
        let bytes = berth_store::read_file(path, MAX_COMPONENT_BYTES as u64).map_err(|cause| match cause.kind() {
            ErrorKind::FileTooLarge => Unloadable::new(cause.to_string(), "build it without debug information"),
            _ => unreadable(path, cause),
        })?;
        let (fault, fix) = match bytes[..] {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => (
                "is a core WebAssembly module, not a component",
                "build it with `berth plugin build`, or wrap it with `wasm-tools component new`",
            ),
            [0, b'a', b's', b'm', ..] => return Ok(bytes.into()),
            _ => ("is not a WebAssembly component", "name the .wasm file that `berth plugin build` makes"),
        };
        Err(Unloadable::new(format!("its file {fault}"), fix))
    }
}
