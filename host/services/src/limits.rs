//! Refuses a wish that passes a limit, or that clashes with another service's.

use berth_job::{Code, Diagnostic, quote};
use berth_store::ServiceRecord;

use crate::service::Services;
use crate::wish::Wish;
use crate::{Asker, Result};

const MAX_SERVICES: usize = 1000;
/// The most replicas of one service, and of all the services of a user who is no admin.
const MAX_REPLICAS: u32 = 64;

pub(crate) fn conflict(message: String, help: &str) -> Diagnostic {
    Diagnostic::new(Code::Conflict, message).with_help(help)
}

/// Refuses a record that does not fit beside the other services.
pub(crate) fn check_beside_others(services: &Services, record: &ServiceRecord<Wish>, asker: Asker<'_>) -> Result<()> {
    let others = || services.values().map(|it| &it.record).filter(|it| it.name != record.name && !it.is_removed);
    if others().count() >= MAX_SERVICES {
        return Err(Diagnostic::invalid(format!("a node may have {MAX_SERVICES} services"), "remove one"));
    }
    let wanted = |it: &ServiceRecord<Wish>| it.wish.all_settings().map(|it| it.replicas).fold(1, u32::max);
    let of_others = others().filter(|other| !asker.is_admin && other.owner == record.owner).map(wanted).sum::<u32>();
    let is_growing = services.get(&record.name).is_none_or(|before| wanted(&before.record) < wanted(record));
    if is_growing && of_others + wanted(record) > MAX_REPLICAS {
        let message =
            format!("a user's services may have {MAX_REPLICAS} replicas in all, and your others have {of_others}");
        return Err(Diagnostic::invalid(message, "ask for fewer, or scale or remove another"));
    }
    let is_open = |it: &ServiceRecord<Wish>| it.wish.all_settings().any(|settings| !settings.needs_key);
    let has = |it: &ServiceRecord<Wish>, model| it.wish.revisions_in_use().any(|it| it.models.contains(model));
    for model in record.wish.revisions_in_use().flat_map(|revision| &revision.models) {
        let mut rivals = others().filter(|other| other.owner == record.owner || (is_open(other) && is_open(record)));
        if let Some(rival) = rivals.find(|other| has(other, model)) {
            let message = format!("the service {} has the model {} already", rival.name, quote(model));
            return Err(conflict(message, "give --model another name, or deploy under that service's name"));
        }
    }
    Ok(())
}

pub(crate) fn check_count(replicas: u32) -> Result<usize> {
    if replicas > MAX_REPLICAS {
        return Err(Diagnostic::invalid(format!("a service may have {MAX_REPLICAS} replicas"), "ask for fewer"));
    }
    Ok(replicas as usize)
}
