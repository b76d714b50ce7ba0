//! The files that a submitter gives a job with `--upload`: read on one machine, and stored on another.
//!
//! A *blob* is a file's content, named by its SHA-256. A *manifest* lists all that one job gets, and is a blob too. Its
//! digest is the upload's id. The sender offers the manifest, and then sends the blobs that the receiver lacks.
//!
//! Invariants: a blob gets its name only once its content has been checked; each owner has a store of their own, and
//! learns nothing of another's; no blob is evicted while a job that has not been cleaned up needs it.

mod blob;
mod hash_cache;
mod ignore_rules;
mod manifest;
mod progress;
mod scan;
mod spec;
mod store;
#[cfg(test)]
mod tests;

use std::io;

use berth_job::{Code, Diagnostic};

pub use self::blob::{Blob, Digest};
pub use self::manifest::UploadMount;
pub use self::progress::UploadProgress;
pub use self::scan::LocalUpload;
pub use self::spec::UploadSpec;
pub use self::store::{Allowance, Claim, IdleBlobs, Offered, OwnerStore, Receiver, StoredUpload, UploadStore};

type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// The diagnostic that a reader or a writer has passed on, or else one for trouble with the node's own files.
pub fn diagnostic_of(cause: io::Error) -> Diagnostic {
    cause.downcast().unwrap_or_else(|cause: io::Error| match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            Diagnostic::new(Code::DiskFull, format!("cannot store the upload: {cause}"))
                .with_help("free some space, or upload less")
        }
        _ => Diagnostic::new(Code::Storage, format!("cannot use the store of uploads: {cause}")),
    })
}
