//! Both ways of `berth cp`, on the node's side: a running container, an output or a kept volume, as an archive.
//!
//! An archive of a running container passes through a temporary file. Docker locks the container while one is open, so
//! a slow client could otherwise keep the node from stopping the job.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use berth_config::Config;
use berth_engine::{Engine, EngineError, HELD_AT, Life, Located};
use berth_files::{ArchiveWriter, ByteStream, Entry, EntryKind, Sink, consume, produce, read_archive};
use berth_job::container::is_kernel_path;
use berth_job::output::OutputStatus;
use berth_job::state::OpState;
use berth_job::units::Size;
use berth_job::{Code, Diagnostic, quote};
use berth_store::{KeptVolume, OutputId, Store};

use crate::volumes::{NO_JOB, find_volume};
use crate::{OutputFolder, Result, Room, Volumes, archive_of_output, disk_limit_of, engine_at, path_within};

const MAX_PATH_BYTES: usize = 4096;

/// What has the files.
#[derive(Debug, Clone)]
pub enum FileHolder {
    /// A job, by its whole id, and perhaps one of its ops.
    Job { id: String, op: Option<String> },
    /// A kept volume. With no owner named, it is the caller's.
    Volume { name: String, owner: Option<String> },
}

#[derive(Debug, Clone)]
pub struct FileLocation {
    pub holder: FileHolder,
    pub path: String,
}

pub struct Copier<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
}

/// A container through which files are reached.
struct Access {
    engine: Engine,
    container: String,
    /// The volume, if the container is only its holder.
    volume: Option<KeptVolume>,
}

/// The engine's refusal of a path is the user's to see.
fn refused(error: EngineError) -> Diagnostic {
    match Diagnostic::from(error) {
        error if error.code == Code::EngineRefused => error.with_code(Code::Invalid),
        error => error,
    }
}

fn not_copied(cause: io::Error) -> Diagnostic {
    Diagnostic::new(Code::Invalid, format!("cannot copy it: {cause}"))
}

fn not_running() -> Diagnostic {
    let error = Diagnostic::new(Code::Conflict, "the job has no running container to copy into");
    error.with_help("give a job its files with --upload, or copy them into a kept volume")
}

fn nothing_at(path: &str) -> Diagnostic {
    Diagnostic::new(Code::NotFound, format!("nothing is at {}", quote(path)))
}

fn stream_of(mut file: File) -> ByteStream {
    produce(move |output| {
        file.rewind()?;
        io::copy(&mut io::BufReader::with_capacity(256 << 10, file), output).map(drop)
    })
}

impl Access {
    /// A path as the container has it. A volume's paths start at the volume, and cannot climb out of it.
    async fn absolute(&self, path: &str) -> Result<String> {
        if path.len() > MAX_PATH_BYTES || path.contains('\0') {
            return Err(Diagnostic::invalid("the path is over 4,096 bytes long, or holds a NUL", "give another"));
        }
        let rules = self.engine.file_rules(&self.container).await.map_err(refused)?;
        if self.volume.is_none() && is_kernel_path(&rules.absolute(path)) {
            let help = "use `scp` or `berth exec`, which work inside the container";
            return Err(Diagnostic::invalid("an engine copies nothing in /dev, /proc or /sys", help));
        }
        Ok(match self.volume {
            Some(_) => format!("{HELD_AT}{}", rules.absolute(&format!("/{path}"))).trim_end_matches('/').into(),
            None => rules.absolute(path),
        })
    }

    async fn locate(&self, path: &str) -> Result<Option<Located>> {
        let located = self.engine.locate(&self.container, path).await?;
        Ok(located.filter(|located| self.volume.is_none() || Path::new(&located.path).starts_with(HELD_AT)))
    }
}

