//! What is shown of a job beside its state: what it is called, whose it is, and its terms.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::OPERATOR;
use crate::labels::Labels;

/// What a job is called, whose it is, and its terms.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JobFacts {
    /// The job's name. Several jobs may have one name.
    pub name: String,
    /// Each label's value, by its key.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub labels: Labels,
    /// The file or URL that the job came from.
    pub source: String,
    /// A user's name, or a public key in base58, if it is known.
    pub owner: Option<String>,
    /// Whether the job is the operator's own.
    pub is_operators: bool,
    /// Jobs with a higher number start first.
    pub priority: i32,
    /// How many seconds the job may run.
    pub timeout: Option<f64>,
    /// When the job was submitted, in Unix milliseconds.
    pub submitted_at: i64,
}

impl JobFacts {
    /// What to call the owner.
    pub fn owner_name(&self) -> &str {
        self.owner.as_deref().filter(|_| !self.is_operators).unwrap_or(OPERATOR)
    }
}
