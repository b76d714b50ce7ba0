//! The same deeds, done by a resource in `resolve` and by a health check in `probe`. Each reports by failing.

use berth_sdk::http::{Request, Response};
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

#[cfg(target_family = "wasm")]
resource::bindings::export_resolver!(OtherKinds with_types_in resource::bindings);
#[cfg(target_family = "wasm")]
health::bindings::export_health!(OtherKinds with_types_in health::bindings);
