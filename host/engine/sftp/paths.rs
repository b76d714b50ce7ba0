//! Makes a client's path absolute and free of links. The kernel resolves it, and `/proc` tells where that led.

use core::fmt::Write;

use crate::error::{ENAMETOOLONG, ENOENT, Result};
use crate::linux::{self, CWD, O_PATH, Path, PathBuffer};

fn resolve_existing(path: &[u8]) -> Result<PathBuffer> {
    let file = CWD.open(&Path::new(if path.is_empty() { b"." } else { path })?, O_PATH)?;
    let mut link = PathBuffer::new();
    write!(link, "/proc/self/fd/{}", file.number()).map_err(|_| ENAMETOOLONG)?;
    linux::read_link(&Path::new(&link)?)
}

/// The last component need not exist, since a client asks about a folder before it makes it.
pub fn resolve(mut path: &[u8]) -> Result<PathBuffer> {
    match resolve_existing(path) {
        Err(ENOENT) => {}
        outcome => return outcome,
    }
    while let Some(shorter) = path.strip_suffix(b"/") {
        path = shorter;
    }
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let mut resolved = resolve_existing(path.strip_suffix(name).unwrap_or_default())?;
    if !resolved.ends_with(b"/") {
        resolved.push(b"/")?;
    }
    resolved.push(name)?;
    Ok(resolved)
}

/// Does the same, with `home` in place of a first component of `~`.
pub fn expand(path: &[u8], home: &[u8]) -> Result<PathBuffer> {
    let Some(rest) = path.strip_prefix(b"~").filter(|rest| matches!(rest, [] | [b'/', ..])) else {
        return resolve(path);
    };
    let mut expanded = PathBuffer::new();
    expanded.push(home)?;
    expanded.push(rest)?;
    resolve(&expanded)
}
