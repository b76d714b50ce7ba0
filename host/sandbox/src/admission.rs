//! Calls to admission plugins. Nothing here is retried.

use std::sync::Arc;

use serde_json::Value;

use crate::bindings::exports::berth::plugin::admission::{self as wit, Guest, GuestIndices};
use crate::call::call;
use crate::context::Access;
use crate::{Entry, Failure, FailureKind, Kind, Plugin, Plugins, State};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Allow,
    /// Holds the reason, for the job's owner.
    Refuse(String),
}

impl Plugin {
    pub fn is_admission(&self) -> bool {
        self.manifest.names(Kind::Admission).next().is_some()
    }

    /// Asks about one job, which is described as the WIT's `admit` says.
    pub async fn admit(self: &Arc<Self>, job: &Value) -> Result<Decision, Failure> {
        let mut store = self.store(Access::Grants);
        let answered = call!(self, store, call_admit(&job.to_string()));
        Ok(match store.data().conclude(answered)? {
            wit::Decision::Allow => Decision::Allow,
            wit::Decision::Refuse(reason) => Decision::Refuse(store.data().log.fit_to_show(&reason)),
        })
    }
}

impl Plugins {
    /// The plugins that must allow each job. The error is the name and failure of one that cannot be asked.
    pub fn admission_plugins(&self) -> Result<Vec<&Arc<Plugin>>, (&str, &Failure)> {
        for entry in &self.entries {
            if let State::Broken(failure) = &entry.state
                && entry.config.admission
            {
                return Err((&entry.name, failure));
            }
        }
        Ok(self.of_kind(Kind::Admission).collect())
    }
}

/// Breaks an admission plugin whose table does not say that it is one. Only the table can keep jobs out once the
/// component is lost or damaged, and by then it is too late to ask the component.
pub(crate) async fn demand_mark(plugins: &Plugins, entry: &mut Entry) {
    let plugin = match &entry.state {
        _ if entry.config.admission => None,
        State::On(plugin) => Some(plugin.clone()),
        State::Broken(_) => plugins.examine(entry).await.ok(),
        State::Off(_) => None,
    };
    if let Some(plugin) = plugin.filter(|plugin| plugin.is_admission()) {
        let failure =
            Failure::new(FailureKind::Fault, format!("{plugin} is an admission plugin, and its table does not say so"));
        entry.state =
            State::Broken(failure.with_help(format!("add `admission = true` under [plugins.{}]", entry.name)));
        entry.config.admission = true;
    }
}
