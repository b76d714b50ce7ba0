//! The job format: parsing, validation, literals, results, the plan, the state and its events.
//!
//! Nothing here does I/O. Of an op's `args` it knows only which places hold text and which numbers; what they mean is
//! a plugin's business.

pub mod admission;
mod capacity;
pub mod container;
pub mod definition;
mod diagnostic;
pub mod document;
pub mod endpoint;
pub mod event;
pub mod expand;
mod facts;
pub mod filter;
pub mod history;
mod id;
pub mod image;
pub mod inputs;
pub mod labels;
pub mod lint;
pub mod literal;
pub mod logistics;
pub mod mask;
pub mod money;
pub mod node_event;
pub mod output;
mod path;
pub mod plan;
pub mod report;
pub mod requirements;
pub mod results;
pub mod schedule;
pub mod secrets;
pub mod settings;
pub mod ssh;
pub mod state;
mod stream;
mod terms;
pub mod text;
pub mod timeline;
pub mod units;

pub use berth_fields::{Problem, Severity, child_pointer, quote, suggest};
pub use capacity::Capacity;
pub use diagnostic::{Code, Diagnostic};
pub use facts::JobFacts;
pub use id::JobId;
pub use path::json_path;
pub use terms::{JobTerms, OPERATOR, check_name, default_name, is_address, is_user_name};

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(20),
        failure_persistence: None,
        ..Default::default()
    }
}

/// Whether a secret can be stored under this name, and a plugin or a job ask for it.
pub fn is_secret_name(name: &str) -> bool {
    container::is_plain_name(name, 128)
}
