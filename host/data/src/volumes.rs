//! Volumes that belong to an owner, and outlive jobs.

use berth_config::DataSettings;
use berth_engine::Engine;
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic, is_address, quote};
use berth_store::{KeptVolume, Store, StoreError, random_text};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Result, engine_at};

/// What the names of warm caches and kept volumes start with on the engine.
pub(crate) const CACHE_PREFIX: &str = "berth-cache-";
const KEPT_PREFIX: &str = "berth-kept-";
const MAX_VOLUMES_OF_OWNER: usize = 100;
/// The label of a helper container that measures for no job.
pub(crate) const NO_JOB: &str = "volumes";
/// How long a job must have had a warm cache for that to be measured through a helper, which costs as much as a short job.
const MIN_USE_TO_MEASURE_MS: i64 = 5000;

/// The volumes of one engine.
#[derive(Clone, Copy)]
pub struct Volumes<'a> {
    pub store: &'a Store,
    pub engine: &'a Engine,
}

/// A kept volume or a warm cache.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedVolume {
    /// Its name. A warm cache's is its image's repository, `:` and its folder.
    pub name: String,
    /// `operator`, a user or an address.
    pub owner: String,
    /// Whether it is a warm cache, which may be evicted.
    pub cache: bool,
    /// What it takes on disk.
    pub bytes: u64,
    /// When a job last had it, in Unix milliseconds.
    pub last_used: i64,
    /// The jobs that have it now.
    pub jobs: Vec<String>,
}

impl From<KeptVolume> for ListedVolume {
    fn from(KeptVolume { name, owner, is_cache, bytes, used_at, jobs, .. }: KeptVolume) -> Self {
        Self { name, owner, cache: is_cache, bytes, last_used: used_at, jobs }
    }
}

/// Whether a volume held anything when it was last measured.
pub fn has_files(kept: &KeptVolume) -> bool {
    // A helper counts the volume's own folder too.
    kept.inodes > u64::from(!rustix::process::geteuid().is_root())
}

/// The most that an owner may have on the node's disks, if there is a limit.
pub fn disk_limit_of(store: &Store, settings: &DataSettings, owner: &str) -> Result<Option<u64>> {
    if !is_address(owner) {
        return Ok(store.limits_of(owner)?.disk);
    }
    let keeps_volumes = store.kept_volumes(Some(owner))?.iter().any(|volume| !volume.is_cache);
    Ok(settings.strangers_keep.filter(|_| keeps_volumes).map(|limit| limit.0))
}

