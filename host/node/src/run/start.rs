//! Starts a container so that its command runs once, whenever the node or the engine goes down.
//!
//! Invariant: a daemon's job has the start in its journal before the command can run. From then on, the container is
//! started again only if the engine's record proves that it has not run.

use std::time::Duration;

use berth_engine::{ContainerRecord, Engine, EngineError, Gate, Kind, Life, Output, StartFailure};
use berth_job::state::{ErrorEvent, OpError, Stream};
use berth_store::log::Origin;
use futures_util::TryFutureExt;

use super::host::OpHost;
use crate::NodeError;
use crate::logs::{OpLog, Position};
use crate::patience::MOST_OUTAGES;

/// A request to start it may still be at work, for a process that has died or on a line that broke.
const START_IN_FLIGHT: Duration = Duration::from_secs(1);
/// What inits, shells and runtimes exit with when they cannot run a program.
const WRAPPERS_CODES: [i32; 3] = [1, 126, 127];
const MAY_HAVE_RUN: &str = "the engine restarted as it started the container, and lost its exit code, if it had one\n\
     help: the op may have run, so look at its effects before you run it again";

pub(super) struct Starter<'a> {
    pub host: &'a OpHost,
    pub container: &'a str,
}

/// A container whose command has not run yet.
pub(super) enum Prepared {
    /// It has not been started.
    Attached(Output),
    /// It has been started, and its command waits.
    AtGate(Output, Gate),
    /// The engine went down as it prepared the container, and left it half made. It must be made anew.
    Wedged,
}

/// The engine's refusal to create or start a container, with its cure. The op gets the exit code that goes with it.
pub(super) fn explain(host: &OpHost, doing: &str, cause: NodeError) -> OpError {
    let failure = if let NodeError::Engine(error) = &cause { StartFailure::of(error) } else { None };
    let mut error = cause.during(ErrorEvent::ContainerRuntime, doing);
    if let Some(failure) = failure {
        error.message += &format!("\nhelp: {}", failure.help());
        host.run.update(host.index, |op| op.exit_code = failure.exit_code());
    }
    error
}

/// The error for a container that ended with `code` because its program could not be loaded, if it did.
pub(super) fn explain_exit(host: &OpHost, origin: Origin, code: i32) -> Option<OpError> {
    let is_lone_line = |log: &OpLog| {
        log.position(origin, Stream::Stdout) == Position::default() && log.position(origin, Stream::Stderr).lines == 1
    };
    if !WRAPPERS_CODES.contains(&code) {
        return None;
    }
    let chunk = host.log(|log| is_lone_line(log).then(|| log.chunks_of(origin, Stream::Stderr)))?.next()?;
    let output = String::from_utf8_lossy(&chunk.bytes);
    let failure = StartFailure::of_output(&output)?;
    host.run.update(host.index, |op| op.exit_code = failure.exit_code());
    let message = format!("cannot start the container: {:.300}\nhelp: {}", output.trim_end(), failure.help());
    Some(OpError::new(ErrorEvent::ContainerRuntime, message))
}

impl Starter<'_> {
    fn engine(&self) -> &Engine {
        &self.host.run.node.engine
    }

    fn refused(&self, cause: impl Into<NodeError>) -> OpError {
        explain(self.host, "start the container", cause.into())
    }

    /// Does all that can be done again without harm.
    pub async fn prepare(&self) -> Result<Prepared, OpError> {
        let run = &self.host.run;
        if let Some(container) = self.find_if_gated().await? {
            run.guard(self.container).await?;
            let at_gate = |(output, gate)| Prepared::AtGate(output, gate);
            return self.through_outages(|| self.engine().start_up_to_gate(&container).map_ok(at_gate)).await;
        }
        // Podman has its runtime make the container as it is attached to.
        let attach = || self.engine().attach(self.container).map_ok(Prepared::Attached);
        let prepared = self.through_outages(attach).await?;
        if !matches!(prepared, Prepared::Wedged) {
            run.guard(self.container).await?;
        }
        Ok(prepared)
    }

    async fn find_if_gated(&self) -> Result<Option<ContainerRecord>, OpError> {
        let run = &self.host.run;
        if !run.is_durable() {
            return Ok(None);
        }
        let found = run.patience.insist(|| self.engine().find_container(self.container)).await;
        Ok(found.map_err(|cause| self.refused(cause))?.filter(|container| container.is_gated))
    }

    /// Calls `prepare` again after an outage. If the engine then refuses, the outage has left the container half made.
    async fn through_outages<F>(&self, prepare: impl Fn() -> F) -> Result<Prepared, OpError>
    where
        F: Future<Output = Result<Prepared, EngineError>>,
    {
        let mut outages = 0;
        loop {
            match prepare().await {
                Ok(prepared) => return Ok(prepared),
                Err(error) if outages < MOST_OUTAGES && self.host.run.patience.outlast(&error).await => outages += 1,
                Err(EngineError::Refused { .. }) if outages > 0 => return Ok(Prepared::Wedged),
                Err(error) => return Err(self.refused(error)),
            }
        }
    }

    /// Lets the command of a prepared container run. Gives whether that went without an outage.
    pub async fn start(&self, gate: Option<&mut Gate>) -> Result<bool, OpError> {
        if let Some(gate) = gate {
            // If it fails, the gate is opened again when the output is taken up.
            return Ok(gate.open().await.is_ok());
        }
        match self.engine().start_container(self.container).await {
            Ok(()) => Ok(true),
            Err(error) if self.host.run.patience.outlast(&error).await => self.resume(true).await.map(|()| false),
            Err(error) => Err(self.refused(error)),
        }
    }

    /// For a container whose start is in the journal, and may or may not have reached the engine.
    pub async fn resume(&self, saw_outage: bool) -> Result<(), OpError> {
        let run = &self.host.run;
        let engine = self.engine();
        let never_started = async || {
            let found = engine.find_container(self.container).await?;
            Ok::<_, EngineError>(found.filter(|container| container.life == Life::NeverStarted))
        };
        let ensure = || async {
            if never_started().await?.is_some() {
                tokio::time::sleep(START_IN_FLIGHT).await;
            }
            let Some(container) = never_started().await? else { return Ok(run.guard_job().await) };
            let may_have_run = OpError::new(ErrorEvent::ContainerRuntime, MAY_HAVE_RUN);
            if engine.may_have_run(&container, saw_outage).await? {
                return Ok(Err(may_have_run));
            }
            if let Err(error) = run.guard(self.container).await {
                return Ok(Err(error));
            }
            match engine.start_container(self.container).await {
                // Podman's runtime refuses one that runs without Podman's knowledge.
                Err(EngineError::Refused { .. }) if engine.kind() == Kind::Podman => Ok(Err(may_have_run)),
                other => other.map(Ok),
            }
        };
        run.patience.insist(ensure).await.map_err(|cause| self.refused(cause))?
    }
}
