//! The bytes of one file that is being stored, from either kind of source.

use std::sync::Arc;

use berth_sandbox::publisher::Part;

use crate::error::Result;
use crate::reader::FileReader;
use crate::spool::Spool;
use crate::{FileSource, LocalFile};

pub(crate) enum Content {
    Whole(Arc<FileReader>),
    Spooled(Spool),
}

impl Content {
    pub async fn open(file: &LocalFile) -> Result<Self> {
        Ok(match &file.source {
            FileSource::Path(path) => Self::Whole(Arc::new(FileReader::open(path.clone(), file.size).await?)),
            FileSource::Stream(stream) => Self::Spooled(Spool::new(stream.clone(), file)),
        })
    }

    /// A reader that has the part.
    pub async fn reader_of(&self, part: &Part) -> Result<Arc<FileReader>> {
        match self {
            Self::Whole(reader) => Ok(reader.clone()),
            Self::Spooled(spool) => spool.copy(part.offset..part.offset + part.length).await.map(Arc::new),
        }
    }

    /// Fails unless the parts that were read are those of the file that was meant.
    pub async fn verify(&self) -> Result<()> {
        match self {
            Self::Whole(reader) => reader.check_unchanged(),
            Self::Spooled(spool) => spool.verify().await,
        }
    }
}
