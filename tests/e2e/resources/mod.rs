//! Resources. Most tests use `berth resource pull`, which needs no engine.

mod archives;
mod buckets;
mod cache;
mod downloads;
mod eviction;
mod hub;
mod mounts;
mod ollama;
mod optional;
mod presigned;
mod rate;
mod s3;
mod served;
mod url;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::server::Server;
use crate::support::{Node, Ran, repository};

pub const MIB: usize = 1 << 20;

/// The same for the same seed, with no two blocks alike.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    for (block, position) in bytes.chunks_mut(1024).zip(0_u64..) {
        let word = (seed << 32 | position).wrapping_mul(0x9E37_79B9_7F4A_7C15).to_le_bytes();
        block.iter_mut().zip(word).for_each(|(byte, value)| *byte = value);
    }
    bytes
}

fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

/// `berth.toml` with the `listed` test plugin, granted these servers. `more` comes first.
pub fn config(servers: &[&Server], more: &str) -> String {
    let origins: Vec<_> = servers.iter().map(|it| it.origin()).collect();
    let source = repository().join("tests/plugins/dist/listed.wasm");
    format!("{more}\n[plugins.listed]\nsource = {source:?}\ngrants.http = {origins:?}\n")
}

pub fn listed(files: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "listed", "files": Vec::from_iter(files)})
}

/// A file for `listed`, with its size and digest.
pub fn described(server: &Server, path: &str, content: &[u8]) -> Value {
    json!({"path": path, "url": format!("{}/{path}", server.origin()), "size": content.len(), "sha256": sha256(content)})
}

pub fn inline(path: &str, content: &str) -> Value {
    json!({"path": path, "content": content})
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn optional(spec: Value) -> Value {
    merged(spec, json!({"optional": true}))
}

fn pull_args(spec: &Value) -> String {
    spec.as_str().map_or_else(|| spec.to_string(), String::from)
}

impl Node {
    fn pull(&self, spec: &Value) -> Ran {
        self.berth(&["resource", "pull", "--json", &pull_args(spec)])
    }

    fn cached_names(&self) -> Vec<String> {
        let list = self.berth(&["resource", "list", "--json"]).exits(0).json();
        list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
    }
}

impl Ran {
    #[track_caller]
    fn folder(&self) -> PathBuf {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.json()["path"].as_str().unwrap().into()
    }

    /// The pulled files, by path.
    #[track_caller]
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        files_in(&self.folder(), "")
    }

    /// The pulled files as `path=content`.
    #[track_caller]
    fn texts(&self) -> Vec<String> {
        self.files().iter().map(|(path, content)| format!("{path}={}", String::from_utf8_lossy(content))).collect()
    }

    #[track_caller]
    fn downloaded(&self) -> usize {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.json()["downloadedBytes"].as_u64().unwrap().try_into().unwrap()
    }
}

pub fn files_in(folder: &Path, prefix: &str) -> BTreeMap<String, Vec<u8>> {
    let of_entry = |entry: fs::DirEntry| {
        let name = format!("{prefix}{}", entry.file_name().to_str().unwrap());
        if entry.path().is_dir() {
            files_in(&entry.path(), &format!("{name}/"))
        } else {
            [(name, fs::read(entry.path()).unwrap())].into()
        }
    };
    fs::read_dir(folder).unwrap().flatten().flat_map(of_entry).collect()
}
