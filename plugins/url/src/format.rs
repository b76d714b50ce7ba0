//! The formats of archive, by their names and by the endings of their files.

use berth_sdk::resource::Archive;

/// What `archive` may name. Each is also the ending of such a file, and the first that fits a file counts.
pub const FORMATS: [&str; 16] = [
    "zip", "tar", "tar.gz", "tgz", "tar.zst", "tzst", "tar.xz", "txz", "tar.bz2", "tbz2", "tar-gzip", "tar-zstd", "gz",
    "gzip", "zst", "zstd",
];

/// The format that one of [`FORMATS`] stands for.
pub fn named(name: &str) -> Option<Archive> {
    Some(match name {
        "zip" => Archive::Zip,
        "tar" => Archive::Tar,
        "tar.gz" | "tgz" | "tar-gzip" => Archive::TarGzip,
        "tar.zst" | "tzst" | "tar-zstd" => Archive::TarZstd,
        "tar.xz" | "txz" => Archive::Other("tar-xz".into()),
        "tar.bz2" | "tbz2" => Archive::Other("tar-bzip2".into()),
        "gz" | "gzip" => Archive::Gzip,
        "zst" | "zstd" => Archive::Zstd,
        _ => return None,
    })
}

/// The format that a file's ending stands for.
pub fn of_file(file_name: &str) -> Option<Archive> {
    let file_name = file_name.to_ascii_lowercase();
    named(FORMATS.iter().find(|ending| file_name.ends_with(&format!(".{ending}")))?)
}

pub fn holds_one_file(format: &Archive) -> bool {
    matches!(format, Archive::Gzip | Archive::Zstd)
}

/// The name of a compressed file's content, as `gunzip` gives it.
pub fn unpacked_name(file_name: &str) -> &str {
    let is_compression = |ending: &str| named(&ending.to_ascii_lowercase()).is_some_and(|it| holds_one_file(&it));
    match file_name.rsplit_once('.') {
        Some((stem, ending)) if !stem.is_empty() && is_compression(ending) => stem,
        _ => file_name,
    }
}
