//! NVIDIA GPUs: which this machine has, and how an engine is asked for them.

mod inventory;
mod meter;
mod request;

pub use inventory::{Gpu, Inventory, machine_mebibytes};
pub use meter::{GpuUse, Meter};
pub use request::{GpuDriver, GpuRequest};
