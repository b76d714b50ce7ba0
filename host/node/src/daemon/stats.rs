//! Samples what a job's ops use, in the shape and units of Nosana's clients.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use berth_engine::Usage;
use berth_engine::gpu::{GpuUse, Meter};
use berth_job::units::now_ms;
use berth_store::history::{self, Reader};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Daemon, Live};
use crate::{Inside, Node};

/// A shorter job is not worth the engine's time.
const FIRST_SAMPLE: Duration = Duration::from_secs(1);
/// However many ask, the engine is asked no more often.
const FRESH: Duration = Duration::from_millis(900);
/// Two months of one op, at the usual interval.
const MOST_FILE_BYTES: u64 = 256 << 20;
const MOST_SAMPLES: usize = 10_000;
const MEBIBYTE: f64 = 1_048_576.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub op_id: String,
    pub timestamp: i64,
    #[serde(flatten)]
    figures: Value,
}

#[derive(Default)]
pub(super) struct Gauge {
    latest: Option<(Instant, Vec<Sample>)>,
    /// Each container's CPU time at its last sample.
    cpu: HashMap<String, (Instant, Duration)>,
}

fn rounded(number: f64) -> f64 {
    if number.is_finite() { (number * 100.0).round() / 100.0 } else { 0.0 }
}

fn mebibytes(bytes: u64) -> f64 {
    rounded(bytes as f64 / MEBIBYTE)
}

