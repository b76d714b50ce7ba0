//! Gives each file of an output its place, and another name to one that its container's end has cut short.
//!
//! Invariant: no file is left out. A doubtful one only does not replace what the store has.

use std::collections::{BTreeSet, HashMap};

use berth_data::Listing;
use berth_files::WrittenFile;
use berth_job::quote;
use berth_job::state::OpState;
use berth_publish::{Destination, FileSource, LocalFile, PublishError};
use futures_util::future::try_join_all;

use super::op::container_end;

/// A file may have been cut short if it was written this many seconds before a bad end, or fewer.
const LAST_SECONDS: u64 = 5;
/// How many of those files are compared with what the store has: in all, and at once.
const MAX_COMPARED: usize = 1024;
const COMPARED_AT_ONCE: usize = 16;
/// The exit code after SIGTERM.
const TERMINATED: i32 = 143;
const PARTIAL: &str = ".partial";

/// A file's path below the destination. A folder's content goes there, and a lone file goes there under its name.
pub(super) fn place_of(root: &str, path: &str) -> String {
    if path.is_empty() { root.rsplit('/').next().unwrap_or(root) } else { path }.into()
}

/// A place at which two outputs have different files.
pub(super) fn clash(one: &Listing, other: &Listing) -> Option<String> {
    let digests =
        HashMap::<_, _>::from_iter(one.files.iter().map(|file| (place_of(&one.path, &file.path), &file.sha256)));
    let mut places = other.files.iter().map(|file| (place_of(&other.path, &file.path), &file.sha256));
    places.find(|(place, digest)| digests.get(place).is_some_and(|first| first != digest)).map(|(place, _)| place)
}

/// Whether a file's size shows that it was cut short, when the store has an earlier version with `stored` bytes.
///
/// A program that fails, or is asked to stop, may still save a whole file that is a little smaller. One that is killed cannot.
fn is_too_short(size: u64, stored: u64, exit_code: Option<i32>) -> bool {
    let had_no_notice = exit_code.is_none_or(|code| code > 128 && code != TERMINATED);
    size < if had_no_notice { stored } else { stored - stored / 10 }
}

/// The paths of the files that were cut short. Beside those that were seen open, they are the ones that were written
/// just before a bad end, and are shorter than their earlier version in the store.
pub(super) async fn find(
    listing: &Listing,
    op: Option<&OpState>,
    to: &Destination,
) -> Result<BTreeSet<String>, PublishError> {
    let mut cut_short = listing.unfinished.clone();
    let op = op.filter(|op| op.exit_code != Some(0));
    let Some((op, end)) = op.zip(op.and_then(container_end)) else { return Ok(cut_short) };
    let since = (end.unsigned_abs() / 1000).saturating_sub(LAST_SECONDS);
    let mut recent = Vec::from_iter(listing.files.iter().filter(|file| file.modified >= since));
    recent.sort_by_key(|file| std::cmp::Reverse(file.modified));
    recent.truncate(MAX_COMPARED);
    for files in recent.chunks(COMPARED_AT_ONCE) {
        let places = Vec::from_iter(files.iter().map(|file| place_of(&listing.path, &file.path)));
        let stored = try_join_all(places.iter().map(|place| to.stored_size(place))).await?;
        for (file, stored) in files.iter().zip(stored) {
            if stored.is_some_and(|stored| is_too_short(file.size, stored, op.exit_code)) {
                cut_short.insert(file.path.clone());
            }
        }
    }
    Ok(cut_short)
}

pub(super) fn warning(listing: &Listing, cut_short: &BTreeSet<String>) -> Option<String> {
    let mut files = listing.files.iter().filter(|file| cut_short.contains(&file.path));
    let first = quote(&place_of(&listing.path, &files.next()?.path));
    let rest = Some(files.count()).filter(|count| *count > 0).map(|count| format!(" and {count} more"));
    Some(format!("it ended as it wrote {first}{}; such a file is published as NAME{PARTIAL}", rest.unwrap_or_default()))
}

/// The files with their places. `source_of` tells by its path where a file is read.
pub(super) fn local_files(
    listing: &Listing,
    cut_short: &BTreeSet<String>,
    source_of: impl Fn(&str) -> FileSource,
) -> Vec<LocalFile> {
    let mut taken = BTreeSet::new();
    let is_listed = |place: &str| listing.files.binary_search_by(|file| file.path.as_str().cmp(place)).is_ok();
    let local_file = |WrittenFile { path, size, sha256, .. }: &WrittenFile| {
        let mut place = place_of(&listing.path, path);
        if cut_short.contains(path) {
            place.push_str(PARTIAL);
            while is_listed(&place) || !taken.insert(place.clone()) {
                place.push_str(PARTIAL);
            }
        }
        LocalFile { source: source_of(path), path: place, size: *size, sha256: sha256.clone() }
    };
    listing.files.iter().map(local_file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kill_makes_a_slightly_smaller_file_doubtful() {
        let verdicts = |size| [137, 139, 143, 1].map(|code| is_too_short(size, 1000, Some(code)));
        assert_eq!(verdicts(1000), [false; 4]);
        assert_eq!(verdicts(990), [true, true, false, false]);
        assert_eq!(verdicts(500), [true; 4]);
    }
}
