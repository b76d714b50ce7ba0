//! Answers the requests of SFTP version 3.

use crate::attributes::Attributes;
use crate::error::{EEXIST, EINVAL, Error, Result};
use crate::linux::{self, CWD, File, Links, NameRoom, Path, Stat, Target};
use crate::listing::long_name;
use crate::protocol::{EXTENDED, Fields, INIT};
use crate::reply::Reply;
use crate::{Server, paths};

const OPEN: u8 = 3;
const CLOSE: u8 = 4;
const READ: u8 = 5;
const WRITE: u8 = 6;
const LSTAT: u8 = 7;
const FSTAT: u8 = 8;
const SETSTAT: u8 = 9;
const FSETSTAT: u8 = 10;
const OPENDIR: u8 = 11;
const READDIR: u8 = 12;
const REMOVE: u8 = 13;
const MKDIR: u8 = 14;
const RMDIR: u8 = 15;
const REALPATH: u8 = 16;
const STAT: u8 = 17;
const RENAME: u8 = 18;
const READLINK: u8 = 19;
const SYMLINK: u8 = 20;

const HANDLE: u8 = 102;
const NAME: u8 = 104;
const ATTRS: u8 = 105;

impl Fields<'_> {
    pub fn path(&mut self) -> Result<Path> {
        Path::new(self.string()?)
    }
}

impl Reply {
    /// Sends one name, with no attributes.
    pub fn name(&mut self, name: &[u8]) -> Result {
        self.begin(NAME)?.u32(1)?.string(name)?.string(name)?.u32(0)?.send()
    }

    fn stat(&mut self, stat: &Stat) -> Result {
        self.begin(ATTRS)?.attributes(stat)?.send()
    }

    /// Sends a folder's next entries.
    fn entries(&mut self, folder: &File) -> Result {
        let mut room = NameRoom::new();
        let names = folder.next_names(&mut room)?.ok_or(Error::EndOfFile)?;
        let blank = self.begin(NAME)?.blank()?;
        let mut count = 0;
        for name in names {
            self.string(name)?;
            match folder.stat_at(&Path::new(name)?, Links::NoFollow) {
                Ok(stat) => self.string(&long_name(name, &stat)?)?.attributes(&stat)?,
                // It is listed all the same, since clients take a packet with no entries for the folder's end.
                Err(_) => self.string(name)?.u32(0)?,
            };
            count += 1;
        }
        self.fill(blank, count);
        self.send()
    }
}

/// The kernel's flags for those of an [`OPEN`].
fn open_flags(flags: u32) -> usize {
    let access = match flags & 0b11 {
        0b11 => linux::O_RDWR,
        0b10 => linux::O_WRONLY,
        _ => linux::O_RDONLY,
    };
    let others = [(0x04, linux::O_APPEND), (0x08, linux::O_CREAT), (0x10, linux::O_TRUNC), (0x20, linux::O_EXCL)];
    others.into_iter().filter(|(bit, _)| flags & bit != 0).fold(access, |all, (_, flag)| all | flag)
}

/// Version 3's rename never replaces a file.
fn rename_to_free_name(old: &Path, new: &Path) -> Result {
    match linux::rename(old, new, linux::RENAME_NOREPLACE) {
        // Some file systems do not know the flag.
        Err(EINVAL) if CWD.stat_at(new, Links::NoFollow).is_ok() => Err(EEXIST),
        Err(EINVAL) => linux::rename(old, new, 0),
        outcome => outcome,
    }
}

impl Server {
    /// Does what a request asks, and sends the reply. If it fails, the caller sends the error.
    pub fn answer(&mut self, kind: u8, fields: &mut Fields<'_>) -> Result {
        let Self { handles, reply, .. } = self;
        match kind {
            INIT => self.greet(),
            EXTENDED => self.answer_extension(fields),
            OPEN => {
                let path = fields.path()?;
                let flags = open_flags(fields.u32()?);
                let mode = Attributes::read(fields)?.mode.unwrap_or(0o666);
                let handle = handles.add(|| CWD.open_with_mode(&path, flags, mode))?;
                reply.begin(HANDLE)?.string(&handle)?.send()
            }
            OPENDIR => {
                let handle = handles.add(|| CWD.open(&fields.path()?, linux::O_DIRECTORY))?;
                reply.begin(HANDLE)?.string(&handle)?.send()
            }
            CLOSE => reply.status(handles.take(fields.string()?)?.close()),
            READ => reply.data(handles.get(fields.string()?)?, fields.u64()?, fields.u32()?.into()).map(drop),
            WRITE => {
                let file = handles.get(fields.string()?)?;
                let offset = fields.u64()?;
                reply.status(file.write_all_at(fields.string()?, offset))
            }
            READDIR => reply.entries(handles.get(fields.string()?)?),
            STAT => reply.stat(&CWD.stat_at(&fields.path()?, Links::Follow)?),
            LSTAT => reply.stat(&CWD.stat_at(&fields.path()?, Links::NoFollow)?),
            FSTAT => reply.stat(&handles.get(fields.string()?)?.stat()?),
            SETSTAT => {
                let path = fields.path()?;
                reply.status(Attributes::read(fields)?.apply(Target::Path(&path, Links::Follow)))
            }
            FSETSTAT => {
                let file = handles.get(fields.string()?)?;
                reply.status(Attributes::read(fields)?.apply(Target::File(file)))
            }
            MKDIR => reply.status(linux::make_folder(&fields.path()?, Attributes::read(fields)?.mode.unwrap_or(0o777))),
            REMOVE => reply.status(linux::remove(&fields.path()?, 0)),
            RMDIR => reply.status(linux::remove(&fields.path()?, linux::AT_REMOVEDIR)),
            RENAME => reply.status(rename_to_free_name(&fields.path()?, &fields.path()?)),
            REALPATH => reply.name(&paths::resolve(fields.string()?)?),
            READLINK => reply.name(&linux::read_link(&fields.path()?)?),
            // OpenSSH sends the target first, against the draft, and other clients have followed it.
            SYMLINK => reply.status(linux::symlink(&fields.path()?, &fields.path()?)),
            _ => Err(Error::Unsupported),
        }
    }
}
