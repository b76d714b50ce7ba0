//! A key is any text, and neither a file's path nor a URL's is. This turns it into both.

use berth_sdk::http::{encode, encode_path};

/// Some tools write a few bytes, such as the word "placeholder", into the object that marks a folder.
const MAX_MARKER_BYTES: u64 = 4096;

/// Whether the object only stands for a folder. One that lacks the last slash is found out by the host.
pub fn is_folder_marker(key: &str, size: u64) -> bool {
    matches!(key.rsplit('/').next(), Some("" | ".")) && size <= MAX_MARKER_BYTES
}

/// The path that a file system would make of `name`, with `//`, `.` and `..` folded away.
///
/// A name that leads out, or that names a folder, comes back as it is, and the host refuses it.
pub fn file_path(name: &str) -> String {
    if matches!(name.rsplit('/').next(), Some("" | "." | "..")) {
        return name.into();
    }
    let mut parts = Vec::new();
    for part in name.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.is_empty() => return name.into(),
            ".." => parts.truncate(parts.len() - 1),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// An HTTP client would fold `.` and `..` away and fetch another object, so such a key has its slashes encoded too.
pub fn url_path(key: &str) -> String {
    if key.split('/').any(|part| matches!(part, "." | "..")) { encode(key) } else { encode_path(key) }
}

/// With its slash, or `model` would also find `model-old`.
pub fn as_prefix(key: &str) -> String {
    if key.is_empty() || key.ends_with('/') { key.into() } else { format!("{key}/") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_folded_for_a_path_and_kept_whole_in_a_url() {
        for (key, path, in_url) in [
            ("a b/c", "a b/c", "a%20b/c"),
            ("/a//b", "a/b", "/a//b"),
            ("./a/../b", "b", ".%2Fa%2F..%2Fb"),
            ("a/../../b", "a/../../b", "a%2F..%2F..%2Fb"),
            ("a/", "a/", "a/"),
        ] {
            assert_eq!((&*file_path(key), &*url_path(key)), (path, in_url));
        }
    }
}
