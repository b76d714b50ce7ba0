//! Why a request failed, and how SFTP says so.

use crate::protocol::{NO_SUCH_FILE, PERMISSION_DENIED, Truncated};

const EOF: u32 = 1;
const FAILURE: u32 = 4;
const BAD_MESSAGE: u32 = 5;
const OP_UNSUPPORTED: u32 = 8;

pub type Result<T = ()> = core::result::Result<T, Error>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Error {
    /// An error number of the kernel's. Both processors have the same ones.
    System(usize),
    EndOfFile,
    BadMessage,
    Unsupported,
    NotRegular,
    TooDeep,
}

pub const EPERM: Error = Error::System(1);
pub const ENOENT: Error = Error::System(2);
pub const EBADF: Error = Error::System(9);
pub const EACCES: Error = Error::System(13);
pub const EEXIST: Error = Error::System(17);
pub const ENOTDIR: Error = Error::System(20);
pub const EINVAL: Error = Error::System(22);
pub const EMFILE: Error = Error::System(24);
pub const ENOSPC: Error = Error::System(28);
pub const ENAMETOOLONG: Error = Error::System(36);
pub const ELOOP: Error = Error::System(40);

impl From<Truncated> for Error {
    fn from(_: Truncated) -> Self {
        Self::BadMessage
    }
}

impl Error {
    /// The code and the message of a status packet.
    pub fn status(self) -> (u32, &'static str) {
        match self {
            Self::EndOfFile => (EOF, "End of file"),
            Self::BadMessage => (BAD_MESSAGE, "Bad message"),
            Self::Unsupported => (OP_UNSUPPORTED, "Operation not supported"),
            Self::NotRegular => (FAILURE, "Not a regular file"),
            Self::TooDeep => (FAILURE, "Folders are nested too deeply"),
            ENOENT => (NO_SUCH_FILE, "No such file or directory"),
            ENOTDIR => (NO_SUCH_FILE, "Not a directory"),
            ELOOP => (NO_SUCH_FILE, "Too many levels of symbolic links"),
            EPERM => (PERMISSION_DENIED, "Operation not permitted"),
            EACCES => (PERMISSION_DENIED, "Permission denied"),
            Self::System(30) => (PERMISSION_DENIED, "Read-only file system"),
            EBADF => (FAILURE, "Invalid handle"),
            EEXIST => (FAILURE, "File exists"),
            EINVAL => (FAILURE, "Invalid argument"),
            EMFILE => (FAILURE, "Too many open files"),
            ENOSPC => (FAILURE, "No space left on device"),
            ENAMETOOLONG => (FAILURE, "File name too long"),
            Self::System(5) => (FAILURE, "Input/output error"),
            Self::System(18) => (FAILURE, "Invalid cross-device link"),
            Self::System(21) => (FAILURE, "Is a directory"),
            Self::System(39) => (FAILURE, "Directory not empty"),
            Self::System(_) => (FAILURE, "Failure"),
        }
    }
}
