//! Measures a task's own container.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use berth_engine::Exit;
use berth_engine::gpu::Meter;
use berth_job::state::OpState;
use berth_node::Node;
use serde::{Deserialize, Serialize};

use crate::attempt::Launched;

/// Samples come ever less often, up to the second of these.
const INTERVALS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(5)];

/// What has not been measured is `None`.
#[derive(Default, Serialize, Deserialize)]
pub struct Evidence {
    wall_seconds: Option<f64>,
    /// Of the CPUs that it was allowed.
    cpu_percent_mean: Option<f64>,
    gpu_util_percent_mean: Option<f64>,
    image_digest: String,
    exit_code: Option<i32>,
}

fn percent(share: f64) -> Option<f64> {
    share.is_finite().then(|| (share.clamp(0.0, 1.0) * 1000.0).round() / 10.0)
}

impl Evidence {
    pub(super) async fn keep_measuring(&mut self, node: &Node, launched: &Launched, cpus: f64) -> Infallible {
        launched.started.cancelled().await;
        let (began, [mut interval, longest], mut meter) = (Instant::now(), INTERVALS, None);
        // Each sample of the GPUs stands for the time since the one before.
        let (mut busy_seconds, mut seconds) = (0.0, 0.0);
        loop {
            tokio::time::sleep(interval).await;
            for inside in launched.run.insides() {
                let mut share = |uuid: &String| {
                    meter
                        .get_or_insert_with(|| Meter::open(&node.config.gpus.library))
                        .as_ref()?
                        .share(uuid, &inside.containers)
                };
                let shares =
                    Vec::from_iter(inside.gpus.iter().filter_map(|uuid| tokio::task::block_in_place(|| share(uuid))));
                // One that has ended reads as nothing, and then its GPUs were idle for that reason alone.
                let usage = async { node.engine.usage(inside.containers.first()?).await.ok() };
                let Some(usage) = usage.await.filter(|usage| !usage.cpu.is_zero()) else { continue };
                self.cpu_percent_mean = percent(usage.cpu.as_secs_f64() / began.elapsed().as_secs_f64() / cpus);
                for used in shares {
                    busy_seconds += f64::from(used.percent) / 100.0 * interval.as_secs_f64();
                    seconds += interval.as_secs_f64();
                    self.gpu_util_percent_mean = percent(busy_seconds / seconds);
                }
            }
            interval = began.elapsed().div_f32(4.0).clamp(interval, longest);
        }
    }

    pub(super) fn completed(self, launched: &Launched, op: &OpState) -> Self {
        let wall = op.diagnostics.state.clone().and_then(|state| Exit { code: 0, state }.duration());
        let image_digest = launched.run.image_id().unwrap_or_default();
        Self { wall_seconds: wall.map(|wall| wall.as_secs_f64()), image_digest, exit_code: op.exit_code, ..self }
    }
}
