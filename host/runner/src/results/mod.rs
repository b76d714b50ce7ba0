//! Extracts an op's `results` in a helper process, because a job's regex can run for ever and only a process can be
//! killed. The helper reads the log file at its own pace, and writes the results file itself.
//!
//! Invariants: no match passes through the node's own memory; few helpers run at once, and each job has a share of them.

mod budget;
mod helper;
mod matches;
mod protocol;

use std::ffi::OsString;
use std::io;
use std::process::Stdio;

use berth_job::results::Pattern;
use berth_store::Home;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::{OnceCell, Semaphore, watch};

pub(crate) use self::budget::ResultBudget;
pub use self::helper::serve;
use self::protocol::{HelperReport, Task};

/// The helper is woken when this much of the log is unread.
const BATCH_BYTES: u64 = 256 << 10;
/// The most patterns that may run away in one search. Each costs the patterns that are left a new pass over the log.
const MAX_RUNAWAYS: usize = 4;
/// The most helpers that follow the logs of running ops. Any other op's log is searched once the op has ended.
const MAX_FOLLOWERS: usize = 8;
/// The most helpers that search the logs of ops that have ended. A job has one of them at a time.
const MAX_FINISHERS: usize = 4;

/// The helper processes of a node.
pub struct Matchers {
    /// A command that runs [`serve`].
    command: Vec<OsString>,
    followers: Semaphore,
    finishers: Semaphore,
}

impl Matchers {
    pub fn new(command: Vec<OsString>) -> Self {
        Self { command, followers: Semaphore::new(MAX_FOLLOWERS), finishers: Semaphore::new(MAX_FINISHERS) }
    }
}

/// The search for one op's results.
pub(crate) struct Extraction<'a> {
    matchers: &'a Matchers,
    budget: &'a ResultBudget,
    op: usize,
    task: Task,
    warnings: Vec<String>,
}

impl<'a> Extraction<'a> {
    pub fn new(
        matchers: &'a Matchers,
        budget: &'a ResultBudget,
        home: &Home,
        job: &str,
        op: usize,
        patterns: &[Pattern],
    ) -> Self {
        let task = Task {
            log: home.log(job, op).into(),
            output: home.results(job, op).into(),
            patterns: patterns.into(),
            failed: Default::default(),
        };
        Self { matchers, budget, op, task, warnings: Vec::new() }
    }

    /// Searches the log, and writes the results file. `size` is the log's, and closes when the log is complete.
    /// Dropping this kills the helper.
    pub async fn run(&mut self, size: watch::Receiver<u64>) {
        let matchers = self.matchers;
        let budget = self.budget;
        let op = self.op;
        let follower = budget.followers.try_acquire().ok().zip(matchers.followers.try_acquire().ok());
        // The turn is kept until the file is written, since the next op's allowance depends on its size.
        let turn = OnceCell::new();
        let allowance = async || turn.get_or_init(|| budget.take_turn(op)).await.allowance();
        let mut _finisher = None;
        if follower.is_none() {
            size.clone().wait_for(|_| false).await.ok();
            allowance().await;
            _finisher = matchers.finishers.acquire().await.ok();
        }
        for _ in 0..MAX_RUNAWAYS {
            if self.task.patterns.is_empty() {
                break;
            }
            match self.attempt(size.clone(), allowance()).await {
                Ok(HelperReport::Done { warnings }) => return self.warnings.extend(warnings),
                Ok(HelperReport::Trying(runaway)) => {
                    let runaway = self.task.patterns.remove(runaway.min(self.task.patterns.len() - 1));
                    self.fail(runaway, "its regular expression took too much time or memory");
                }
                Err(cause) => return self.give_up(&format!("the process that matches results failed: {cause}")),
            }
        }
        self.give_up("too many of this op's regular expressions ran away");
    }

    fn fail(&mut self, Pattern { name, .. }: Pattern, cause: &str) {
        self.warnings.push(format!("the result {} is missing: {cause}", berth_job::quote(&name)));
        self.task.failed.insert(name, format!("Error: {cause}"));
    }

    /// Writes a results file in which each pattern that is left has `cause` in place of its matches.
    pub fn give_up(&mut self, cause: &str) {
        for pattern in std::mem::take(&mut self.task.patterns) {
            self.fail(pattern, cause);
        }
        if let Err(cause) =
            berth_store::blocking(|| berth_store::results::write(self.task.output.as_ref(), &self.task.failed))
        {
            self.warnings.push(format!("its results cannot be stored: {cause}"));
        }
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.warnings
    }

    /// Runs the helper once, and gives its last report.
    async fn attempt(
        &self,
        size: watch::Receiver<u64>,
        allowance: impl Future<Output = u64>,
    ) -> io::Result<HelperReport> {
        let broken = io::Error::other;
        let (program, args) = self.matchers.command.split_first().ok_or_else(|| broken("no command is set"))?;
        let mut command = Command::new(program);
        command.args(args).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // Its own group keeps Ctrl-C from it: a stopped op has results too.
        let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or_else(|| broken("it has no pipes"))?;
        let listen = async {
            let mut lines = BufReader::new(output).lines();
            let mut last = None;
            while let Some(line) = lines.next_line().await? {
                last = Some(serde_json::from_str::<HelperReport>(&line)?);
            }
            io::Result::Ok(last)
        };
        let speak = async {
            // If the helper has gone, `listen` ends too.
            feed(input, &self.task, size, allowance).await.ok();
            std::future::pending().await
        };
        let last = tokio::select! { last = listen => last?, never = speak => never };
        let status = child.wait().await?;
        last.filter(|_| status.code().is_none_or(|code| code == 0)).ok_or_else(|| io::Error::other(status.to_string()))
    }
}

async fn feed(
    mut input: ChildStdin,
    task: &Task,
    mut size: watch::Receiver<u64>,
    allowance: impl Future<Output = u64>,
) -> io::Result<()> {
    input.write_all((serde_json::to_string(task)? + "\n").as_bytes()).await?;
    let mut announced = 0;
    while let Ok(grown) = size.wait_for(|size| *size >= announced + BATCH_BYTES).await.map(|size| *size) {
        announced = grown;
        input.write_all(b"\n").await?;
    }
    input.write_all(format!("{}\n", allowance.await).as_bytes()).await
}