impl Copier<'_> {
    /// The room for temporary files. It ends well above the floor, so that no job is blamed for them.
    fn room(&self) -> Room {
        Room {
            folder: self.store.home().path().into(),
            floor: self.config.cache.min_free.0.saturating_mul(2),
            evict: None,
        }
    }

    fn spool(&self) -> Result<File> {
        tempfile::tempfile_in(self.store.home().path()).map_err(not_copied)
    }

    /// The ops of a job that `op` names, with their positions.
    fn ops(&self, job: &str, op: Option<&str>) -> Result<Vec<(usize, OpState)>> {
        let mut ops = Vec::from_iter(self.store.ops(job)?.into_iter().enumerate());
        ops.retain(|(_, state)| op.is_none_or(|id| id == state.operation_id));
        match op {
            Some(id) if ops.is_empty() => {
                let error = Diagnostic::new(Code::NotFound, format!("job {job} has no op {}", quote(id)));
                Err(error.with_help(format!("`berth jobs {job}` shows its ops")))
            }
            _ => Ok(ops),
        }
    }

    /// The container for a holder. `None` for a job that has none running.
    async fn access(&self, holder: &FileHolder) -> Result<Option<Access>> {
        match holder {
            FileHolder::Volume { name, owner } => {
                let kept = find_volume(self.store, owner.as_deref().unwrap_or(berth_job::OPERATOR), name)?;
                let engine = engine_at(self.store, &kept.engine).await?;
                engine.create_volume(&kept.volume, None).await?;
                Ok(Some(Access { container: engine.hold_volume(&kept.volume).await?, engine, volume: Some(kept) }))
            }
            FileHolder::Job { id, op } => {
                let unended = self.ops(id, op.as_deref())?.into_iter().filter(|(_, op)| op.outcome.is_none());
                let container = unended.into_iter().find_map(|(_, op)| op.provider_id.flatten());
                let Some((container, record)) = container.zip(self.store.job(id)?) else { return Ok(None) };
                let engine = engine_at(self.store, &record.engine).await?;
                let is_there = engine.find_container(&container).await?.is_some();
                Ok(is_there.then_some(Access { engine, container, volume: None }))
            }
        }
    }

    /// An archive of what is at a location. A job's running container is asked first, and then its outputs.
    pub async fn read(&self, FileLocation { holder, path }: &FileLocation) -> Result<ByteStream> {
        let access = self.access(holder).await?;
        if let Some(access) = &access
            && let Some(located) = access.locate(&access.absolute(path).await?).await?
        {
            return self.read_container(access, &located.path).await;
        }
        let FileHolder::Job { id, op } = holder else {
            return Err(nothing_at(path).with_help("a path starts at the volume, and not where a job mounts it"));
        };
        let ops = self.ops(id, op.as_deref())?;
        match self.read_output(id, &ops, path).await? {
            Some(archive) => Ok(archive),
            None if access.is_some() => Err(nothing_at(path)),
            None => Err(no_such_output(id, &ops, path)),
        }
    }

    async fn read_container(&self, Access { engine, container, volume }: &Access, path: &str) -> Result<ByteStream> {
        if path == "/" {
            return Err(Diagnostic::invalid("a container's root cannot be copied", "name a folder in it"));
        }
        let archive = engine.download(container, path).await.map_err(refused)?;
        if volume.is_some() {
            return Ok(archive);
        }
        let room = self.room();
        let mut file = self.spool()?;
        let spooled = consume(archive, move |archive| io::copy(&mut room.guard(archive), &mut file).map(|_| file));
        Ok(stream_of(spooled.await.map_err(not_copied)?))
    }

    /// An archive of `path`, from the last op that has it among its outputs.
    async fn read_output(&self, job: &str, ops: &[(usize, OpState)], path: &str) -> Result<Option<ByteStream>> {
        for (op, state) in ops.iter().rev() {
            for (position, output) in state.outputs.iter().enumerate() {
                let id = OutputId { job: job.into(), op: *op, position };
                let listing = tokio::task::block_in_place(|| OutputFolder::of(self.store.home(), &id).listing());
                let within =
                    listing.ok().and_then(|it| path_within(&it.path, path).or(path_within(&output.path, path)));
                if let Some(within) = within
                    && let Some(archive) = archive_of_output(self.store, &id, &within).await?
                {
                    return Ok(Some(archive.bytes));
                }
            }
        }
        Ok(None)
    }

    /// Fails where [`Self::write`] would before it reads anything.
    pub async fn check_write(&self, location: &FileLocation, name: &str) -> Result<()> {
        self.prepare_write(location, name).await.map(drop)
    }

    /// The container to write to, the folder in it, and the name that the archive's top gets there.
    async fn prepare_write(&self, location: &FileLocation, name: &str) -> Result<(Access, String, String)> {
        let access = self.access(&location.holder).await?.ok_or_else(not_running)?;
        let life = access.engine.find_container(&access.container).await?.map(|container| container.life);
        if access.volume.is_none() && life != Some(Life::Running) {
            return Err(not_running());
        }
        let (folder, name) = place_for(&access, &location.path, name).await?;
        // Podman writes to a stopped container's mounts from outside, where none is read-only. It picks the mount by
        // the folder's name alone, as this does.
        if access.engine.file_rules(&access.container).await?.is_read_only(&folder) {
            return Err(Diagnostic::invalid(format!("{} is read-only", quote(&folder)), "copy it to another folder"));
        }
        Ok((access, folder, name))
    }

    /// Unpacks an archive at a location. If a folder is there, the archive's top goes into it as `name`, or with an empty
    /// name is merged with it.
    pub async fn write(&self, location: &FileLocation, name: &str, archive: ByteStream) -> Result<()> {
        let (access, folder, name) = self.prepare_write(location, name).await?;
        let Access { engine, container, volume } = &access;
        let owner = match volume {
            Some(_) => engine.owner_of(container, &folder).await?,
            None => engine.user_of(container, &engine.file_rules(container).await?).await?,
        };

        let limit = self.owners_room(engine, volume.as_ref()).await?;
        let room = self.room();
        let file = self.spool()?;
        let spooled = consume(archive, move |archive| {
            let mut writer = ArchiveWriter::new(&file, &name).owned_by(owner.id, owner.group);
            let mut bytes = 0_u64;
            read_archive(room.guard(archive), &mut |entry: Entry<'_>| {
                bytes = bytes.saturating_add(if let EntryKind::File { size, .. } = entry.kind { size } else { 0 });
                if bytes > limit { Err(too_large(limit)) } else { writer.add(entry) }
            })?;
            writer.finish().map(|()| file)
        });
        let file = spooled.await.map_err(not_copied)?;

        let written = engine.upload(container, &folder, stream_of(file)).await.map_err(refused);
        if let Some(kept) = volume.clone().filter(|kept| kept.jobs.is_empty()) {
            Volumes { store: self.store, engine }.remeasure(kept).await?;
        }
        written
    }

    /// What the owner of a volume may still keep.
    async fn owners_room(&self, engine: &Engine, volume: Option<&KeptVolume>) -> Result<u64> {
        let Some(kept) = volume else { return Ok(u64::MAX) };
        let Some(limit) = disk_limit_of(self.store, &self.config.data, &kept.owner)? else { return Ok(u64::MAX) };
        // The record of a volume that a job has is from before that job.
        let now = Volumes { store: self.store, engine }.measured(NO_JOB, kept.clone()).await?;
        Ok(limit.saturating_sub(self.store.kept_bytes(&kept.owner)? + now.bytes.saturating_sub(kept.bytes)))
    }
}

