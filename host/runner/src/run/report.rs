//! What an op tells the loop that runs the schedule.

pub(super) enum OpReport {
    /// A container of the op has started.
    Started,
    Up(usize),
    Ended {
        index: usize,
        failed: bool,
    },
}
