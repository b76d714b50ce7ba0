//! A folder on a store, and what can be done with it.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use berth_sandbox::publisher::Publisher;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::error::{PublishError, PublishErrorKind, Result};
use crate::file::check_path;
use crate::journal::Journal;
use crate::progress::{ProgressCounter, PublishProgress};
use crate::retry::retry;
use crate::transfer::{self, MAX_REQUESTS, Transfer};
use crate::{FileSource, LocalFile};

/// A checked `to`, with its plugin. It has no `Debug`, since it holds credentials.
#[derive(Clone)]
pub struct Destination {
    publisher: Arc<Publisher>,
    type_name: String,
    name: String,
}

impl Destination {
    pub(crate) fn new(publisher: Publisher, type_name: String, name: String) -> Self {
        Self { publisher: Arc::new(publisher), type_name, name }
    }

    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// Its name for people, such as `s3://bucket/prefix`. It holds no secret.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Stores each of `files` that the journal does not have as stored with the same digest, and returns their count.
    ///
    /// `journal` is a file for this destination alone, which one call uses at a time. It is made if it is missing, and
    /// has a `-wal` file beside it while in use or after a crash. An upload that it has open is resumed, or aborted if
    /// the file has changed. One whose path is not among `files` stays open until [`Self::abort`].
    ///
    /// A file that is refused does not hold up the others. If several fail, a transient error is the one returned.
    /// `progress` is called for each part and each file, so it must be quick.
    pub async fn publish(
        &self,
        files: Vec<LocalFile>,
        journal: &Path,
        progress: impl Fn(PublishProgress) + Send + Sync,
    ) -> Result<PublishProgress> {
        self.check_distinct(&files)?;
        let journal = Journal::open(journal, &self.name)?;
        let files = journal.select_unstored(files)?;
        let open: HashMap<_, _> = journal.open_uploads()?.into_iter().map(|it| (it.path.clone(), it)).collect();
        let counter = ProgressCounter::new(&progress);
        counter.update(|progress| {
            progress.files_total = files.len() as u64;
            progress.bytes_total = files.iter().map(|file| file.size).fold(0, u64::saturating_add);
        });
        let transfer = Transfer::new(&self.publisher, &journal, &counter);
        let is_streamed = files.iter().any(|file| matches!(file.source, FileSource::Stream(_)));
        let at_once = if is_streamed { 1 } else { MAX_REQUESTS };
        let mut waiting = files.iter();
        let mut running = FuturesUnordered::new();
        let mut failure: Option<PublishError> = None;
        let mut may_start = true;
        loop {
            while may_start
                && running.len() < at_once
                && let Some(file) = waiting.next()
            {
                let storing = transfer.store(file, open.get(&file.path));
                running
                    .push(async move { storing.await.map_err(|error| error.about("store", &file.path, &self.name)) });
            }
            match running.next().await {
                None => return failure.map_or(Ok(counter.current()), Err),
                Some(Ok(())) => {}
                Some(Err(error)) => {
                    // Any other failure would only be repeated for each file that is left.
                    may_start &= error.kind == PublishErrorKind::BadFile;
                    failure = Some(error_to_report(failure, error));
                }
            }
        }
    }

    /// The size of the file that the store has at `path`. `None` if it has none, or if it will not tell.
    pub async fn stored_size(&self, path: &str) -> Result<Option<u64>> {
        let about = |error: PublishError| error.about("look for", path, &self.name);
        check_path(path).map_err(about)?;
        retry(|| self.publisher.stored_size(path)).await.map_err(|failure| about(failure.into()))
    }

    /// Aborts every upload that the journal has open. Stored files stay, and so does the journal.
    ///
    /// Call it before a journal is removed. With nothing open it sends no request.
    pub async fn abort(&self, journal: &Path) -> Result<()> {
        if matches!(journal.try_exists(), Ok(false)) {
            return Ok(());
        }
        let journal = Journal::open(journal, &self.name)?;
        let mut failure = None;
        for upload in journal.open_uploads()? {
            let Err(error) = transfer::abort(&self.publisher, &journal, &upload).await else { continue };
            let error = error.about("abort the upload of", &upload.path, &self.name);
            if error.is_transient() {
                return Err(error);
            }
            failure.get_or_insert(error);
        }
        failure.map_or(Ok(()), Err)
    }

    /// Refuses two files with one path, whose uploads would take each other's place in the journal.
    fn check_distinct(&self, files: &[LocalFile]) -> Result<()> {
        let mut paths = HashSet::new();
        let Some(file) = files.iter().find(|file| !paths.insert(file.path.as_str())) else { return Ok(()) };
        let error = PublishError::new(PublishErrorKind::BadFile, "two files have that path", "rename one of them");
        Err(error.about("store", &file.path, &self.name))
    }
}

/// The first error, unless only the later one is transient. The caller then tries again for what can still be stored.
fn error_to_report(first: Option<PublishError>, later: PublishError) -> PublishError {
    first.filter(|first| first.is_transient() || !later.is_transient()).unwrap_or(later)
}
