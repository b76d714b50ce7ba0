//! Sends a job's files to a store. A publisher plugin plans and signs the requests, and this crate sends the bytes.
//!
//! Invariants: an upload that leaves something on the store is in the journal before its first byte is sent; the
//! journal holds no credential; memory is flat in the size of a file; a call may be dropped at any point, and the next
//! one goes on from the journal.

mod content;
mod destination;
mod error;
mod file;
mod journal;
mod plan;
mod progress;
mod reader;
mod retry;
mod spool;
mod transfer;

pub use destination::Destination;
pub use error::{PublishError, PublishErrorKind};
pub use file::{FileSource, FileStream, LocalFile};
pub use plan::plan;
pub use progress::PublishProgress;
