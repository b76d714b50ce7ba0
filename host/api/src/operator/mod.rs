//! The routes that only a token opens, the operator's or a user's, and the dashboard.

pub(crate) mod dashboard;
pub(crate) mod drain;
pub(crate) mod exec;
pub(crate) mod files;
pub(crate) mod gpus;
pub(crate) mod jobs;
pub(crate) mod kept;
pub(crate) mod overview;
pub(crate) mod progress;
pub(crate) mod reload;
pub(crate) mod secrets;
pub(crate) mod services;
pub(crate) mod submit;
pub(crate) mod uploads;
pub(crate) mod users;
pub(crate) mod workers;
