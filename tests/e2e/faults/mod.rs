//! The machine lets Berth down: its engine, its disk, its clock, or its other users.

mod clock;
pub mod disk;
mod disk_shares;
mod engine;
mod line;
mod meddling;
mod restarts;
