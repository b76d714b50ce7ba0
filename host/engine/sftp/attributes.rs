//! A file's attributes, as SFTP sends them in either direction.

use crate::error::{Error, Result};
use crate::linux::{CWD, Links, O_WRONLY, S_IFLNK, Stat, Target, Timestamp};
use crate::protocol::Fields;
use crate::reply::Reply;

const SIZE: u32 = 1;
const OWNER: u32 = 2;
const MODE: u32 = 4;
const TIMES: u32 = 8;
const PERMISSION_BITS: u32 = 0o7777;

/// The attributes that a client wants a file to have.
pub struct Attributes {
    size: Option<u64>,
    /// The user and the group.
    owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    /// The times of the last access and the last modification.
    times: Option<(u32, u32)>,
}

impl Attributes {
    /// Extended attributes, which come last, are left unread.
    pub fn read(fields: &mut Fields<'_>) -> Result<Self> {
        let flags = fields.u32()?;
        let has = |flag| flags & flag != 0;
        Ok(Self {
            size: if has(SIZE) { Some(fields.u64()?) } else { None },
            owner: if has(OWNER) { Some((fields.u32()?, fields.u32()?)) } else { None },
            mode: if has(MODE) { Some(fields.u32()? & PERMISSION_BITS) } else { None },
            times: if has(TIMES) { Some((fields.u32()?, fields.u32()?)) } else { None },
        })
    }

    /// The order matters: a new size changes the times, and a new owner clears the mode's setuid bit.
    pub fn apply(&self, target: Target<'_>) -> Result {
        if let Target::Path(path, Links::NoFollow) = target
            && (self.size.is_some() || self.mode.is_some())
            && CWD.stat_at(path, Links::NoFollow)?.kind() == S_IFLNK
        {
            return Err(Error::Unsupported);
        }
        if let Some(size) = self.size {
            match target {
                Target::File(file) => file.set_size(size)?,
                Target::Path(path, _) => CWD.open(path, O_WRONLY)?.set_size(size)?,
            }
        }
        if let Some((user, group)) = self.owner {
            target.set_owner(user, group)?;
        }
        if let Some(mode) = self.mode {
            target.set_mode(mode)?;
        }
        if let Some((accessed, modified)) = self.times {
            target.set_times(accessed, modified)?;
        }
        Ok(())
    }
}

/// The nearest time that version 3 can express.
pub fn seconds(time: Timestamp) -> u32 {
    time.seconds.clamp(0, u32::MAX.into()) as u32
}

impl Reply {
    pub fn attributes(&mut self, stat: &Stat) -> Result<&mut Self> {
        self.u32(SIZE | OWNER | MODE | TIMES)?.u64(stat.size)?;
        self.u32(stat.user)?.u32(stat.group)?.u32(stat.mode.into())?;
        self.u32(seconds(stat.accessed))?.u32(seconds(stat.modified))
    }
}
