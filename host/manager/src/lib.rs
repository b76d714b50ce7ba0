//! The job manager: the one lifecycle that every job has, and all that jobs share.
//!
//! A door makes a [`JobRequest`]. The manager stores it, the scheduler admits it, and a driver sees it through the
//! runner to its delivery. `berth run` and `berth work` have a manager of their own, so neither needs a daemon.
//!
//! Invariants: a job is stored before it is acknowledged; stopping the daemon touches no job; a job keeps the
//! configuration that it began with for as long as this process lives.

mod active;
mod admission;
mod crashes;
mod disks;
mod driver;
mod follow;
mod logistics;
mod manager;
mod metrics;
mod migration;
mod monitor;
mod request;
mod roster;
mod sample;
mod scheduler;
mod stats;
pub mod stop_pipe;
mod submit;
mod upkeep;
mod usage;

pub use self::active::ActiveJob;
pub use self::follow::{Changes, FollowItem, Follower};
pub use self::manager::{JobCounts, JobManager};
pub use self::request::{DefineError, JobRequest};
pub use self::sample::Sample;
pub use self::usage::MachineReading;

type Result<T, E = berth_job::Diagnostic> = std::result::Result<T, E>;
