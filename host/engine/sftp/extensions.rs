//! Announces and answers the extensions: those in OpenSSH's `PROTOCOL` file, and Berth's own.

use crate::attributes::Attributes;
use crate::error::{EINVAL, Error, Result};
use crate::handles::MAX_HANDLES;
use crate::linux::{self, CWD, File, Links, O_PATH, Target};
use crate::protocol::{EXTENDED_REPLY, FETCH, Fields, MAX_PACKET_BYTES, PROTOCOL_VERSION, SURVEY, VERSION};
use crate::reply::{MAX_DATA_BYTES, Reply};
use crate::{Server, paths};

type Answer = fn(&mut Server, &mut Fields<'_>) -> Result;

/// Each extension's name, its version, and the function that answers it.
const EXTENSIONS: [(&[u8], &[u8], Answer); 11] = [
    (b"posix-rename@openssh.com", b"1", Server::posix_rename),
    (b"statvfs@openssh.com", b"2", Server::statvfs),
    (b"fstatvfs@openssh.com", b"2", Server::fstatvfs),
    (b"hardlink@openssh.com", b"1", Server::hardlink),
    (b"fsync@openssh.com", b"1", Server::fsync),
    (b"lsetstat@openssh.com", b"1", Server::lsetstat),
    (b"limits@openssh.com", b"1", Server::limits),
    (b"expand-path@openssh.com", b"1", Server::expand_path),
    (b"copy-data", b"1", Server::copy_data),
    (SURVEY, b"1", Server::survey),
    (FETCH, b"1", Server::fetch),
];

impl Reply {
    fn file_system(&mut self, file: &File) -> Result {
        const READ_ONLY_AND_NO_SETUID: u64 = 0b11;
        let facts = file.file_system()?;
        self.begin(EXTENDED_REPLY)?.u64(facts.block_bytes)?.u64(facts.fragment_bytes)?;
        self.u64(facts.blocks)?.u64(facts.free_blocks)?.u64(facts.available_blocks)?;
        // Linux keeps no inodes for root, so all that are free are available.
        self.u64(facts.inodes)?.u64(facts.free_inodes)?.u64(facts.free_inodes)?;
        self.u64(facts.id)?.u64(facts.flags & READ_ONLY_AND_NO_SETUID)?.u64(facts.max_name_bytes)?.send()
    }
}

impl Server {
    /// Answers an `INIT`. Two may come: the host's, which checks that the server runs, and then a client's.
    pub fn greet(&mut self) -> Result {
        self.reply.id = PROTOCOL_VERSION;
        self.reply.begin(VERSION)?;
        for (name, version, _) in EXTENSIONS {
            self.reply.string(name)?.string(version)?;
        }
        self.reply.send()
    }

    pub fn answer_extension(&mut self, fields: &mut Fields<'_>) -> Result {
        let wanted = fields.string()?;
        let (_, _, answer) = EXTENSIONS.iter().find(|(name, ..)| *name == wanted).ok_or(Error::Unsupported)?;
        answer(self, fields)
    }

    fn posix_rename(&mut self, fields: &mut Fields<'_>) -> Result {
        self.reply.status(linux::rename(&fields.path()?, &fields.path()?, 0))
    }

    fn statvfs(&mut self, fields: &mut Fields<'_>) -> Result {
        self.reply.file_system(&CWD.open(&fields.path()?, O_PATH)?)
    }

    fn fstatvfs(&mut self, fields: &mut Fields<'_>) -> Result {
        self.reply.file_system(self.handles.get(fields.string()?)?)
    }

    fn hardlink(&mut self, fields: &mut Fields<'_>) -> Result {
        self.reply.status(linux::hard_link(&fields.path()?, &fields.path()?))
    }

    fn fsync(&mut self, fields: &mut Fields<'_>) -> Result {
        self.reply.status(self.handles.get(fields.string()?)?.sync())
    }

    fn lsetstat(&mut self, fields: &mut Fields<'_>) -> Result {
        let path = fields.path()?;
        self.reply.status(Attributes::read(fields)?.apply(Target::Path(&path, Links::NoFollow)))
    }

    fn limits(&mut self, _: &mut Fields<'_>) -> Result {
        self.reply.begin(EXTENDED_REPLY)?.u64(MAX_PACKET_BYTES as u64)?;
        self.reply.u64(MAX_DATA_BYTES as u64)?.u64(MAX_DATA_BYTES as u64)?.u64(MAX_HANDLES as u64)?.send()
    }

    fn expand_path(&mut self, fields: &mut Fields<'_>) -> Result {
        self.reply.name(&paths::expand(fields.string()?, self.home)?)
    }

    /// Copies between two open files. A length of 0 means all the rest.
    fn copy_data(&mut self, fields: &mut Fields<'_>) -> Result {
        let source = self.handles.get(fields.string()?)?;
        let source_offset = fields.u64()?;
        let wanted = fields.u64()?;
        let target = self.handles.get(fields.string()?)?;
        let target_offset = fields.u64()?;
        if source.number() == target.number() {
            return Err(EINVAL);
        }
        // The size is taken once, so that copying a file onto its own end comes to an end.
        let length = if wanted == 0 { source.stat()?.size.saturating_sub(source_offset) } else { wanted };
        let scratch = self.reply.begin(EXTENDED_REPLY)?.spare();
        let mut done = 0;
        while done < length {
            let room = scratch.get_mut(..MAX_DATA_BYTES.min((length - done) as usize)).unwrap_or_default();
            let count = source.read_at(room, source_offset.saturating_add(done))?;
            let bytes = room.get(..count).filter(|bytes| !bytes.is_empty()).ok_or(Error::EndOfFile)?;
            target.write_all_at(bytes, target_offset.saturating_add(done))?;
            done += count as u64;
        }
        self.reply.status(Ok(()))
    }
}
