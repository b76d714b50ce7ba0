//! What an op tells the loop that runs the schedule.

pub(super) enum OpReport {
    /// A container runs, so the engine has time for others.
    Started,
    Up(usize),
    Ended {
        index: usize,
        failed: bool,
    },
}
