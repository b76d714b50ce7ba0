//! A running job, as its owner sees and steers it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use berth_engine::Reach;
use berth_job::schedule::{Phase, Schedule, Turn};
use berth_job::state::{OpState, Outcome};
use serde::Serialize;

use super::shared::Run;
use crate::{NodeError, locked};

#[derive(Clone)]
pub struct RunHandle(pub(super) Arc<Run>);

/// Nosana's second set of words for an op, beside its `status`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    /// Its group's turn has not come.
    Init,
    /// For its dependencies.
    Waiting,
    Starting,
    Running,
    Restarting,
    Stopping,
    Stopped,
    /// It exited, with any code.
    Finished,
    /// The node could not run it.
    Failed,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Operations {
    pub all: BTreeMap<String, Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_group: Option<String>,
    pub current_group_status: BTreeMap<String, Progress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Steer {
    Stop,
    Restart,
    /// Stops the current group, and runs this one.
    Move,
}

/// Each shows as Nosana's code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SteerError {
    #[error("GROUP_NOT_FOUND")]
    GroupNotFound,
    #[error("INVALID_OPID")]
    OpNotFound,
    #[error("GROUP_NOT_ACTIVE")]
    GroupNotActive,
    #[error("GROUP_ACTIVE")]
    GroupActive,
    #[error("OPERATION_STOPPING")]
    Stopping,
    #[error("OPERATION_RESTARTING")]
    Restarting,
}

/// An op that has containers running.
#[derive(Debug, Clone)]
pub struct Inside {
    pub op: usize,
    pub op_id: String,
    /// Their ids, oldest first. Never empty.
    pub containers: Vec<String>,
    pub gpus: Vec<String>,
}

fn progress(state: &OpState, turn: Turn, is_current: bool, has_container: bool) -> Progress {
    match (turn.phase, state.outcome) {
        _ if turn.again || turn.phase == Phase::Due => Progress::Restarting,
        (Phase::Waiting, _) if is_current => Progress::Waiting,
        (Phase::Waiting, _) => Progress::Init,
        (Phase::Stopping, _) => Progress::Stopping,
        (Phase::Running, _) if has_container || state.diagnostics.state.is_some() => Progress::Running,
        (Phase::Running, _) => Progress::Starting,
        (_, Some(Outcome::Stopped)) => Progress::Stopped,
        _ if state.errors.is_empty() && state.diagnostics.state.is_some() => Progress::Finished,
        (_, Some(Outcome::Succeeded)) => Progress::Finished,
        _ => Progress::Failed,
    }
}

impl RunHandle {
    /// It may not be cleaned up after yet.
    pub fn has_ended(&self) -> bool {
        locked(&self.0.flow).outcome.is_some()
    }

    pub fn state(&self) -> super::Finished {
        let ops = locked(&self.0.ops);
        super::Finished { flow: locked(&self.0.flow).clone(), ops: ops.clone() }
    }

    /// The engine's id of an image that the job has used.
    pub fn image_id(&self) -> Option<String> {
        locked(&self.0.images).values().find_map(|image| Some(image.get()?.id.clone()))
    }

    fn members(&self, group: &str) -> Vec<usize> {
        self.0.job.definition.ops.iter().enumerate().filter(|(_, op)| op.group() == group).map(|(at, _)| at).collect()
    }

    fn current(&self, schedule: &Schedule) -> Vec<usize> {
        let (stage, plan) = (schedule.stage(), &self.0.job.plan);
        (0..plan.ops.len()).filter(|op| Some(plan.stage_of(*op)) == stage).collect()
    }

    fn progress_of(&self, schedule: &Schedule, ops: impl IntoIterator<Item = usize>) -> BTreeMap<String, Progress> {
        let (stage, busy) = (schedule.stage(), Vec::from_iter(locked(&self.0.containers).keys().copied()));
        let states = locked(&self.0.ops);
        let entry = |op: usize| {
            let (state, is_current) = (states.get(op)?, Some(self.0.job.plan.stage_of(op)) == stage);
            Some((state.operation_id.clone(), progress(state, schedule.turn(op), is_current, busy.contains(&op))))
        };
        ops.into_iter().filter_map(entry).collect()
    }

    pub fn operations(&self) -> Operations {
        let (schedule, ops) = (locked(&self.0.schedule), &self.0.job.definition.ops);
        Operations {
            all: self.progress_of(&schedule, 0..ops.len()),
            current_group: schedule.stage().and_then(|stage| ops.get(stage)).map(|first| first.group().into()),
            current_group_status: self.progress_of(&schedule, self.current(&schedule)),
        }
    }

    /// Empty if there is no such group.
    pub fn group(&self, name: &str) -> BTreeMap<String, Progress> {
        self.progress_of(&locked(&self.0.schedule), self.members(name))
    }

    /// Acts on one op of the group, or on all. The order is stored when this returns, and is then carried out.
    pub fn steer(&self, steer: Steer, group: &str, op: Option<&str>) -> Result<(), SteerError> {
        let (run, mut ops) = (&self.0, self.members(group));
        if ops.is_empty() {
            return Err(SteerError::GroupNotFound);
        }
        ops.retain(|at| op.is_none_or(|id| run.job.definition.op_index(id) == Some(*at)));
        let mut schedule = locked(&run.schedule);
        let (current, first) = (self.current(&schedule), *ops.first().ok_or(SteerError::OpNotFound)?);
        let (turn, is_active) = (schedule.turn(first), current.contains(&first));
        match steer {
            _ if schedule.is_halted() => return Err(SteerError::Stopping),
            Steer::Move if is_active => return Err(SteerError::GroupActive),
            Steer::Move => current.into_iter().for_each(|op| schedule.stop(op)),
            Steer::Stop if ops.iter().all(|op| schedule.turn(*op).phase == Phase::Over) => return Ok(()),
            _ if !is_active => return Err(SteerError::GroupNotActive),
            _ if op.is_some() && turn.again => return Err(SteerError::Restarting),
            Steer::Restart if op.is_some() && turn.phase == Phase::Stopping => return Err(SteerError::Stopping),
            _ => {}
        }
        ops.into_iter().for_each(|op| if steer == Steer::Stop { schedule.stop(op) } else { schedule.restart(op) });
        run.store_turns(&mut schedule);
        run.steered.notify_one();
        Ok(())
    }

    pub fn insides(&self) -> Vec<Inside> {
        let (containers, ops) = (locked(&self.0.containers).clone(), locked(&self.0.ops));
        let inside = |(op, containers): (usize, Vec<String>)| {
            let state = ops.get(op)?;
            Some(Inside {
                op,
                op_id: state.operation_id.clone(),
                containers,
                gpus: state.gpus.clone().unwrap_or_default(),
            })
        };
        containers.into_iter().filter_map(inside).collect()
    }

    /// Where a port of one of the job's containers is. With an engine that has no route to them, only exposed ones are.
    pub async fn address_of(&self, container: &str, port: u16) -> Result<Option<SocketAddr>, NodeError> {
        let node = &self.0.node;
        let network = self.0.prepare_network().leased.clone().await.map_err(|it| NodeError::Refused(it.message))?;
        let reach: Reach = node.engine.reach(&network, &node.config.network)?;
        Ok(node.engine.addresses(container, reach, &[port]).await?.remove(&port))
    }
}
