//! Decides each waiting replica's place in the line. Nothing here does I/O.

use crate::plan::Role;

/// What entitles a replica to more than its turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    None,
    /// It is to take over from replicas of another revision, which are finishing their requests.
    Heir,
    /// The same once one of those has been told to stop, after which it does not step back.
    CommittedHeir,
    /// It fills the place of a replica that made way for a revision on trial, or that failed in a service that never
    /// sleeps. So a failed update gives the GPUs back to the old revision, and not to a queued job.
    Successor,
}

const HEIR: i32 = i32::MAX;
const SUCCESSOR: i32 = i32::MAX - 1;
/// Ahead of the jobs that have no priority, and behind those that an admin has put first.
const NEXT_TURN: i32 = 1;
const SPARE: i32 = i32::MIN;

impl Claim {
    /// The claim of a replica that an earlier daemon had given this priority.
    pub fn of_priority(priority: i32) -> Self {
        match priority {
            HEIR => Self::CommittedHeir,
            SUCCESSOR => Self::Successor,
            _ => Self::None,
        }
    }

    pub fn is_heir(self) -> bool {
        matches!(self, Self::Heir | Self::CommittedHeir)
    }

    /// The priority of a replica's job. `has_next_turn` says that requests are held for it, and that a queued job has
    /// started since its service last ran. Services and the queue thus take turns, however long the queue is.
    pub fn priority(self, role: Option<Role>, has_next_turn: bool) -> i32 {
        match (self, role) {
            (Self::Heir | Self::CommittedHeir, _) => HEIR,
            (Self::Successor, _) => SUCCESSOR,
            (Self::None, Some(Role::Spare) | None) => SPARE,
            (Self::None, Some(Role::Needed)) if has_next_turn => NEXT_TURN,
            (Self::None, Some(_)) => 0,
        }
    }
}
