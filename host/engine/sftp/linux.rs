//! The server's system calls, for x86-64 and ARM64.

use crate::buffer::Buffer;
use crate::error::{EINVAL, ENAMETOOLONG, ENOSPC, Error, Result};
use crate::protocol::MAX_PATH_BYTES;
use crate::syscall::{self, AT_FDCWD, EINTR};

const fn by_processor(x86_64: usize, arm64: usize) -> usize {
    if cfg!(target_arch = "x86_64") { x86_64 } else { arm64 }
}

const READ: usize = by_processor(0, 63);
const WRITE: usize = by_processor(1, 64);
const CLOSE: usize = by_processor(3, 57);
const PREAD: usize = by_processor(17, 67);
const PWRITE: usize = by_processor(18, 68);
const NANOSLEEP: usize = by_processor(35, 101);
const FSYNC: usize = by_processor(74, 82);
const FTRUNCATE: usize = by_processor(77, 46);
const FCHMOD: usize = by_processor(91, 52);
const SETFSUID: usize = by_processor(122, 151);
const SETFSGID: usize = by_processor(123, 152);
const FSTATFS: usize = by_processor(138, 44);
const GETDENTS: usize = by_processor(217, 61);
const CLOCK_GETTIME: usize = by_processor(228, 113);
const OPENAT: usize = by_processor(257, 56);
const MKDIRAT: usize = by_processor(258, 34);
const FCHOWNAT: usize = by_processor(260, 54);
const UNLINKAT: usize = by_processor(263, 35);
const LINKAT: usize = by_processor(265, 37);
const SYMLINKAT: usize = by_processor(266, 36);
const READLINKAT: usize = by_processor(267, 78);
const FCHMODAT: usize = by_processor(268, 53);
const UTIMENSAT: usize = by_processor(280, 88);
const RENAMEAT2: usize = by_processor(316, 276);
const STATX: usize = by_processor(332, 291);

pub const O_RDONLY: usize = 0;
pub const O_WRONLY: usize = 1;
pub const O_RDWR: usize = 2;
pub const O_CREAT: usize = 0o100;
pub const O_EXCL: usize = 0o200;
pub const O_TRUNC: usize = 0o1000;
pub const O_APPEND: usize = 0o2000;
pub const O_DIRECTORY: usize = by_processor(0o200_000, 0o40_000);
pub const O_NOFOLLOW: usize = by_processor(0o400_000, 0o100_000);
pub const O_PATH: usize = 0o10_000_000;
const O_NOCTTY: usize = 0o400;
const O_NONBLOCK: usize = 0o4000;
pub const AT_REMOVEDIR: usize = 0x200;
const AT_EMPTY_PATH: usize = 0x1000;
pub const RENAME_NOREPLACE: usize = 1;

pub const S_IFMT: u16 = 0o170_000;
pub const S_IFDIR: u16 = 0o040_000;
pub const S_IFREG: u16 = 0o100_000;
pub const S_IFLNK: u16 = 0o120_000;

pub const NANOSECONDS_A_SECOND: i64 = 1_000_000_000;

/// Makes a call, and makes it again if a signal interrupts it.
///
/// # Safety
/// As for [`syscall::call`].
unsafe fn call(number: usize, arguments: [usize; 5]) -> Result<usize> {
    loop {
        // SAFETY: the caller answers for the memory.
        match unsafe { syscall::call(number, arguments) } {
            Err(EINTR) => {}
            outcome => return outcome.map_err(Error::System),
        }
    }
}

/// A path as the kernel takes it: with a zero at its end, and none before.
pub struct Path(Buffer<{ MAX_PATH_BYTES + 1 }>);

impl Path {
    pub fn new(bytes: &[u8]) -> Result<Self> {
        if bytes.contains(&0) {
            return Err(EINVAL);
        }
        let mut path = Buffer::new();
        path.push(bytes)?;
        path.push(&[0])?;
        Ok(Self(path))
    }

    fn address(&self) -> usize {
        self.0.as_ptr() as usize
    }
}

/// Whether a call acts on a link at the end of its path, or on what the link leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Follow = 0,
    NoFollow = 0x100,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Timestamp {
    pub seconds: i64,
    nanoseconds: u32,
    _reserved: u32,
}

