//! Fills a task's work folder. All of it happens before the task's container exists.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use berth_cache::{FetchError, UnpackLimits, unpack_to_folder};
use berth_config::{FlashMlSettings, is_label};
use berth_engine::{Mount, User};
use berth_job::quote;
use berth_job::units::Size;
use berth_runner::Node;
use berth_store::create_private_dir;
use serde_json::json;

use super::coordinator::Coordinator;
use super::folder::work_folder;
use super::lease::{Lease, Payload, WORK, refuse};
use crate::SourceError;
use crate::error::Result;

pub(super) const RESUME: &str = "inputs/resume.json";
/// The content of a task's `/etc/hosts`. A container with no network gets none from Docker.
const HOSTS: &str = "127.0.0.1 localhost\n::1 localhost\n";
const MAX_ARCHIVE_ENTRIES: usize = 20_000;

/// The limits on unpacking an input. `room` is what the task's folder may still take.
fn unpack_limits(settings: &FlashMlSettings, room: Size) -> UnpackLimits {
    let (key, setting) = if room < settings.max_unpacked {
        ("max-disk", settings.max_disk)
    } else {
        ("max-unpacked", settings.max_unpacked)
    };
    UnpackLimits {
        max_bytes: settings.max_unpacked.min(room).0,
        max_entries: MAX_ARCHIVE_ENTRIES,
        too_large: FetchError::refused(format!("unpacked, it passes this node's `flashml.{key}` of {setting}")),
    }
}

/// Where each input goes, by its name, relative to the work folder.
fn places(payload: &Payload) -> Result<BTreeMap<&str, String>> {
    if let Some(name) = payload.unpack_inputs.iter().find(|name| !payload.inputs.contains_key(*name)) {
        return refuse(format!("`unpack_inputs` has {}, which is no input", quote(name)));
    }
    let mut places = BTreeMap::new();
    let mut owners = BTreeMap::new();
    let folders = || payload.unpack_inputs.iter().chain(&payload.local_inputs);
    for name in folders() {
        if !is_label(name) || owners.insert(name.as_str(), (name, "")).is_some() {
            return refuse(format!("{} cannot name a folder of inputs, or names two", quote(name)));
        }
        places.insert(name.as_str(), format!("inputs/{name}"));
    }
    for (position, (name, uri)) in
        payload.inputs.iter().enumerate().filter(|(_, (name, _))| !payload.unpack_inputs.contains(name))
    {
        let file = key_of(name, uri)?.rsplit('/').next().unwrap_or_default();
        berth_cache::paths::check(file).or_else(|error| refuse(format!("the input {}: {error}", quote(name))))?;
        let place = match *owners.entry(file).or_insert((name, uri)) {
            (_, same) if same == uri => format!("inputs/{file}"),
            // A module learns its inputs' paths from its spec.
            _ if payload.module.is_some() => format!("more-inputs/{position}/{file}"),
            (other, _) => {
                return refuse(format!(
                    "the inputs {} and {} would both be inputs/{file}; rename one",
                    quote(other),
                    quote(name)
                ));
            }
        };
        places.insert(name, place);
    }
    Ok(places)
}

fn key_of<'a>(name: &str, uri: &'a str) -> Result<&'a str> {
    uri.strip_prefix("artifact://")
        .map_or_else(|| refuse(format!("the input {} is no artifact:// URI", quote(name))), Ok)
}

fn mount(source: &Path, target: String, read_only: bool) -> Result<Mount> {
    Ok(Mount { source: std::path::absolute(source)?.to_string_lossy().into(), target, read_only })
}

impl Coordinator {
    /// Fills the task's work folder, and returns the task's mounts.
    pub(super) async fn fill_folder(&self, node: &Node, lease: &Lease, payload: &Payload) -> Result<Vec<Mount>> {
        let folder = work_folder(node, lease);
        let settings = &node.config.flashml;
        let mut places = places(payload)?;
        let work = &folder.0;
        let private = node.artifacts.cache.task_of(&lease.job);
        let mut mounts = vec![mount(&node.artifacts.cache.as_engine_sees(work), WORK.into(), false)?];
        let hosts = private.join("hosts");
        create_private_dir(&private)
            .and_then(|()| fs::write(&hosts, HOSTS))
            .and_then(|()| User::unprivileged().give(&hosts))?;
        mounts.push(mount(&node.artifacts.cache.as_engine_sees(&hosts), "/etc/hosts".into(), true)?);
        // The engine would make a missing mount point as root.
        let mut folders = vec!["out".into(), "inputs".into()];
        folders.extend(payload.datasets.iter().map(|dataset| format!("data/{}", dataset.name)));
        for label in &payload.local_inputs {
            let Some(source) = settings.local_data.get(label) else {
                return refuse(format!("this node has no local dataset {label}"));
            };
            if !source.is_dir() {
                return refuse(format!(
                    "the local dataset {label} has gone from this node; see its `flashml.local-data`"
                ));
            }
            mounts.push(mount(source, format!("{WORK}/inputs/{label}"), true)?);
            folders.push(format!("inputs/{label}"));
        }
        folders.iter().try_for_each(|path| fs::create_dir_all(work.join(path)))?;
        let mut room = settings.max_disk;
        for ((name, uri), place) in
            payload.inputs.iter().filter_map(|input| Some((input, work.join(places.get(&**input.0)?))))
        {
            let key = key_of(name, uri)?;
            let download = private.join("download");
            let about = |error| match error {
                SourceError::Rejected(cause) | SourceError::Unreachable(cause) => {
                    SourceError::Rejected(format!("the input {}: {cause}", quote(name)))
                }
                other => other,
            };
            let size = self
                .retry_while_away(lease, || self.api.download(key, &download, room))
                .await
                .map_err(about)?
                .size_bytes;
            if payload.unpack_inputs.contains(name) {
                let unpacked = tokio::task::block_in_place(|| {
                    unpack_to_folder(&download, &private.join("staging"), &place, &unpack_limits(settings, room))
                });
                unpacked.map_err(|error| SourceError::Rejected(error.to_string())).map_err(about)?;
                room = Size(room.0.saturating_sub(berth_cache::disk_usage(&place)));
                fs::remove_file(&download)?;
            } else {
                place.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(&download, &place))?;
                room = Size(room.0 - size);
            }
        }
        if lease.has_checkpoints && self.fetch_checkpoint(lease, &private.join("download"), room).await? {
            if places.values().any(|place| place == RESUME) {
                return refuse(format!("an input and the checkpoint would both be {RESUME}; rename the input"));
            }
            fs::rename(private.join("download"), work.join(RESUME))?;
            places.insert("resume", RESUME.into());
        }
        if payload.module.is_some() {
            let inputs = BTreeMap::from_iter(places.into_iter().map(|(name, place)| (name, format!("{WORK}/{place}"))));
            fs::write(
                work.join("spec.json"),
                json!({"task_id": lease.task_id, "params": payload.params, "inputs": inputs}).to_string(),
            )?;
        }
        let user = User::unprivileged();
        tokio::task::block_in_place(|| folder.walk("", |path, _| user.give(&work.join(path))))?;
        Ok(user.give(work).map(|()| mounts)?)
    }
}
