//! A program that runs beside a benchmark, and ends when it is dropped.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Background {
    process: Child,
    log: PathBuf,
}

impl Drop for Background {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

impl Background {
    /// All that the program prints goes to `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::create(&log)?;
        let process = command.stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self { process: process.with_context(|| format!("cannot start {}", command.get_program().display()))?, log })
    }

    /// Waits for a state that the program brings about. It is an error if the program ends first.
    pub fn until(&mut self, mut is_so: impl FnMut() -> bool) -> Result<()> {
        let began = Instant::now();
        while !is_so() {
            ensure!(self.process.try_wait()?.is_none(), "a program has ended:\n{}", fs::read_to_string(&self.log)?);
            ensure!(began.elapsed() < WAIT_TIMEOUT, "a program is stuck:\n{}", fs::read_to_string(&self.log)?);
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    pub fn until_logged(&mut self, text: &str) -> Result<()> {
        let log = self.log.clone();
        self.until(|| fs::read_to_string(&log).is_ok_and(|logged| logged.contains(text)))
    }

    /// Does what Ctrl-C does, and waits while the program cleans up.
    pub fn interrupt(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.process), Signal::INT)?;
        Ok(self.process.wait().map(drop)?)
    }
}
