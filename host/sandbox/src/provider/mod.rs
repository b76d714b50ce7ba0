//! Calls to provider plugins. None is repeated here: whether that is safe is the caller's to know.

mod convert;
mod types;

use std::collections::HashSet;
use std::sync::Arc;

pub use self::types::{Cuda, Handle, Item, ItemKind, Offer, Order, Query, Status};
use crate::bindings::exports::berth::plugin::provider::{Guest, GuestIndices};
use crate::call::Call;
use crate::context::Access;
use crate::vendor_clock::VendorClock;
use crate::{Failure, FailureKind, Plugin, PluginContext};

const MAX_PAGES: usize = 1000;
const MAX_ITEMS: usize = 100_000;
/// The shortest value that is hidden as a secret. Hiding a shorter one, such as `1`, would garble every message.
const MIN_SECRET_LENGTH: usize = 8;

#[derive(Clone)]
pub struct Provider {
    pub plugin: Arc<Plugin>,
    hidden: Vec<String>,
    clock: VendorClock,
}

/// Calls one export of a fresh instance, and checks its answer.
macro_rules! call {
    ($provider:expr, $export:ident($($argument:expr),*), $check:expr) => {{
        let Provider { plugin, hidden, clock } = $provider;
        let linked = plugin.linked().await?;
        let _turn = plugin.turn.lock().await;
        let mut store = plugin.store(Access::Grants);
        hidden.iter().for_each(|secret| store.data().log.hide(secret));
        store.data_mut().outlet.vendor_clock = Some(clock.clone());
        let calling = async {
            let instance = linked.instantiate_async(&mut store).await?;
            let guest: Guest = GuestIndices::new(linked)?.load(&mut store, &instance)?;
            guest.$export(&mut store, $($argument),*).await
        };
        let outcome = plugin.bounded(true, calling).await;
        checked(store.data(), outcome, $check)
    }};
}

fn checked<T, U>(
    call: &Call,
    outcome: wasmtime::Result<Result<T, crate::bindings::berth::plugin::types::Error>>,
    check: impl FnOnce(T, &Call) -> Result<U, &'static str>,
) -> Result<U, Failure> {
    check(call.conclude(outcome)?, call).map_err(|fault| call.refusal(FailureKind::Fault, format!("gave {fault}")))
}

impl Failure {
    /// Whether, as the answer to `create`, it promises that no machine was made.
    pub fn rules_out_a_machine(&self) -> bool {
        use FailureKind::{Denied, Invalid, NoCapacity, NoFunds, RateLimited, Unauthorized, Unsupported};
        matches!(self.kind, NoCapacity | RateLimited | Invalid | Unsupported | Denied | Unauthorized | NoFunds)
    }
}

impl Provider {
    pub fn new(plugin: &Arc<Plugin>) -> Self {
        Self { plugin: plugin.clone(), hidden: Vec::new(), clock: VendorClock::default() }
    }

    /// Keeps these out of all that the plugin says, since a vendor may echo a machine's environment.
    pub fn hiding<'a>(&self, secrets: impl IntoIterator<Item = &'a String>) -> Self {
        let hidden = secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_LENGTH).cloned().collect();
        Self { plugin: self.plugin.clone(), hidden, clock: self.clock.clone() }
    }

    /// By how many milliseconds the vendor's clock is ahead of this machine's, by the `Date` header of its latest reply.
    /// `None` until a call has had a reply with one.
    pub fn clock_offset(&self) -> Option<i64> {
        self.clock.offset()
    }

    /// The secrets that it asks for, and that `berth.toml` does not grant.
    pub fn ungranted_secrets(&self) -> Vec<&String> {
        let PluginContext { manifest, config, .. } = &**self.plugin;
        manifest.wants_secrets.iter().filter(|name| !config.grants.secrets().contains(name)).collect()
    }

    /// A fingerprint of the provider's settings and of `secrets`.
    /// When it changes, the provider may be speaking to another account.
    pub fn fingerprint(&self, secrets: &[String]) -> String {
        let settings = serde_json::to_string(&self.plugin.settings).unwrap_or_default();
        berth_cache::fingerprint([&settings, &secrets.join("\n")])
    }

    pub async fn offers(&self, query: &Query) -> Result<Vec<Offer>, Failure> {
        call!(self, call_offers(&convert::query(query)), |all, _| all.into_iter().map(convert::offer).collect())
    }

    pub async fn create(&self, order: &Order) -> Result<String, Failure> {
        call!(self, call_create(&convert::order(order)), |id, _| convert::id(id))
    }

    pub async fn read(&self, machine: &Handle) -> Result<Item, Failure> {
        call!(self, call_read(&convert::handle(machine)), |item, call| convert::item(item, &call.log))
    }

    pub async fn page(&self, cursor: Option<String>) -> Result<(Vec<Item>, Option<String>), Failure> {
        call!(self, call_list_page(cursor.as_deref()), |page, call| {
            let items = page.items.into_iter().map(|item| convert::item(item, &call.log));
            Ok((items.collect::<Result<_, _>>()?, page.next))
        })
    }

    /// Everything in the account, or an error: never a part of it. `page` is [`Self::page`], with the caller's retries.
    pub async fn list<F>(&self, page: impl Fn(Option<String>) -> F) -> Result<Vec<Item>, Failure>
    where
        F: Future<Output = Result<(Vec<Item>, Option<String>), Failure>>,
    {
        let deed = "repeats a page, or has more than 1,000 pages or 100,000 items";
        let fault = || Failure::new(FailureKind::Fault, format!("the listing of {} {deed}", self.plugin));
        all_pages(page).await?.ok_or_else(fault)
    }

    pub async fn stop(&self, machine: &Handle) -> Result<(), Failure> {
        call!(self, call_stop(&convert::handle(machine)), |(), _| Ok(()))
    }

    pub async fn resume(&self, machine: &Handle, order: &Order) -> Result<String, Failure> {
        call!(self, call_resume(&convert::handle(machine), &convert::order(order)), |id, _| convert::id(id))
    }

    pub async fn terminate(&self, target: &Handle) -> Result<(), Failure> {
        call!(self, call_terminate(&convert::handle(target)), |(), _| Ok(()))
    }
}

/// Collects every page of a listing. `None` if it goes in a circle or passes a limit.
async fn all_pages<T, F>(page: impl Fn(Option<String>) -> F) -> Result<Option<Vec<T>>, Failure>
where
    F: Future<Output = Result<(Vec<T>, Option<String>), Failure>>,
{
    let mut all = Vec::new();
    let mut cursor = None;
    let mut seen = HashSet::new();
    loop {
        let (items, next) = page(cursor).await?;
        all.extend(items);
        cursor = match next {
            _ if all.len() > MAX_ITEMS => return Ok(None),
            None => return Ok(Some(all)),
            Some(next) if seen.insert(berth_cache::fingerprint([&next])) && seen.len() < MAX_PAGES => Some(next),
            Some(_) => return Ok(None),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listing_may_reach_its_limits_and_not_pass_them() {
        let list = async |pages: usize, items_each: usize| {
            let page = async |cursor: Option<String>| {
                let number = cursor.map_or(1, |it| it.parse().unwrap());
                Ok((vec![(); items_each], (number < pages).then(|| (number + 1).to_string())))
            };
            all_pages(page).await.unwrap().map(|all| all.len())
        };
        assert_eq!(list(1000, 100).await, Some(100_000));
        assert_eq!(list(1001, 1).await, None);
        assert_eq!(list(1, 100_001).await, None);
    }
}
