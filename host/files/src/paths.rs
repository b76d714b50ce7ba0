//! The rules for a path within a tree, and for a link's target.

const MAX_PATH_BYTES: usize = 2048;
const MAX_SEGMENT_BYTES: usize = 255;
pub const MAX_DEPTH: usize = 64;

/// What is wrong with a path, as the rest of a sentence about it.
pub fn path_fault(path: &str) -> Option<&'static str> {
    match path {
        _ if path.starts_with('/') => Some("is absolute"),
        _ if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) => {
            Some("has an empty, `.` or `..` part")
        }
        _ if path.contains('\0') => Some("holds a NUL character"),
        _ if path.split('/').any(|segment| segment.len() > MAX_SEGMENT_BYTES) => Some("has a part of over 255 bytes"),
        _ if path.len() > MAX_PATH_BYTES || path.split('/').count() > MAX_DEPTH => {
            Some("passes 2,048 bytes or 64 levels")
        }
        _ => None,
    }
}

/// Whether the symbolic link at `path` stays inside its tree. Its target may have `..` only at the start, since a later
/// one could climb out of another link.
pub fn stays_inside(path: &str, target: &str) -> bool {
    let segments = || target.split('/').filter(|segment| !matches!(*segment, "" | "."));
    let climbs = segments().take_while(|segment| *segment == "..").count();
    let is_relative = !target.is_empty() && !target.starts_with('/');
    is_relative && climbs <= path.matches('/').count() && segments().skip(climbs).all(|segment| segment != "..")
}

/// A name as text. A byte that is not UTF-8 becomes `%` and its hex digits, so that its file is not lost.
pub(crate) fn name_as_text(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    text
}
