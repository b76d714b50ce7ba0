//! Where jobs come from, beside the daemon's API: one work loop, and the sources that feed it.
//!
//! A source claims work, renews its lease and settles its result. The job manager runs it.
//!
//! Invariants: work is recorded as soon as it is claimed; a result is kept until its source has answered for it; work
//! whose lease is lost is killed, and says no more.

mod attend;
mod configured;
mod courier;
mod error;
mod flashml;
mod market;
mod nats;
mod settlement;
mod source;
mod status;
mod work_control;
mod work_loop;

pub use configured::{ConfiguredSource, check_market_jobs, fail_orphans, work_for_daemon};
pub use error::SourceError;
pub use flashml::{DeviceCode, Login};
pub use market::pinner;
pub use status::{Activity, RunningTask, WorkStatus};
pub use work_control::WorkControl;
pub use work_loop::{StopReason, WorkLoop, log_failed_checks};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, cases: 64, ..Default::default() }
}
