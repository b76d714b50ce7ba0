//! Finds a job that crashes the daemon each time it is resumed, so that it is failed and the others go on.
//!
//! A resumed job is charged with a crash beforehand, and cleared once the daemon has survived it. Jobs with several
//! crashes are resumed one at a time, so only the one at fault goes on collecting them.

use std::sync::Arc;
use std::time::Duration;

use berth_job::Diagnostic;
use berth_store::{JobRecord, Store};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::Result;

/// A daemon that lives this long after resuming a job was not crashed by it.
const SURVIVAL_TIME: Duration = Duration::from_secs(10);
/// The number of crashes in a row from which a job is resumed alone.
const SUSPECT_CRASHES: u32 = 3;
const MAX_CRASHES: u32 = 6;

/// Lets one suspect be resumed at a time.
#[derive(Default)]
pub(crate) struct Probation(Arc<Mutex<()>>);

/// A resumed job that has not been cleared yet.
pub(crate) struct Charge {
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Probation {
    /// Waits until the job may be resumed. It is an error if the job has crashed too many daemons.
    pub async fn charge(&self, store: &Store, record: &JobRecord) -> Result<Charge> {
        if record.crashes >= MAX_CRASHES {
            let message = format!("the daemon died {MAX_CRASHES} times in a row as soon as it had resumed this job");
            return Err(Diagnostic::failed(message, "see the daemon's log, and its limit on memory"));
        }
        let turn = match record.crashes >= SUSPECT_CRASHES {
            true => Some(self.0.clone().lock_owned().await),
            false => None,
        };
        // A full disk must not keep a job from being resumed.
        store.set_crashes(&record.flow.id, record.crashes + 1).or_else(berth_store::StoreError::unless_full)?;
        Ok(Charge { _turn: turn })
    }
}

impl Charge {
    /// Clears the job once the daemon has survived it, or the job has made `progress`.
    pub async fn clear_after(self, store: &Store, job: &str, progress: impl Future<Output = ()>) {
        tokio::time::timeout(SURVIVAL_TIME, progress).await.ok();
        if let Err(cause) = store.set_crashes(job, 0) {
            tracing::warn!(job, "cannot record that the job was resumed: {cause}");
        }
    }
}