impl Timestamp {
    pub fn in_nanoseconds(self) -> i64 {
        self.seconds.saturating_mul(NANOSECONDS_A_SECOND).saturating_add(self.nanoseconds.into())
    }
}

/// The kernel's `struct statx`, which is the same on all processors.
#[derive(Default)]
#[repr(C)]
pub struct Stat {
    _head: [u64; 2],
    pub links: u32,
    pub user: u32,
    pub group: u32,
    pub mode: u16,
    pub inode: u64,
    pub size: u64,
    _blocks_and_mask: [u64; 2],
    pub accessed: Timestamp,
    _born: Timestamp,
    pub changed: Timestamp,
    pub modified: Timestamp,
    _special_device: u64,
    pub device: u64,
    _rest: [u64; 14],
}

const _: () = assert!(size_of::<Stat>() == 256);

impl Stat {
    pub fn kind(&self) -> u16 {
        self.mode & S_IFMT
    }
}

/// The kernel's `struct statfs`.
#[derive(Default)]
#[repr(C)]
pub struct FileSystem {
    _kind: u64,
    pub block_bytes: u64,
    pub blocks: u64,
    pub free_blocks: u64,
    pub available_blocks: u64,
    pub inodes: u64,
    pub free_inodes: u64,
    pub id: u64,
    pub max_name_bytes: u64,
    pub fragment_bytes: u64,
    pub flags: u64,
    _rest: [u64; 4],
}

/// An open file or folder. It is closed when it is dropped.
pub struct File(usize);

/// The working folder, from which a client's relative paths start.
pub static CWD: File = File(AT_FDCWD);

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: it takes no address.
        unsafe { syscall::call(CLOSE, [self.0, 0, 0, 0, 0]) }.ok();
    }
}

impl File {
    pub fn number(&self) -> usize {
        self.0
    }

    /// Closes the file. Some file systems report a failed write only now.
    pub fn close(self) -> Result {
        let file = core::mem::ManuallyDrop::new(self);
        // SAFETY: it takes no address.
        unsafe { syscall::call(CLOSE, [file.0, 0, 0, 0, 0]) }.map(drop).map_err(Error::System)
    }

    pub fn open(&self, path: &Path, flags: usize) -> Result<Self> {
        self.open_with_mode(path, flags, 0)
    }

    /// It never waits, as it would for the other end of a pipe. `mode` is for a file that it creates.
    pub fn open_with_mode(&self, path: &Path, flags: usize, mode: u32) -> Result<Self> {
        // SAFETY: the path is a C string.
        unsafe { call(OPENAT, [self.0, path.address(), flags | O_NONBLOCK | O_NOCTTY, mode as usize, 0]) }.map(Self)
    }

    pub fn stat(&self) -> Result<Stat> {
        self.statx(&Path::new(b"")?, AT_EMPTY_PATH)
    }

    pub fn stat_at(&self, path: &Path, links: Links) -> Result<Stat> {
        self.statx(path, links as usize)
    }

    fn statx(&self, path: &Path, flags: usize) -> Result<Stat> {
        const STATX_BASIC_STATS: usize = 0x7ff;
        let mut stat = Stat::default();
        // SAFETY: the path is a C string, and `stat` has the size that the kernel writes.
        unsafe { call(STATX, [self.0, path.address(), flags, STATX_BASIC_STATS, &raw mut stat as usize]) }?;
        Ok(stat)
    }

    pub fn file_system(&self) -> Result<FileSystem> {
        let mut facts = FileSystem::default();
        // SAFETY: `facts` has the size that the kernel writes.
        unsafe { call(FSTATFS, [self.0, &raw mut facts as usize, 0, 0, 0]) }?;
        Ok(facts)
    }

