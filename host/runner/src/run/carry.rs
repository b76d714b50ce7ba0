//! Carries one container's output into its op's log.
//!
//! An attachment carries it whole. For a daemon's job, what no attachment was there for comes from the engine's log.

use std::time::Duration;

use berth_engine::{EngineError, Output};
use berth_job::units::since_epoch;

use super::catch_up::CatchUp;
use super::relay::{EXIT_NOTICE, EXIT_SLACK, Relay, Watch};

impl Relay<'_> {
    /// Copies output until the container has ended, and all that it wrote is in the log.
    /// `started` gives whether the start went without an outage, and so whether the attachment can have had everything.
    pub async fn carry(
        mut self,
        attachment: Option<Output>,
        started: impl Future<Output = bool>,
    ) -> Result<Watch, EngineError> {
        let copied = match attachment {
            Some(output) => Some(self.copy(output).await),
            None => None,
        };
        let detached = since_epoch();
        let detached_at = copied.is_some().then_some(detached);
        self.write_settled();
        let outcome = match copied {
            Some(copied) if !self.host.run.options.is_resumable => copied.map(|()| Watch::Whole),
            _ => {
                let is_unbroken = started.await && copied.is_some_and(|it| it.is_ok());
                let exit_lag = if is_unbroken { self.exit_lag(detached).await } else { None };
                self.complete(detached_at, exit_lag).await
            }
        };
        self.end_lines();
        outcome
    }

    /// Takes from the engine's log whatever the attachment may have missed.
    async fn complete(
        &mut self,
        detached_at: Option<Duration>,
        exit_lag: Option<Duration>,
    ) -> Result<Watch, EngineError> {
        // An attachment that was cut just before the exit looks whole too. So it is believed only if the exit came
        // first, and the start of a secret is written only once the engine's log shows that nothing followed it.
        if exit_lag == Some(Duration::ZERO) && !self.has_unwritten() {
            return Ok(Watch::Whole);
        }
        self.forget_unwritten();
        let watch = CatchUp::new(self, detached_at).until_exit().await?;
        Ok(if exit_lag.is_some_and(|lag| lag <= EXIT_SLACK) { Watch::Whole } else { watch })
    }

    /// How long after its attachment's end the container exited, which is zero if it exited first. `None` if it has not,
    /// or the engine has restarted: one that shuts down ends attachments just as an exit does.
    async fn exit_lag(&self, detached: Duration) -> Option<Duration> {
        let engine = &self.host.run.node.engine;
        let check = async {
            let exit = engine.wait_for_exit(self.container).await.ok()?;
            let has_restarted = engine.has_restarted_since(exit.started_at()?, false).await.ok()?;
            let lag = exit.time()?.saturating_sub(detached + engine.clock_lead().await.ok()?);
            (!has_restarted).then_some(lag)
        };
        tokio::time::timeout(EXIT_NOTICE, check).await.ok()?
    }
}
