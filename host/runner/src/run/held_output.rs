//! Gives a publisher the files of an output that is held in its container, since the node had no room for a copy.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use berth_data::{ContainerTree, Listing, Room, held_tree};
use berth_files::reader_of;
use berth_job::{Code, Diagnostic};
use berth_publish::{FileSource, FileStream, PublishError, PublishErrorKind};

use crate::Node;

/// A part of up to this size may take the disk's last room, since publishing is what frees the container.
const MAX_SMALL_PART_BYTES: u64 = 128 << 20;

pub(super) struct HeldOutput {
    tree: ContainerTree,
    room: Room,
}

struct HeldFile {
    output: Arc<HeldOutput>,
    path: String,
}

fn unreadable(Diagnostic { code, message, help, .. }: Diagnostic) -> PublishError {
    let is_away = code == Code::EngineUnreachable;
    PublishError {
        kind: if is_away { PublishErrorKind::Unavailable } else { PublishErrorKind::BadFile },
        message,
        help,
    }
}

impl HeldOutput {
    /// `None` if the output is not held.
    pub async fn open(node: &Node, job: &str, listing: &Listing) -> Result<Option<Arc<Self>>, PublishError> {
        let tree = held_tree(&node.engine, job, listing).await.map_err(unreadable)?;
        if tree.is_none() && listing.container.is_some() {
            return Err(unreadable(Diagnostic::new(Code::NotFound, "it has gone from the volume that it was in")));
        }
        Ok(tree.map(|tree| Arc::new(Self { tree, room: node.artifacts.room_for_outputs() })))
    }

    pub fn source_of(self: &Arc<Self>, path: &str) -> FileSource {
        FileSource::Stream(Arc::new(HeldFile { output: self.clone(), path: path.into() }))
    }
}

impl FileStream for HeldFile {
    fn open(&self) -> Box<dyn Read + Send> {
        Box::new(reader_of(self.output.tree.content_of(&self.path)))
    }

    fn temporary_file(&self, bytes: u64) -> io::Result<File> {
        let room = &self.output.room;
        let floor = if bytes <= MAX_SMALL_PART_BYTES { 0 } else { room.floor };
        Room { floor, ..room.clone() }.temporary_file(bytes)
    }
}
