//! A check for each parser: it takes any bytes, and panics if the parser does, or breaks a promise.
//!
//! Parsers that are private to their crates are compiled in from their own files.

#![allow(clippy::unwrap_used, reason = "a panic is how a check fails")]
#![allow(dead_code, reason = "a borrowed file holds more than its parser")]

mod archives;
mod jobs;
mod names;

#[path = "../../plugins/s3/src/address.rs"]
mod address;
#[path = "../../plugins/huggingface/src/spec.rs"]
mod hub_spec;
#[path = "../../plugins/ollama/src/name.rs"]
mod model_name;
#[path = "../../host/api/src/signed.rs"]
mod signed;

/// What `address` takes from the S3 plugin's module of this name.
mod bucket {
    #[derive(Debug, PartialEq)]
    pub struct Bucket {
        pub root: String,
        pub region: String,
    }
}

pub use archives::{resource_archive, task_archive};
pub use jobs::{job_file, literals};
pub use names::{authorization, grant_pattern, resource_name};
