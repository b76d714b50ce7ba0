//! The pipe through which `berth stop` reaches a job that is not the daemon's.

use berth_store::Home;
use rustix::fs::{CWD, Mode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::OpenOptions;
use tokio_util::task::AbortOnDropHandle;

use crate::Control;

const STOP: u8 = b's';
const KILL: u8 = b'k';

/// Where no pipe can be made, only signals stop the job.
pub(crate) fn listen(home: &Home, job: &str, control: Control) -> Option<AbortOnDropHandle<()>> {
    let path = home.stop_pipe(job);
    rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).ok();
    let mut pipe = OpenOptions::new().read_write(true).open_receiver(path).ok()?;
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok(order) = pipe.read_u8().await {
            control.stop.cancel();
            if order == KILL {
                control.kill.cancel();
            }
        }
    })))
}

pub async fn tell(home: &Home, job: &str, kill: bool) -> std::io::Result<()> {
    OpenOptions::new().open_sender(home.stop_pipe(job))?.write_u8(if kill { KILL } else { STOP }).await
}
