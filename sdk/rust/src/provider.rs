//! Provider plugins: a cloud that `berth worker` can rent machines from.

use crate::http::{Request, Response};
use crate::{Error, ErrorKind, Manifest, Result, quote};

#[doc(hidden)]
pub mod bindings {
    #![allow(missing_docs, clippy::all)]
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package berth:sdk; world provider { export berth:plugin/provider@0.1.0; }",
        pub_export_macro: true,
        export_macro_name: "export_provider",
        additional_derives: [PartialEq],
        with: {
            "berth:plugin/types@0.1.0": crate::bindings::berth::plugin::types,
            "berth:plugin/machines@0.1.0": generate,
            "berth:plugin/provider@0.1.0": generate,
        },
    });
}

pub use bindings::berth::plugin::machines::{Handle, Item, ItemKind, Offer, Order, Page, Query, Status};

/// Turns a price for a month into one for an hour.
pub const HOURS_IN_A_MONTH: f64 = 730.0;

/// A provider plugin. Export it with [`crate::provider_plugin!`]. `wit/provider.wit` has each call's promises.
pub trait Provider {
    /// The plugin's name, the cloud that it provides, and the secrets that every call needs.
    fn manifest() -> Manifest;

    /// What can be rented now.
    fn offers(query: &Query) -> Result<Vec<Offer>>;

    /// Rents one machine, and returns its id. Send the request with [`send_unrepeatable`].
    fn create(order: &Order) -> Result<String>;

    /// The machine as it is now.
    fn read(machine: &Handle) -> Result<Item>;

    /// One page of everything in the account.
    fn list_page(cursor: Option<&str>) -> Result<Page>;

    /// Asks that the GPU's charge end and the disk stay.
    fn stop(machine: &Handle) -> Result<()>;

    /// Asks that a stopped machine run again, and returns its id.
    fn resume(machine: &Handle, order: &Order) -> Result<String>;

    /// Asks that it go for good. One that is gone already is a success.
    fn terminate(target: &Handle) -> Result<()>;
}

impl Offer {
    /// One for as many GPUs as `query` wants, whose other figures are 0.
    pub fn new(query: &Query, id: impl Into<String>, gpu: impl Into<String>, price: f64) -> Self {
        let id = id.into();
        let gpu = gpu.into();
        let region = String::new();
        let more = "{}".into();
        Self { id, gpu, gpu_count: query.gpu_count, gpu_memory_gb: 0, region, price, stopped_price: 0.0, more }
    }
}

impl Item {
    /// A machine, with no price and no URL.
    pub fn new(id: impl Into<String>, mark: impl Into<String>, status: Status) -> Self {
        let handle = Handle { id: id.into(), mark: mark.into() };
        let more = "{}".into();
        Self { handle, kind: ItemKind::Machine, status, detail: String::new(), price: None, urls: Vec::new(), more }
    }

    /// A machine that the vendor says is no more.
    pub fn gone(machine: &Handle) -> Self {
        Self::new(&machine.id, &machine.mark, Status::Gone)
    }
}

/// The id, if it is fit for a path or a host name: 1 to 128 letters, digits, `-` and `_`.
pub fn plain_id(id: &str) -> Result<&str> {
    let is_plain = (1..=128).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    if is_plain { Ok(id) } else { Err(Error::invalid(format!("{} is not an id", quote(id)))) }
}

/// One word for `sh`, whatever the text holds.
pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Sends a request that makes something. If no reply comes, the outcome is unknown.
pub fn send_unrepeatable(request: &Request) -> Result<Response> {
    request.send().map_err(|error| if error.kind == ErrorKind::Denied { error } else { error.outcome_unknown() })
}

impl Error {
    /// The same error, about a request that may have taken effect.
    pub fn outcome_unknown(self) -> Self {
        Self { kind: ErrorKind::UnknownOutcome, retry_after_ms: None, ..self }
    }
}

/// Exports a type that implements [`Provider`].
#[macro_export]
macro_rules! provider_plugin {
    (@manifest $plugin:ty) => {
        <$plugin as $crate::provider::Provider>::manifest()
    };
    (@exports $plugin:ty) => {
        const _: () = {
            use $crate::provider::{Handle, Item, Offer, Order, Page, Provider, Query};

            impl $crate::provider::bindings::exports::berth::plugin::provider::Guest for BerthExports {
                fn offers(query: Query) -> $crate::Result<Vec<Offer>> {
                    $crate::log_panics();
                    <$plugin as Provider>::offers(&query)
                }

                fn create(order: Order) -> $crate::Result<String> {
                    $crate::log_panics();
                    <$plugin as Provider>::create(&order)
                }

                fn read(machine: Handle) -> $crate::Result<Item> {
                    $crate::log_panics();
                    <$plugin as Provider>::read(&machine)
                }

                fn list_page(cursor: Option<String>) -> $crate::Result<Page> {
                    $crate::log_panics();
                    <$plugin as Provider>::list_page(cursor.as_deref())
                }

                fn stop(machine: Handle) -> $crate::Result<()> {
                    $crate::log_panics();
                    <$plugin as Provider>::stop(&machine)
                }

                fn resume(machine: Handle, order: Order) -> $crate::Result<String> {
                    $crate::log_panics();
                    <$plugin as Provider>::resume(&machine, &order)
                }

                fn terminate(target: Handle) -> $crate::Result<()> {
                    $crate::log_panics();
                    <$plugin as Provider>::terminate(&target)
                }
            }
        };

        #[cfg(target_family = "wasm")]
        $crate::provider::bindings::export_provider!(BerthExports with_types_in $crate::provider::bindings);
    };
    ($plugin:ty) => {
        $crate::plugin!($plugin: provider);
    };
}
#[doc(hidden)]
pub use crate::provider_plugin as kind;
