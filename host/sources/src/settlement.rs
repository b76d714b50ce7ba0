//! How a lease has ended.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Settlement {
    Accepted,
    /// The source has the failure as the work's result.
    FailedForGood(String),
    /// The source may hand the work out again.
    Failed(String),
    /// The source did not want the result, which says nothing of this node.
    Declined(String),
    Lost,
    HandedBack,
    /// The source has not answered, so the next start asks again.
    Kept,
}

impl Settlement {
    /// Whether no node will get the work again.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Accepted | Self::FailedForGood(_))
    }
}
