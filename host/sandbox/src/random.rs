//! Seeded random numbers, and the host's clock and seed as WASI takes them.

use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use wasmtime_wasi::{Deterministic, HostWallClock, WasiCtxBuilder};

use crate::HostServices;

/// WASI's seeded bytes repeat after this many draws.
const SEEDED_DRAWS: u64 = 512;

struct WallClock(Arc<dyn HostServices>);

impl HostWallClock for WallClock {
    fn resolution(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn now(&self) -> Duration {
        self.0.now()
    }
}

pub(crate) fn draw(seed: u64, number: u64) -> u64 {
    let digest = Sha256::digest([seed, number].map(u64::to_le_bytes).concat());
    u64::from_le_bytes(digest.first_chunk().copied().unwrap_or_default())
}

pub(crate) fn lend_to_wasi(services: &Arc<dyn HostServices>, wasi: &mut WasiCtxBuilder) {
    wasi.wall_clock(WallClock(services.clone()));
    if let Some(seed) = services.seed() {
        let bytes: Vec<u8> = (0..SEEDED_DRAWS).flat_map(|number| draw(!seed, number).to_le_bytes()).collect();
        wasi.secure_random(Deterministic::new(bytes.clone())).insecure_random(Deterministic::new(bytes));
        wasi.insecure_random_seed(seed.into());
    }
}
