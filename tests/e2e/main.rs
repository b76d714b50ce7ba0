//! Tests of the built binary. Those that need an engine are ignored by plain `cargo test`; `cargo xtask test` runs
//! them on a private Docker and a private Podman, in a network namespace that reaches no other machine.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::string_slice)]

mod configuration;
mod container_files;
mod containment;
mod daemon;
mod dashboard;
mod data;
mod deployed;
mod drift;
mod execution;
mod faults;
mod first_process;
mod golden;
mod gpu_health;
mod gpus;
mod hosts;
mod image_sharing;
mod image_users;
mod images;
mod isolation;
mod job_calls;
mod job_values;
mod limits;
mod logs;
mod market;
mod notify;
mod plugins;
mod published;
mod publishers;
mod released;
mod resources;
mod sandbox;
mod services;
mod signals;
mod store;
mod support;
mod terminal;
mod uploads;
mod validation;
mod work;
mod workers;
