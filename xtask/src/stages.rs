//! Times the stages of a long task, some of which run side by side.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use crate::shell::say;

/// Far enough below normal that builds take only the time that tests leave.
const BACKGROUND_NICENESS: i32 = 10;

struct Stage {
    name: String,
    /// From the start of the whole task.
    began: Duration,
    took: Duration,
    has_passed: bool,
}

pub struct Stages {
    began: Instant,
    ended: Mutex<Vec<Stage>>,
}

fn clock(time: Duration) -> String {
    format!("{}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}

impl Stages {
    /// Runs `task`, and then prints the time of each stage, whether or not it failed.
    pub fn time(task: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let stages = Self { began: Instant::now(), ended: Mutex::default() };
        let outcome = task(&stages);
        let mut ended = stages.ended.into_inner().unwrap_or_else(PoisonError::into_inner);
        ended.sort_by_key(|stage| stage.began);
        say(format!("{:>6} {:>6}  stage", "began", "took"));
        for Stage { name, began, took, has_passed } in ended {
            say(format!("{:>6} {:>6}  {name}{}", clock(began), clock(took), if has_passed { "" } else { ": FAILED" }));
        }
        say(format!("{:>6} {:>6}  in all", "", clock(stages.began.elapsed())));
        outcome
    }

    /// Runs one stage, unless another has failed.
    pub fn run<T>(&self, name: &str, stage: impl FnOnce() -> Result<T>) -> Result<T> {
        let ended = || self.ended.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(failed) = ended().iter().find(|stage| !stage.has_passed) {
            return Err(anyhow!("the stage \"{}\" failed", failed.name));
        }
        say(format!("began: {name}"));
        let began = self.began.elapsed();
        let outcome = stage();
        let took = self.began.elapsed().saturating_sub(began);
        match &outcome {
            Ok(_) => say(format!("passed in {}: {name}", clock(took))),
            Err(error) => say(format!("FAILED after {}: {name}: {error:#}", clock(took))),
        }
        ended().push(Stage { name: name.into(), began, took, has_passed: outcome.is_ok() });
        outcome.with_context(|| format!("the stage \"{name}\" failed"))
    }
}

/// Runs `background` beside `foreground`, and waits for both.
pub fn side_by_side<A, B: Send>(
    foreground: impl FnOnce() -> Result<A>,
    background: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let background = scope.spawn(background);
        let first = foreground();
        let second = background.join().map_err(|_| anyhow!("a stage panicked"))?;
        Ok((first?, second?))
    })
}

/// Has this thread, and the programs that it starts, give way to the rest. On Linux each thread has its own priority.
pub fn give_way() -> Result<()> {
    let niceness = rustix::process::getpriority_process(None)?.max(BACKGROUND_NICENESS);
    Ok(rustix::process::setpriority_process(None, niceness)?)
}