fn too_large(room: u64) -> io::Error {
    let cure = "free some with `berth volume remove` or `berth output remove`, or have an admin raise the limit";
    io::Error::other(format!("the volume's owner has {} of their disk limit left; {cure}", Size(room)))
}

/// The folder in which an archive is unpacked, and the name that its top gets there.
async fn place_for(access: &Access, path: &str, name: &str) -> Result<(String, String)> {
    if !name.is_empty() && (name.contains('/') || berth_files::path_fault(name).is_some()) {
        return Err(Diagnostic::invalid(format!("{} cannot name a file", quote(name)), "give a name without `/`"));
    }
    let absolute = access.absolute(path).await?;
    let absolute = match access.locate(&absolute).await? {
        Some(Located { path, is_folder: true }) => return Ok((path, name.into())),
        Some(Located { path, .. }) => path,
        None => absolute,
    };
    let (parent, name) = absolute.rsplit_once('/').unwrap_or_default();
    let parent = access.locate(if parent.is_empty() { "/" } else { parent }).await?;
    let parent = parent.filter(|parent| parent.is_folder && !path.ends_with('/')).ok_or_else(|| {
        let error = Diagnostic::new(Code::NotFound, format!("there is no folder for {}", quote(path)));
        error.with_help("name a folder that exists, or a new name in one with no `/` at its end")
    })?;
    Ok((parent.path, name.into()))
}

fn no_such_output(job: &str, ops: &[(usize, OpState)], path: &str) -> Diagnostic {
    let outputs = ops.iter().flat_map(|(_, op)| &op.outputs).filter(|it| it.status != OutputStatus::Waiting);
    let outputs = Vec::from_iter(outputs.take(8).map(|output| format!("{} ({})", output.path, output.status.name())));
    let help = match outputs.is_empty() {
        true => "only what an op lists in `outputs` stays once it has ended".into(),
        false => format!("its outputs are {}", outputs.join(", ")),
    };
    let message = format!("job {job} has no running container, and the node has no output of it at {}", quote(path));
    Diagnostic::new(Code::NotFound, message).with_help(help)
}
