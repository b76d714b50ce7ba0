//! Reads the `args` of a sweep, and declares what they need.

use berth_sdk::operation::Needs;
use berth_sdk::{Field, Value};

const MAX_TRIALS: usize = 1000;
/// A node runs no more for one op.
const MAX_PARALLEL: u32 = 64;
const KEYS: [&str; 12] =
    ["image", "cmd", "trials", "parallel", "grace", "goal", "volume", "keep", "outputs", "gpu", "cpus", "memory-mib"];

/// A value that is a literal is `None` or empty until the op runs.
pub struct Args {
    pub image: Option<String>,
    pub script: String,
    /// Each trial's parameters.
    pub trials: Vec<Value>,
    pub parallel: usize,
    /// How many scores a trial may report before it can be stopped.
    pub grace: usize,
    pub is_lower_better: bool,
    pub volume: String,
    is_kept: bool,
    /// Each with its place, as JSON.
    outputs: Vec<(String, String)>,
    wants_gpus: bool,
    cpus: Option<u32>,
    mebibytes: Option<u32>,
}

fn script(field: &Field<'_>) -> Option<String> {
    match field.text()? {
        text if text.contains('\0') => field.fail("a process cannot be given a NUL character", "remove it"),
        text => Some(text.into()),
    }
}

pub fn read(args: Field<'_>) -> Option<Args> {
    let args = args.object(&KEYS)?;
    let trials = args.require("trials").map(|trials| trials.items()).unwrap_or_default();
    if let Some(surplus) = trials.get(MAX_TRIALS) {
        surplus.error(format!("a sweep may have {MAX_TRIALS} trials"), "split it");
    }
    Some(Args {
        image: args.require("image").and_then(|image| image.text().map(String::from)),
        script: args.require("cmd").and_then(|cmd| script(&cmd)).unwrap_or_default(),
        trials: trials.iter().map(|trial| trial.value().clone()).collect(),
        parallel: args.get("parallel").and_then(|count| count.whole(1..=MAX_PARALLEL)).unwrap_or(4) as usize,
        grace: args.get("grace").and_then(|count| count.whole(1..=u32::MAX)).unwrap_or(3) as usize,
        is_lower_better: args.get("goal").and_then(|goal| goal.one_of(&["max", "min"])) == Some("min"),
        volume: args.text("volume").unwrap_or("sweep").into(),
        is_kept: args.flag("keep"),
        outputs: args.items("outputs").iter().map(|it| (it.at().into(), it.value().to_string())).collect(),
        wants_gpus: args.flag("gpu"),
        cpus: args.get("cpus").and_then(|cpus| cpus.whole(1..=4096)),
        mebibytes: args.get("memory-mib").and_then(|memory| memory.whole(6..=u32::MAX)),
    })
}

impl Args {
    pub fn declare(&self, needs: &Needs) {
        if let Some(image) = &self.image {
            needs.image("/image", image, None);
        }
        match self.is_kept {
            true => needs.kept_volume("/volume", &self.volume),
            false => needs.volume("/volume", &self.volume),
        }
        for (at, output) in &self.outputs {
            needs.output(at, output);
        }
        if self.wants_gpus {
            needs.gpus("/gpu", None);
        }
        if let Some(cpus) = self.cpus {
            needs.cpus("/cpus", cpus * 1000);
        }
        if let Some(mebibytes) = self.mebibytes {
            needs.memory("/memory-mib", u64::from(mebibytes) << 20);
        }
    }
}
