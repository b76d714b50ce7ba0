//! The same deeds, done by a resource in `resolve`, a health check in `probe`, a provider in `offers`, a publisher in
//! `begin` and a notifier in `notify`. Each reports by failing.

use berth_sdk::http::{Request, Response};
use berth_sdk::provider::{self, Handle, Item, Offer, Order, Page, Query};
use berth_sdk::publisher::{Part, Plan, Upload};
use berth_sdk::{Error, Result, health, notifier, publisher, resource, serde_json};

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

impl publisher::bindings::exports::berth::plugin::publisher::Guest for OtherKinds {
    fn from_short_form(_: String) -> Option<String> {
        None
    }

    fn check(_: &publisher::Spec, _: &publisher::Findings) -> Result<()> {
        Ok(())
    }

    fn begin(spec: &publisher::Spec, _: &Upload, _: &Plan) -> Result<()> {
        misbehave(&spec.fields())
    }

    fn part_request(spec: &publisher::Spec, _: &Upload, _: &Part) -> Result<Request> {
        misbehave(&spec.fields())
    }

    fn accept(spec: &publisher::Spec, _: &Upload, _: &Part, _: Response) -> Result<String> {
        misbehave(&spec.fields())
    }

    fn finish(spec: &publisher::Spec, _: &Upload, _: Vec<String>) -> Result<()> {
        misbehave(&spec.fields())
    }

    fn abort(spec: &publisher::Spec, _: &Upload) -> Result<()> {
        misbehave(&spec.fields())
    }

    fn stored_size(_: &publisher::Spec, _: String) -> Result<Option<u64>> {
        Ok(None)
    }
}

impl notifier::bindings::exports::berth::plugin::notifier::Guest for OtherKinds {
    fn check(_: &notifier::Spec, _: &notifier::Findings) -> Result<()> {
        Ok(())
    }

    /// The deed is under `deed`, since the table's own `url` would be granted.
    fn notify(spec: &notifier::Spec, _: String) -> Result<()> {
        let fields: serde_json::Value = serde_json::from_str(&spec.fields()).unwrap_or_default();
        misbehave(crate::text(&fields, "deed"))
    }
}

#[cfg(target_family = "wasm")]
notifier::bindings::export_notifier!(OtherKinds with_types_in notifier::bindings);
#[cfg(target_family = "wasm")]
publisher::bindings::export_publisher!(OtherKinds with_types_in publisher::bindings);
#[cfg(target_family = "wasm")]
provider::bindings::export_provider!(OtherKinds with_types_in provider::bindings);
#[cfg(target_family = "wasm")]
resource::bindings::export_resolver!(OtherKinds with_types_in resource::bindings);
#[cfg(target_family = "wasm")]
health::bindings::export_health!(OtherKinds with_types_in health::bindings);
