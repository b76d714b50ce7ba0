//! What the node and its helper say to each other, a line at a time.
//!
//! The node sends a [`Task`], then an empty line whenever the log has grown. Once the log is complete it sends the
//! number of bytes that the results may take.

use std::collections::BTreeMap;
use std::ffi::OsString;

use berth_job::results::Pattern;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub log: OsString,
    /// The results file.
    pub output: OsString,
    pub patterns: Vec<Pattern>,
    /// The error of each pattern that an earlier helper ran away with, by its name.
    pub failed: BTreeMap<String, String>,
}

/// A line of the helper's output.
#[derive(Serialize, Deserialize)]
pub(super) enum HelperReport {
    /// The pattern at this position is about to run, and is to blame if the helper dies now.
    Trying(usize),
    /// The results file is written.
    Done { warnings: Vec<String> },
}
