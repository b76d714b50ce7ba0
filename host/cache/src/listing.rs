//! Gathers the pages of a resource, and refuses a listing that cannot become a tree.

use std::collections::HashSet;

use crate::paths::{self, PathSet};
use crate::{Archive, Content, FetchError, ListingPage, RemoteFile, Result, fingerprint};

const MAX_PAGES: usize = 100_000;
const MAX_LISTING_BYTES: usize = 512 << 20;

/// The pages of a resource so far. A flag is set if every page has it.
pub struct Listing {
    pub files: Vec<RemoteFile>,
    pub is_public: bool,
    pub is_present: bool,
    is_optional: bool,
    bytes: usize,
    cursors: HashSet<String>,
    /// Has all but the files that may be folder markers, until the last page.
    paths: PathSet,
}

impl Listing {
    pub fn new(is_optional: bool) -> Self {
        Self {
            files: Vec::new(),
            is_public: true,
            is_present: true,
            is_optional,
            bytes: 0,
            cursors: HashSet::new(),
            paths: PathSet::default(),
        }
    }

    pub(crate) fn pages(&self) -> u64 {
        self.cursors.len() as u64
    }

    /// Adds a page, and returns the cursor of the next. After the last page, `files` is sorted and whole.
    pub fn add(&mut self, page: ListingPage) -> Result<Option<String>> {
        for file in &page.files {
            match file.archive {
                None if may_mark_folder(file) => paths::check(&file.path)?,
                None | Some(Archive::Gzip | Archive::Zstd) => drop(self.paths.add_file(&file.path)?),
                Some(_) if file.path.is_empty() => {}
                Some(_) => paths::check(&file.path)?,
            }
        }
        self.is_public &= page.is_public;
        self.is_present &= page.is_present;
        self.bytes += page.bytes;
        self.files.extend(page.files);
        let fault = match &page.next {
            _ if self.bytes > MAX_LISTING_BYTES => "its listing passes 512 MiB",
            _ if self.files.len() > paths::MAX_ENTRIES => return Err(paths::too_many()),
            None if self.files.is_empty() && !self.is_optional => "it has no files",
            None => return self.drop_folder_markers().map(|()| None),
            Some(next) if !self.cursors.insert(fingerprint([next])) => "its listing repeats a page",
            Some(_) if self.cursors.len() >= MAX_PAGES => "its listing passes 100,000 pages",
            Some(_) => return Ok(page.next),
        };
        Err(FetchError::refused(fault))
    }

    /// Leaves out each empty file whose path is another file's folder.
    fn drop_folder_markers(&mut self) -> Result<()> {
        let Self { files, paths, .. } = self;
        // A path sorts after its folders, so in reverse all that is within a marker comes before it.
        files.sort_by(|a, b| a.path.cmp(&b.path));
        for file in files.iter().rev().filter(|file| may_mark_folder(file)) {
            if !paths.has_folder(&file.path) {
                paths.add_file(&file.path)?;
            }
        }
        files.retain(|file| !(may_mark_folder(file) && paths.has_folder(&file.path)));
        Ok(())
    }
}

/// Whether the file may be a folder marker. Hadoop, s3fs and others mark a folder in a bucket with an empty object of
/// its name.
fn may_mark_folder(file: &RemoteFile) -> bool {
    file.archive.is_none() && matches!(&file.content, Content::Remote(remote) if remote.size == Some(0))
}
