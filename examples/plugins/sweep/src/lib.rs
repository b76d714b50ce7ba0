//! `container/sweep`: runs a trial for each set of parameters, reads their scores, and stops the poor ones early.
//!
//! It keeps no state of its own. Every decision follows from the host's answers, which are the same after a crash.

mod args;

use berth_sdk::operation::{Container, ContainerSpec, Job, Needs, Op, Operation, Output};
use berth_sdk::{Manifest, Result, Schema, Schemas, Value, json, serde_json};

use self::args::Args;

/// Where each trial has the sweep's volume.
const MOUNT: &str = "/sweep";
/// How often the scores are read.
const POLL_INTERVAL_MS: u64 = 1000;
/// The fewest other trials that one is judged against.
const MIN_RIVALS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Running,
    Stopped,
    Failed,
    Finished,
}

struct Trial {
    status: Status,
    /// Negated if lower is better, so that higher always is.
    scores: Vec<f64>,
}

struct Sweep<'a> {
    job: &'a Job,
    args: Args,
    /// The trials that have been started, in the order of their parameters.
    trials: Vec<Trial>,
    /// The containers that have not ended, each with its trial's number.
    running: Vec<(usize, Container)>,
}

impl Sweep<'_> {
    fn sign(&self) -> f64 {
        if self.args.is_lower_better { -1.0 } else { 1.0 }
    }

    fn start_next(&mut self) -> Result<()> {
        let number = self.trials.len();
        let name = format!("trial-{number}");
        let params = self.args.trials[number].to_string();
        self.job.write_file(&self.args.volume, &format!("{name}/params.json"), params.as_bytes())?;
        let spec = ContainerSpec::new(self.args.image.as_deref().unwrap_or_default());
        spec.set_command(&["/bin/sh".into(), "-c".into(), self.args.script.clone()]);
        spec.set_env("TRIAL_DIR", &format!("{MOUNT}/{name}"));
        spec.mount_volume(&self.args.volume, MOUNT, false);
        self.running.push((number, self.job.start(&name, &spec)?));
        self.trials.push(Trial { status: Status::Running, scores: Vec::new() });
        Ok(())
    }

    fn read_scores(&mut self) -> Result<()> {
        let sign = self.sign();
        for (number, container) in &self.running {
            while let lines @ [_, ..] = &container.read_lines(Output::Stdout)?[..] {
                let scores = lines.iter().filter_map(|line| line.strip_prefix("score=")?.trim().parse::<f64>().ok());
                // A trial that has diverged has the worst score there is.
                let ranked = scores.map(|score| if score.is_finite() { score * sign } else { f64::MIN });
                self.trials[*number].scores.extend(ranked);
            }
        }
        Ok(())
    }

    /// Whether a trial is below the median of the others, at the latest step that enough of them have reached.
    fn is_poor(&self, number: usize) -> bool {
        let own = &self.trials[number].scores;
        let others = || self.trials.iter().enumerate().filter(|(other, _)| *other != number).map(|(_, it)| &it.scores);
        let mut lengths = Vec::from_iter(others().map(Vec::len));
        lengths.sort_unstable();
        let steps = lengths.iter().nth_back(MIN_RIVALS - 1).map_or(0, |reached| own.len().min(*reached));
        if steps < self.args.grace {
            return false;
        }
        let mut rivals = Vec::from_iter(others().filter_map(|scores| scores.get(steps - 1).copied()));
        rivals.sort_by(f64::total_cmp);
        own[steps - 1] < rivals[(rivals.len() - 1) / 2]
    }

    fn stop_poor_trials(&mut self) {
        for (number, container) in &self.running {
            if self.trials[*number].status == Status::Running && self.is_poor(*number) {
                container.stop();
                self.trials[*number].status = Status::Stopped;
                self.job.print(Output::Stdout, &format!("trial {number} is stopped: it is below the median"));
            }
        }
    }

    /// Waits until a trial has ended or the scores are due, and acts on both.
    fn watch(&mut self) -> Result<()> {
        let containers = Vec::from_iter(self.running.iter().map(|(_, container)| container));
        let ended = self.job.wait_any_for(&containers, POLL_INTERVAL_MS)?;
        self.read_scores()?;
        if let Some(position) = ended {
            let (number, container) = self.running.remove(position as usize);
            let has_succeeded = container.wait()? == 0;
            let trial = &mut self.trials[number];
            if trial.status == Status::Running {
                trial.status = if has_succeeded { Status::Finished } else { Status::Failed };
            }
        }
        self.stop_poor_trials();
        Ok(())
    }

    fn numbers_with(&self, status: Status) -> Vec<usize> {
        (0..self.trials.len()).filter(|number| self.trials[*number].status == status).collect()
    }

    /// Sets the results, and gives the op's exit code.
    fn report(&self) -> Result<i32> {
        let finished = self.numbers_with(Status::Finished);
        let stopped = self.numbers_with(Status::Stopped);
        let failed = self.numbers_with(Status::Failed);
        self.job
            .set_result("trials", &json!({"finished": finished, "stopped": stopped, "failed": failed}).to_string())?;
        let last_scores = finished.into_iter().filter_map(|number| Some((number, *self.trials[number].scores.last()?)));
        let Some((number, score)) = last_scores.max_by(|one, other| one.1.total_cmp(&other.1)) else {
            self.job.print(Output::Stderr, "no trial has finished with a score: print lines such as `score=0.9`");
            return Ok(1);
        };
        let summary = self.job.read_file(&self.args.volume, &format!("trial-{number}/summary.json"))?;
        let summary = summary.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let params = &self.args.trials[number];
        let best = json!({"trial": number, "score": score * self.sign(), "params": params, "summary": summary});
        self.job.set_result("best", &best.to_string()).map(|()| 0)
    }
}

struct Plugin;

impl Operation for Plugin {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("sweep").operation("container/sweep")
    }

    fn check(op: &Op, needs: &Needs) -> Result<()> {
        needs.result("", "best");
        needs.result("", "trials");
        if let Some(args) = op.check_args(needs, args::read)? {
            args.declare(needs);
        }
        Ok(())
    }

    fn run(op: &Op, job: &Job) -> Result<i32> {
        let mut sweep = Sweep { job, args: op.read_args(args::read)?, trials: Vec::new(), running: Vec::new() };
        loop {
            while sweep.running.len() < sweep.args.parallel && sweep.trials.len() < sweep.args.trials.len() {
                sweep.start_next()?;
            }
            if sweep.running.is_empty() {
                return sweep.report();
            }
            sweep.watch()?;
        }
    }
}

impl Schemas for Plugin {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("args.schema.json")))
    }
}

berth_sdk::operation_plugin!(Plugin);
berth_sdk::schemas!(Plugin);