fn memory(used: u64, limit: u64) -> [(&'static str, Value); 3] {
    let (gibibytes, percent) = (rounded(limit as f64 / MEBIBYTE / 1024.0), rounded(used as f64 * 100.0 / limit as f64));
    [("memory_usage", mebibytes(used).into()), ("memory_limit", gibibytes.into()), ("memory_percent", percent.into())]
}

fn gpu(GpuUse { percent, memory: used, memory_limit }: GpuUse, more: (&'static str, Value)) -> Value {
    Value::from_iter([("gpu_percent", percent.into())].into_iter().chain(memory(used, memory_limit)).chain([more]))
}

impl Daemon {
    /// The driver is loaded when it is first needed. Blocks.
    pub(super) fn gpu_meter(&self) -> Option<&Meter> {
        self.gpu_meter.get_or_init(|| Meter::open(&self.node().config.gpus.library)).as_ref()
    }

    pub(super) async fn keep_samples(&self, live: &Live) -> Infallible {
        tokio::time::sleep(FIRST_SAMPLE).await;
        loop {
            let (samples, node) = (self.latest_samples(live).await, self.node());
            if let Err(cause) =
                samples.iter().try_for_each(|it| history::append(&node.home.samples(&live.id), it, MOST_FILE_BYTES))
            {
                tracing::warn!(job = live.id, "cannot keep a sample: {cause}");
            }
            let interval = node.config.serve.stats_interval.0;
            drop(node);
            tokio::time::sleep(interval).await;
        }
    }

    /// One for each op that has a container running.
    pub async fn latest_samples(&self, live: &Live) -> Vec<Sample> {
        let mut gauge = live.gauge.lock().await;
        if let Some((_, samples)) =
            gauge.latest.as_ref().filter(|(taken, it)| taken.elapsed() < FRESH && !it.is_empty())
        {
            return samples.clone();
        }
        let (node, insides) = (self.node(), live.runner_now().map(|run| run.insides()).unwrap_or_default());
        gauge.cpu.retain(|id, _| insides.iter().any(|inside| inside.containers.contains(id)));
        // A rate takes two readings.
        let new = insides.iter().flat_map(|inside| &inside.containers).filter(|id| !gauge.cpu.contains_key(*id));
        let first = read(&node, new).await;
        if !first.is_empty() {
            gauge.cpu.extend(first.into_iter().map(|(id, when, usage)| (id, (when, usage.cpu))));
            tokio::time::sleep(FRESH / 4).await;
        }
        let mut samples = Vec::new();
        for inside in insides {
            let readings = read(&node, inside.containers.iter()).await;
            samples.extend((!readings.is_empty()).then(|| self.sample(&node, inside, &readings, &mut gauge)));
        }
        gauge.latest.insert((Instant::now(), samples)).1.clone()
    }

    fn sample(&self, node: &Node, inside: Inside, readings: &[(String, Instant, Usage)], gauge: &mut Gauge) -> Sample {
        let rate = |(id, when, usage): &(String, Instant, Usage)| {
            let (then, before) = gauge.cpu.insert(id.clone(), (*when, usage.cpu))?;
            Some(usage.cpu.saturating_sub(before).as_secs_f64() * 100.0 / when.duration_since(then).as_secs_f64())
        };
        let sum = |of: fn(&Usage) -> u64| readings.iter().map(|(.., usage)| of(usage)).sum::<u64>();
        let limit = readings.iter().map(|(.., usage)| usage.memory_limit).max().unwrap_or(0);
        let figures = [
            ("cpu", json!({"cpu_percent": rounded(readings.iter().filter_map(rate).sum())})),
            ("memory", Value::from_iter(memory(sum(|it| it.memory), limit))),
            ("disk", json!({"read": mebibytes(sum(|it| it.read)), "write": mebibytes(sum(|it| it.written))})),
            ("network", json!({"received": mebibytes(sum(|it| it.received)), "sent": mebibytes(sum(|it| it.sent))})),
        ];
        let of_gpus =
            (!inside.gpus.is_empty()).then(|| tokio::task::block_in_place(|| self.gpu_figures(node, &inside)));
        let figures = Value::from_iter(figures.into_iter().chain(of_gpus.flatten().map(|figures| ("gpu", figures))));
        Sample { op_id: inside.op_id, timestamp: now_ms(), figures }
    }

    fn gpu_figures(&self, node: &Node, inside: &Inside) -> Option<Value> {
        let (meter, known) = (self.gpu_meter()?, node.inventory.get().map_or(&[][..], |inventory| &inventory.gpus));
        let share = |uuid: &String| {
            let index = known
                .iter()
                .find(|gpu| gpu.uuid == *uuid)
                .and_then(|gpu| gpu.index.split(':').next()?.parse::<u32>().ok());
            Some((index, meter.share(uuid, &inside.containers)?))
        };
        let shares: Vec<(Option<u32>, GpuUse)> = inside.gpus.iter().filter_map(share).collect();
        let all = GpuUse {
            percent: shares.iter().map(|(_, it)| it.percent).sum::<u32>().checked_div(shares.len().try_into().ok()?)?,
            memory: shares.iter().map(|(_, it)| it.memory).sum(),
            memory_limit: shares.iter().map(|(_, it)| it.memory_limit).sum(),
        };
        Some(gpu(all, ("devices", shares.into_iter().map(|(index, it)| gpu(it, ("index", json!(index)))).collect())))
    }

    /// A JSON list, oldest first: at least `interval` apart for each op, and at most the newest 10,000. Blocks.
    pub fn samples(&self, job: &str, within: std::ops::RangeInclusive<i64>, interval: Duration) -> String {
        let (mut reader, mut last) = (Reader::new(self.node().home.samples(job)), HashMap::<String, i64>::new());
        let mut samples = std::collections::VecDeque::new();
        for sample in std::iter::from_fn(|| reader.read::<Sample>()).filter(|it| within.contains(&it.timestamp)) {
            if last
                .get(&sample.op_id)
                .is_none_or(|last| u128::from(sample.timestamp.abs_diff(*last)) >= interval.as_millis())
            {
                last.insert(sample.op_id.clone(), sample.timestamp);
                // As text it takes a tenth of the memory.
                samples.extend(serde_json::to_string(&sample));
                samples.drain(..samples.len().saturating_sub(MOST_SAMPLES));
            }
        }
        format!("[{}]", samples.make_contiguous().join(","))
    }
}

/// A container that has just ended has no reading.
async fn read(node: &Node, containers: impl Iterator<Item = &String>) -> Vec<(String, Instant, Usage)> {
    let one = |id: String| async move { node.engine.usage(&id).await.ok().map(|usage| (id, Instant::now(), usage)) };
    join_all(containers.cloned().map(one))
        .await
        .into_iter()
        .flatten()
        .filter(|(.., usage)| usage.memory_limit > 0)
        .collect()
}
