//! The signals that end a command.

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use berth_job::Diagnostic;

pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    pub fn listen() -> Result<Self, Diagnostic> {
        // A closed terminal counts too, unless `nohup` has said otherwise.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored =
            status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let hangup = ignored.filter(|mask| mask & 1 == 0).map(|_| SignalKind::hangup());
        let signals = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup).map(signal);
        let error =
            |cause| Diagnostic::invalid(format!("cannot listen for signals: {cause}"), "check this process's limits");
        signals.collect::<Result<_, _>>().map(Self).map_err(error)
    }

    pub async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        // Both the shell and the kernel report one hang-up, which is not a second request.
        self.0.truncate(2);
    }
}