    /// Gives how many bytes it has read, which is 0 at the file's end.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<usize> {
        // SAFETY: the address and the length are those of one slice.
        unsafe { call(PREAD, [self.0, bytes.as_mut_ptr() as usize, bytes.len(), offset as usize, 0]) }
    }

    pub fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> Result {
        while !bytes.is_empty() {
            // SAFETY: the address and the length are those of one slice.
            let count = unsafe { call(PWRITE, [self.0, bytes.as_ptr() as usize, bytes.len(), offset as usize, 0]) }?;
            bytes = bytes.get(count..).filter(|_| count > 0).ok_or(ENOSPC)?;
            offset = offset.saturating_add(count as u64);
        }
        Ok(())
    }

    pub fn sync(&self) -> Result {
        // SAFETY: it takes no address.
        unsafe { call(FSYNC, [self.0, 0, 0, 0, 0]) }.map(drop)
    }

    pub fn set_size(&self, size: u64) -> Result {
        // SAFETY: it takes no address.
        unsafe { call(FTRUNCATE, [self.0, size as usize, 0, 0, 0]) }.map(drop)
    }

    /// Reads a folder's next entries. `None` at its end.
    pub fn next_names<'a>(&self, room: &'a mut NameRoom) -> Result<Option<Names<'a>>> {
        // SAFETY: the address and the length are those of one array.
        let count = unsafe { call(GETDENTS, [self.0, room.0.as_mut_ptr() as usize, room.0.len(), 0, 0]) }?;
        Ok(room.0.get(..count).filter(|records| !records.is_empty()).map(Names))
    }

    /// Calls `visit` with each name in a folder but `.` and `..`.
    pub fn for_each_name(&self, mut visit: impl FnMut(&[u8]) -> Result) -> Result {
        let mut room = NameRoom::new();
        while let Some(names) = self.next_names(&mut room)? {
            names.filter(|name| !matches!(*name, b"." | b"..")).try_for_each(&mut visit)?;
        }
        Ok(())
    }
}

/// Room for a few hundred of the kernel's `struct linux_dirent64`.
#[repr(align(8))]
pub struct NameRoom([u8; 8192]);

impl NameRoom {
    pub fn new() -> Self {
        Self([0; _])
    }
}

pub struct Names<'a>(&'a [u8]);

impl<'a> Iterator for Names<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        const LENGTH_AT: usize = 16;
        const NAME_AT: usize = 19;
        let length = u16::from_ne_bytes(*self.0.get(LENGTH_AT..)?.first_chunk()?);
        let (record, rest) = self.0.split_at_checked(length.into())?;
        self.0 = rest;
        record.get(NAME_AT..)?.split(|byte| *byte == 0).next()
    }
}

/// What a change of attributes applies to.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    File(&'a File),
    Path(&'a Path, Links),
}

impl Target<'_> {
    pub fn set_owner(self, user: u32, group: u32) -> Result {
        let (folder, path, flags) = match self {
            Self::File(file) => (file.0, c"".as_ptr() as usize, AT_EMPTY_PATH),
            Self::Path(path, links) => (AT_FDCWD, path.address(), links as usize),
        };
        // SAFETY: the path is a C string.
        unsafe { call(FCHOWNAT, [folder, path, user as usize, group as usize, flags]) }.map(drop)
    }

    /// It always follows a link, since Linux keeps no mode for one.
    pub fn set_mode(self, mode: u32) -> Result {
        match self {
            // SAFETY: it takes no address.
            Self::File(file) => unsafe { call(FCHMOD, [file.0, mode as usize, 0, 0, 0]) },
            // SAFETY: the path is a C string.
            Self::Path(path, _) => unsafe { call(FCHMODAT, [AT_FDCWD, path.address(), mode as usize, 0, 0]) },
        }
        .map(drop)
    }

    /// The times are seconds since the Unix epoch.
    pub fn set_times(self, accessed: u32, modified: u32) -> Result {
        let times: [[i64; 2]; 2] = [[accessed.into(), 0], [modified.into(), 0]];
        let (folder, path, flags) = match self {
            Self::File(file) => (file.0, 0, 0),
            Self::Path(path, links) => (AT_FDCWD, path.address(), links as usize),
        };
        // SAFETY: the path is a C string or null, and `times` is two of the kernel's `struct timespec`.
        unsafe { call(UTIMENSAT, [folder, path, &raw const times as usize, flags, 0]) }.map(drop)
    }
}

