//! The routes that only the operator's token opens, and the dashboard.

pub(crate) mod dashboard;
pub(crate) mod jobs;
pub(crate) mod overview;
pub(crate) mod progress;
pub(crate) mod workers;
