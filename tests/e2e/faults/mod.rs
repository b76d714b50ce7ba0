//! The machine lets Berth down: its engine, its disk, its clock, or its other users.

mod clock;
mod disk;
mod disk_shares;
mod engine;
mod line;
mod meddling;
mod restarts;