pub fn make_folder(path: &Path, mode: u32) -> Result {
    // SAFETY: the path is a C string.
    unsafe { call(MKDIRAT, [AT_FDCWD, path.address(), mode as usize, 0, 0]) }.map(drop)
}

pub fn remove(path: &Path, flags: usize) -> Result {
    // SAFETY: the path is a C string.
    unsafe { call(UNLINKAT, [AT_FDCWD, path.address(), flags, 0, 0]) }.map(drop)
}

pub fn rename(old: &Path, new: &Path, flags: usize) -> Result {
    // SAFETY: the paths are C strings.
    unsafe { call(RENAMEAT2, [AT_FDCWD, old.address(), AT_FDCWD, new.address(), flags]) }.map(drop)
}

pub fn hard_link(old: &Path, new: &Path) -> Result {
    // SAFETY: the paths are C strings.
    unsafe { call(LINKAT, [AT_FDCWD, old.address(), AT_FDCWD, new.address(), 0]) }.map(drop)
}

pub fn symlink(target: &Path, link: &Path) -> Result {
    // SAFETY: the paths are C strings.
    unsafe { call(SYMLINKAT, [target.address(), AT_FDCWD, link.address(), 0, 0]) }.map(drop)
}

pub type PathBuffer = Buffer<MAX_PATH_BYTES>;

pub fn read_link(path: &Path) -> Result<PathBuffer> {
    let mut room = [0_u8; MAX_PATH_BYTES + 1];
    // SAFETY: the path is a C string, and the address and the length are those of one array.
    let count = unsafe { call(READLINKAT, [AT_FDCWD, path.address(), room.as_mut_ptr() as usize, room.len(), 0]) }?;
    let mut target = PathBuffer::new();
    target.push(room.get(..count).ok_or(ENAMETOOLONG)?)?;
    Ok(target)
}

/// Fills `bytes` from standard input. `false` if that ends first.
pub fn read_input(mut bytes: &mut [u8]) -> bool {
    while !bytes.is_empty() {
        // SAFETY: the address and the length are those of one slice.
        let Ok(count @ 1..) = (unsafe { call(READ, [0, bytes.as_mut_ptr() as usize, bytes.len(), 0, 0]) }) else {
            return false;
        };
        bytes = bytes.get_mut(count..).unwrap_or_default();
    }
    true
}

pub fn write_output(mut bytes: &[u8]) -> Result {
    while !bytes.is_empty() {
        // SAFETY: the address and the length are those of one slice.
        let count = unsafe { call(WRITE, [1, bytes.as_ptr() as usize, bytes.len(), 0, 0]) }?;
        bytes = bytes.get(count..).unwrap_or_default();
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Clock {
    Real = 0,
    Monotonic = 1,
    /// The real time at the kernel's last tick. No file that changes now gets an earlier time.
    RealCoarse = 5,
}

impl Clock {
    /// The time in nanoseconds.
    pub fn now(self) -> i64 {
        let mut time = [0_i64; 2];
        // SAFETY: `time` is the kernel's `struct timespec`.
        unsafe { call(CLOCK_GETTIME, [self as usize, &raw mut time as usize, 0, 0, 0]) }.ok();
        let [seconds, nanoseconds] = time;
        seconds.saturating_mul(NANOSECONDS_A_SECOND).saturating_add(nanoseconds)
    }
}

pub fn sleep_a_millisecond() {
    let time: [i64; 2] = [0, 1_000_000];
    // SAFETY: `time` is the kernel's `struct timespec`.
    unsafe { call(NANOSLEEP, [&raw const time as usize, 0, 0, 0, 0]) }.ok();
}

/// Runs `work` with another user's rights to files. If this process may not change its user, it keeps its own rights.
pub fn with_rights_of<T>(user: u32, group: u32, work: impl FnOnce() -> T) -> T {
    // SAFETY: neither call takes an address. Each gives the id from before, whether or not it has changed it.
    let swap = |number, id| unsafe { call(number, [id, 0, 0, 0, 0]) }.unwrap_or(usize::MAX);
    let own_group = swap(SETFSGID, group as usize);
    let own_user = swap(SETFSUID, user as usize);
    let outcome = work();
    swap(SETFSUID, own_user);
    swap(SETFSGID, own_group);
    outcome
}
