//! A daemon's API and its SSH gateway. `nosana` has the routes and sockets for a job's owner, and `operator` the rest.
//!
//! Invariant: nothing of a job is shown to anyone but its owner, the operator and admins.

mod audit;
mod auth;
mod error;
mod flow_report;
mod nosana;
mod operator;
mod query;
mod routes;
mod server;
mod session;
mod shell;
mod signed;
mod ssh;
mod transfers;
mod tunnel;

pub use routes::openapi;
pub use server::ApiListeners;
pub use ssh::Gateway;
pub use tunnel::publish_api;

/// What every handler is given.
type Shared = axum::extract::State<std::sync::Arc<berth_manager::JobManager>>;
