//! The remotes that a folder knows, and the one that its commands use. They are kept in a private file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use berth_job::Diagnostic;
use berth_store::{Home, StoreError, create_private_dir, read_file};
use serde::{Deserialize, Serialize};

use crate::{Remote, Result};

const FILE: &str = "remotes.json";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remotes {
    /// The remote or the rented node that commands use unless they are told otherwise.
    pub current: Option<String>,
    pub remotes: BTreeMap<String, Remote>,
}

impl Remotes {
    pub fn load(home: &Home) -> Result<Self> {
        let path = home.path().join(FILE);
        let bytes = match read_file(&path, MAX_BYTES) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            Err(cause) => return Err(StoreError::Io { path, cause }.into()),
            Ok(bytes) => bytes,
        };
        if path.metadata().is_ok_and(|file| file.mode() & 0o077 != 0) {
            return Err(StoreError::Exposed { path }.into());
        }
        let damaged = |cause: String| {
            Diagnostic::invalid(
                format!("{}{cause}", path.display()),
                "mend it; or remove it, and add the remotes again",
            )
        };
        let text = berth_job::text::decode(&bytes).map_err(|cause| damaged(format!(": {cause}")))?;
        // The parser's own message may quote a token.
        serde_json::from_str(&text).map_err(|cause| {
            let fault = match cause.is_data() {
                true => "a key is unknown or missing, or its value is wrong; a remote has url, token, fingerprint and plainHttp",
                false => "this is not JSON",
            };
            damaged(format!(":{}:{}: {fault}", cause.line(), cause.column()))
        })
    }

    /// Changes the file, with no other change in between.
    pub fn change(home: &Home, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let lock = || {
            let file = create_private_dir(home.path()).and_then(|()| File::create(home.path().join("remotes.lock")))?;
            file.lock().map(|()| file)
        };
        let _lock = lock().map_err(|cause| StoreError::Io { path: home.path().into(), cause })?;
        let mut all = Self::load(home)?;
        change(&mut all)?;
        Ok(home.replace(FILE, format!("{:#}\n", serde_json::json!(all)).as_bytes()).map(drop)?)
    }
}
