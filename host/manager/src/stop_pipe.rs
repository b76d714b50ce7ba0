//! The pipe through which `berth stop` reaches a job that is not the daemon's.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use berth_job::state::EarlyEnd;
use berth_job::{Code, Diagnostic};
use berth_runner::Control;
use berth_store::Home;
use rustix::fs::{CWD, Mode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::OpenOptions;
use tokio_util::task::AbortOnDropHandle;

use crate::Result;

/// How to retry opening the pipe. A job is listed a moment before it has one.
const RETRY: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(20);
const STOP: u8 = b's';
const KILL: u8 = b'k';

/// Makes the job's pipe, and passes its orders to `control`. Where no pipe can be made, only signals stop the job.
pub(crate) fn listen(home: &Home, job: &str, control: Control) -> Option<AbortOnDropHandle<()>> {
    let path = home.stop_pipe(job);
    rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).ok();
    let mut pipe = OpenOptions::new().read_write(true).open_receiver(path).ok()?;
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok(order) = pipe.read_u8().await {
            if order == KILL { control.end_now(EarlyEnd::Stopped) } else { control.end(EarlyEnd::Stopped) }
        }
    })))
}

/// Tells another process to stop its job. Gives `false` if no process has the job.
pub async fn tell(home: &Home, job: &str, kill: bool) -> Result<bool> {
    let send = || async {
        OpenOptions::new().open_sender(home.stop_pipe(job))?.write_u8(if kill { KILL } else { STOP }).await
    };
    match send.retry(RETRY).when(|_| home.is_job_alive(job)).await {
        Ok(()) => Ok(true),
        Err(_) if !home.is_job_alive(job) => Ok(false),
        Err(_) => {
            let error = Diagnostic::new(Code::Conflict, format!("the process of job {job} does not listen"));
            Err(error.with_help("press Ctrl-C where `berth run` runs"))
        }
    }
}
