//! Says why no node takes a queued job. Each node judges for itself, as it does when it takes one.

use std::collections::HashMap;

use futures_util::future::join_all;

use crate::{Fleet, FleetRecord, JobClass, Member, NodeRequest, Result};

/// The most nodes whose reasons are given.
const MAX_REASONS: usize = 3;

impl Fleet {
    /// Gives each queued record that no node fits its reason to wait.
    pub async fn explain_waits(&self, records: &mut [FleetRecord]) -> Result<()> {
        let queued = Vec::from_iter(records.iter_mut().filter(|record| record.flow.is_queued()));
        let members = if queued.is_empty() { Vec::new() } else { self.members().await? };
        let mut reasons = HashMap::new();
        for record in queued {
            let Some(class) = self.class_at(record.place).await? else { continue };
            let name = class.name();
            if !reasons.contains_key(&name) {
                reasons.insert(name.clone(), self.unmet_need(&class, &members).await);
            }
            record.flow.waiting_for = reasons.get(&name).cloned().flatten();
        }
        Ok(())
    }

    /// What a job of the class waits for. `None` if a node fits it, or may.
    async fn unmet_need(&self, class: &JobClass, members: &[Member]) -> Option<String> {
        let request = NodeRequest::Fit(class.clone().into());
        let answers = join_all(members.iter().map(|member| self.ask(&member.id, &request))).await;
        let mut reasons = Vec::new();
        for (member, answer) in members.iter().zip(answers) {
            reasons.push(format!("on {}, {}", member.title(), answer.ok()??.refusal?));
        }
        let others = reasons.len().saturating_sub(MAX_REASONS);
        reasons.truncate(MAX_REASONS);
        reasons.extend((others > 0).then(|| format!("{others} more do not fit either")));
        Some(match reasons.is_empty() {
            true => "a node, since none works this queue".into(),
            false => format!("a node that fits ({})", reasons.join("; ")),
        })
    }
}
