//! The same deeds, done by a resource in `resolve`, a health check in `probe` and a provider in `offers`.
//! Each reports by failing.

use berth_sdk::http::{Request, Response};
use berth_sdk::provider::{self, Handle, Item, Offer, Order, Page, Query};
use berth_sdk::{Error, Result, health, resource, serde_json};

struct OtherKinds;

fn misbehave<T>(fields: &str) -> Result<T> {
    berth_sdk::log_panics();
    Err(Error::invalid(crate::misbehave(&serde_json::from_str(fields).unwrap_or_default())?))
}

impl resource::bindings::exports::berth::plugin::resolver::Guest for OtherKinds {
    fn from_short_form(_: String) -> Option<String> {
        None
    }

    fn check(_: &resource::Spec, _: &resource::Findings) -> Result<()> {
        Ok(())
    }

    fn resolve(spec: &resource::Spec, _: Option<String>, _: &resource::Listing) -> Result<Option<String>> {
        misbehave(&spec.fields())
    }

    fn authorize(_: &resource::Spec, _: String, request: Request) -> Result<Request> {
        Ok(request)
    }

    fn explain(_: &resource::Spec, _: String, response: Response) -> Error {
        response.error(None)
    }
}

impl health::bindings::exports::berth::plugin::health::Guest for OtherKinds {
    fn check(_: &health::Spec, _: &health::Findings) -> Result<()> {
        Ok(())
    }

    fn probe(spec: &health::Spec, _: &health::Port) -> Result<()> {
        misbehave(&spec.fields())
    }
}

impl provider::bindings::exports::berth::plugin::provider::Guest for OtherKinds {
    fn offers(query: Query) -> Result<Vec<Offer>> {
        misbehave(&query.gpu.unwrap_or_default())
    }

    fn create(order: Order) -> Result<String> {
        misbehave(&order.offer)
    }

    fn read(machine: Handle) -> Result<Item> {
        Ok(Item::gone(&machine))
    }

    fn list_page(_: Option<String>) -> Result<Page> {
        Ok(Page { items: Vec::new(), next: Some("the same again".into()) })
    }

    fn stop(machine: Handle) -> Result<()> {
        misbehave(&machine.id)
    }

    fn resume(machine: Handle, _: Order) -> Result<String> {
        misbehave(&machine.id)
    }

    fn terminate(target: Handle) -> Result<()> {
        misbehave(&target.id)
    }
}

#[cfg(target_family = "wasm")]
provider::bindings::export_provider!(OtherKinds with_types_in provider::bindings);
#[cfg(target_family = "wasm")]
resource::bindings::export_resolver!(OtherKinds with_types_in resource::bindings);
#[cfg(target_family = "wasm")]
health::bindings::export_health!(OtherKinds with_types_in health::bindings);
