//! The job manager: the one lifecycle that every job has, and all that jobs share.
//!
//! A door makes a [`JobRequest`]. The manager stores it, the scheduler admits it, and a driver sees it through the
//! runner to its delivery. `berth run` and `berth work` have a manager of their own, so neither needs a daemon.
//!
//! Invariants: a job is stored before it is acknowledged; stopping the daemon touches no job; a job keeps the
//! configuration that it began with for as long as this process lives.

mod active;
mod admission;
mod certificate;
mod crashes;
mod disks;
mod drain;
mod driver;
mod follow;
mod gpu_metrics;
mod health;
mod logistics;
mod manager;
mod metrics;
mod migration;
mod monitor;
mod passed_secrets;
mod reloads;
mod replicas;
mod request;
mod rerun;
mod roster;
mod rules;
mod sample;
mod scheduler;
mod stats;
pub mod stop_pipe;
mod submit;
mod upkeep;
mod usage;
mod users;

pub use self::active::ActiveJob;
pub use self::certificate::Certificate;
pub use self::follow::{Changes, FollowItem, Follower};
pub use self::health::{HealthCheck, HealthTopic, NodeHealth, tell_of_absent_engine};
pub use self::manager::{JobCounts, JobManager};
pub use self::passed_secrets::PassedSecrets;
pub use self::request::{DefineError, JobRequest};
pub use self::roster::receivers_of;
pub use self::sample::Sample;
pub use self::scheduler::{Preemption, PreemptionPolicy};
pub use self::usage::MachineReading;
pub use self::users::{IssuedToken, RemovedUser, UserRegistry, fingerprint_in};

type Result<T, E = berth_job::Diagnostic> = std::result::Result<T, E>;
