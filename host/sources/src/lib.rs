//! Where jobs come from: one work loop, and the sources that feed it.
//!
//! Invariants: work is written down as soon as it is claimed; a result is kept until its source has answered for it;
//! work whose lease is lost is killed, and says no more.

mod attempt;
mod attend;
pub mod flashml;
pub mod nats;
mod shift;
mod source;
mod status;

pub use shift::{Shift, Stoppage};
pub use source::{Source, SourceError};
pub use status::{Activity, Running, Status};

type Result<T, E = SourceError> = std::result::Result<T, E>;

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, cases: 64, ..Default::default() }
}