impl Volumes<'_> {
    pub(crate) fn record(&self, job: &str, owner: &str, name: &str, is_cache: bool) -> Result<KeptVolume> {
        let new = KeptVolume {
            volume: format!("{}{}", if is_cache { CACHE_PREFIX } else { KEPT_PREFIX }, random_text(20, 36)?),
            engine: self.engine.key(),
            owner: owner.into(),
            name: name.into(),
            is_cache,
            ..KeptVolume::default()
        };
        Ok(self.store.use_volume(job, &new)?)
    }

    /// Gives a job its owner's volume of this name, which is made if it is new.
    /// Returns its name on the engine, and whether something other than Berth had removed it with its files.
    pub async fn attach(&self, job: &str, owner: &str, name: &str) -> Result<(String, bool)> {
        let owned = self.store.kept_volumes(Some(owner))?;
        if owned.iter().filter(|other| !other.is_cache && other.name != name).count() >= MAX_VOLUMES_OF_OWNER {
            let message = format!("an owner may keep {MAX_VOLUMES_OF_OWNER} volumes");
            return Err(Diagnostic::invalid(message, "remove one with `berth volume remove`"));
        }
        let kept = self.record(job, owner, name, false)?;
        let is_there = self.engine.volume_folder(&kept.volume).await?.is_some();
        if kept.engine != self.engine.key() {
            if !is_there {
                let message = format!("it is on the engine at {}", kept.engine);
                return Err(Diagnostic::invalid(message, "run the job there, or give the volume another name"));
            }
            self.store.save_volume(&KeptVolume { engine: self.engine.key(), ..kept.clone() })?;
        }
        if !is_there {
            self.engine.create_volume(&kept.volume, None).await?;
            self.store.save_volume(&KeptVolume { bytes: 0, inodes: 0, ..kept.clone() })?;
        }
        self.engine.hold_volume(&kept.volume).await?;
        Ok((kept.volume.clone(), !is_there && has_files(&kept)))
    }

    pub(crate) async fn measured(&self, job: &str, kept: KeptVolume) -> Result<KeptVolume> {
        let footprint = self.engine.volume_footprint(job, &kept.volume).await?;
        Ok(KeptVolume { bytes: footprint.bytes, inodes: footprint.inodes, ..kept })
    }

    /// Records the size of a volume whose files have changed outside of any job.
    pub(crate) async fn remeasure(&self, kept: KeptVolume) -> Result<()> {
        Ok(self.store.save_volume(&self.measured(NO_JOB, kept).await?)?)
    }

    /// Records the sizes of the volumes that a job has had, once its containers are gone.
    pub async fn measure_after(&self, job: &str) -> Result<()> {
        let needs_helper = !rustix::process::geteuid().is_root();
        let record = async |kept: KeptVolume| {
            let is_brief = kept.is_cache && now_ms() - kept.used_at < MIN_USE_TO_MEASURE_MS;
            if is_brief && needs_helper {
                return Ok(());
            }
            let kept = KeptVolume { used_at: now_ms(), ..self.measured(job, kept).await? };
            Ok::<_, Diagnostic>(self.store.save_volume(&kept).or_else(StoreError::unless_full)?)
        };
        try_join_all(self.store.volumes_of_job(job)?.into_iter().map(record)).await.map(drop)
    }

    /// Removes a volume. Gives `false` if a job has it.
    pub async fn remove(&self, volume: &str) -> Result<bool> {
        if !self.store.begin_volume_removal(volume)? {
            return Ok(false);
        }
        self.finish_removal(volume).await.map(|()| true)
    }

    async fn finish_removal(&self, volume: &str) -> Result<()> {
        self.engine.remove_held_volume(volume).await?;
        Ok(self.store.forget_volume(volume)?)
    }

    /// Finishes the removals that a dead process began.
    pub async fn sweep(&self) -> Result<()> {
        for volume in self.store.volumes_in_removal(&self.engine.key())? {
            self.finish_removal(&volume).await?;
        }
        Ok(())
    }
}

pub(crate) fn find_volume(store: &Store, owner: &str, name: &str) -> Result<KeptVolume> {
    let named = store.kept_volumes(Some(owner))?.into_iter().filter(|volume| volume.name == name);
    named.max_by_key(|volume| volume.used_at).ok_or_else(|| {
        let error = Diagnostic::new(Code::NotFound, format!("{owner} has no kept volume {}", quote(name)));
        error.with_help("`berth volume list` shows the volumes")
    })
}

/// One volume, with the size that it had when a job last left it.
pub fn show_volume(store: &Store, owner: &str, name: &str) -> Result<ListedVolume> {
    find_volume(store, owner, name).map(ListedVolume::from)
}

/// The kept volumes of one owner or of all, and their warm caches that hold anything.
pub async fn list_volumes(store: &Store, owner: Option<&str>) -> Result<Vec<ListedVolume>> {
    let mut listed = Vec::new();
    for mut kept in store.kept_volumes(owner)? {
        // The size that a job left is on record. Only a volume in use can have another.
        if !kept.jobs.is_empty() {
            let engine = engine_at(store, &kept.engine).await?;
            kept = Volumes { store, engine: &engine }.measured(NO_JOB, kept).await?;
        }
        if !kept.is_cache || has_files(&kept) {
            listed.push(kept.into());
        }
    }
    Ok(listed)
}

/// Removes an owner's volume, with its files.
pub async fn remove_volume(store: &Store, owner: &str, name: &str) -> Result<()> {
    let kept = find_volume(store, owner, name)?;
    let engine = engine_at(store, &kept.engine).await?;
    if (Volumes { store, engine: &engine }).remove(&kept.volume).await? {
        return Ok(());
    }
    let job = kept.jobs.first().map_or("a job".into(), |job| format!("job {job}"));
    let error = Diagnostic::new(Code::Conflict, format!("{job} has the volume {}", quote(name)));
    let is_held = kept.jobs.first().is_some_and(|job| store.held_containers(Some(job)).is_ok_and(|it| !it.is_empty()));
    Err(error.with_help(match is_held {
        true => "its container holds an output; remove that with `berth output remove`",
        false => "wait until it has ended, or stop it",
    }))
}
