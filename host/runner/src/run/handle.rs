//! A running job, as its owner sees and steers it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use berth_job::schedule::{Schedule, Turn, TurnPhase};
use berth_job::state::{OpState, Outcome};
use berth_job::{Code, Diagnostic};
use serde::Serialize;
use utoipa::ToSchema;

use super::context::Run;
use super::state::StateData;

#[derive(Clone)]
pub struct RunHandle(pub(super) Arc<Run>);

/// Nosana's second set of words for an op, beside its `status`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, serde::Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum OpProgress {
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

/// What a running job's ops are doing.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operations {
    /// The progress of each op, by its id.
    pub all: BTreeMap<String, OpProgress>,
    /// The group whose ops run now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_group: Option<String>,
    /// The progress of that group's ops.
    pub current_group_status: BTreeMap<String, OpProgress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Steer {
    Stop,
    Restart,
    /// Stops the current group, and runs this one.
    Move,
}

/// Why an order was refused. Each variant is displayed as Nosana's code for it.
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
pub struct RunningOp {
    pub op: usize,
    pub op_id: String,
    /// The containers' ids, oldest first. Never empty.
    pub containers: Vec<String>,
    pub gpus: Vec<String>,
}

fn progress(state: &OpState, turn: Turn, is_current: bool, has_container: bool) -> OpProgress {
    match (turn.phase, state.outcome) {
        _ if turn.again || turn.phase == TurnPhase::Due => OpProgress::Restarting,
        (TurnPhase::Waiting, _) if is_current => OpProgress::Waiting,
        (TurnPhase::Waiting, _) => OpProgress::Init,
        (TurnPhase::Stopping, _) => OpProgress::Stopping,
        (TurnPhase::Running, _) if has_container || state.diagnostics.state.is_some() => OpProgress::Running,
        (TurnPhase::Running, _) => OpProgress::Starting,
        (_, Some(Outcome::Stopped)) => OpProgress::Stopped,
        _ if state.errors.is_empty() && state.diagnostics.state.is_some() => OpProgress::Finished,
        (_, Some(Outcome::Succeeded)) => OpProgress::Finished,
        _ => OpProgress::Failed,
    }
}

impl RunHandle {
    fn members(&self, group: &str) -> Vec<usize> {
        self.0.job.definition.ops.iter().enumerate().filter(|(_, op)| op.group() == group).map(|(at, _)| at).collect()
    }

    /// The ops of the stage that runs now.
    fn current(&self, schedule: &Schedule) -> Vec<usize> {
        let plan = &self.0.job.plan;
        (0..plan.ops.len()).filter(|op| Some(plan.stage_of(*op)) == schedule.stage()).collect()
    }

    fn progress_of(&self, data: &StateData, ops: impl IntoIterator<Item = usize>) -> BTreeMap<String, OpProgress> {
        let entry = |op: usize| {
            let state = data.ops.get(op)?;
            let is_current = Some(self.0.job.plan.stage_of(op)) == data.schedule.stage();
            let progress = progress(state, data.schedule.turn(op), is_current, data.containers.contains_key(&op));
            Some((state.operation_id.clone(), progress))
        };
        ops.into_iter().filter_map(entry).collect()
    }

    pub fn operations(&self) -> Operations {
        let data = self.0.state.lock();
        let ops = &self.0.job.definition.ops;
        Operations {
            all: self.progress_of(&data, 0..ops.len()),
            current_group: data.schedule.stage().and_then(|stage| ops.get(stage)).map(|first| first.group().into()),
            current_group_status: self.progress_of(&data, self.current(&data.schedule)),
        }
    }

    /// The progress of a group's ops, which is empty if there is no such group.
    pub fn group(&self, name: &str) -> BTreeMap<String, OpProgress> {
        self.progress_of(&self.0.state.lock(), self.members(name))
    }

    /// Acts on one op of the group, or on all. The order is stored when this returns, and is then carried out.
    pub fn steer(&self, steer: Steer, group: &str, op: Option<&str>) -> Result<(), SteerError> {
        let run = &self.0;
        let mut ops = self.members(group);
        if ops.is_empty() {
            return Err(SteerError::GroupNotFound);
        }
        ops.retain(|at| op.is_none_or(|id| run.job.definition.op_index(id) == Some(*at)));
        let first = *ops.first().ok_or(SteerError::OpNotFound)?;
        run.state.commit(|StateData { schedule, .. }| {
            let current = self.current(schedule);
            let turn = schedule.turn(first);
            let is_active = current.contains(&first);
            match steer {
                _ if schedule.is_halted() => return Err(SteerError::Stopping),
                Steer::Move if is_active => return Err(SteerError::GroupActive),
                Steer::Move => current.into_iter().for_each(|op| schedule.stop(op)),
                Steer::Stop if ops.iter().all(|op| schedule.turn(*op).phase == TurnPhase::Over) => return Ok(()),
                _ if !is_active => return Err(SteerError::GroupNotActive),
                _ if op.is_some() && turn.again => return Err(SteerError::Restarting),
                Steer::Restart if op.is_some() && turn.phase == TurnPhase::Stopping => {
                    return Err(SteerError::Stopping);
                }
                _ => {}
            }
            for op in ops {
                if steer == Steer::Stop { schedule.stop(op) } else { schedule.restart(op) }
            }
            Ok(())
        })?;
        run.steered.notify_one();
        Ok(())
    }

    /// Whether an op's outputs are being copied to the node.
    pub fn is_collecting(&self) -> bool {
        !self.0.collections.is_empty()
    }

    pub fn running_ops(&self) -> Vec<RunningOp> {
        let data = self.0.state.lock();
        let running = |(&op, containers): (&usize, &Vec<String>)| {
            let state = data.ops.get(op)?;
            Some(RunningOp {
                op,
                op_id: state.operation_id.clone(),
                containers: containers.clone(),
                gpus: state.gpus.clone().unwrap_or_default(),
            })
        };
        data.containers.iter().filter_map(running).collect()
    }

    /// Where a port of one of the job's containers is. With an engine that has no route to them, only exposed ones are.
    pub async fn address_of(&self, container: &str, port: u16) -> Result<Option<SocketAddr>, Diagnostic> {
        let node = &self.0.node;
        let network = self.0.network.get().await.map_err(|error| Diagnostic::new(Code::Failed, error.message))?;
        let Some(network) = network else { return Ok(None) };
        let reach = node.engine.reach(&network, &node.config.network)?;
        Ok(node.engine.addresses(container, reach, &[port]).await?.remove(&port))
    }
}
