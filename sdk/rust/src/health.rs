//! Health plugins: what the `type` of an entry in `health_checks` means.

use crate::{Field, Manifest, Result, input};

#[doc(hidden)]
pub mod bindings {
    #![allow(missing_docs, clippy::all)]
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package berth:sdk; world health { export berth:plugin/health@0.1.0; }",
        pub_export_macro: true,
        export_macro_name: "export_health",
        with: {
            "berth:plugin/types@0.1.0": crate::bindings::berth::plugin::types,
            "berth:plugin/http@0.1.0": crate::bindings::berth::plugin::http,
            "berth:plugin/probes@0.1.0": generate,
            "berth:plugin/health@0.1.0": generate,
        },
    });
}

pub use bindings::berth::plugin::probes::{Connection, Findings, Port, Spec};

/// A health plugin. Export it with [`crate::health_plugin!`].
pub trait Health {
    /// The plugin's name, and the types that it provides.
    fn manifest() -> Manifest;

    /// Reports every problem with the spec.
    fn check(spec: &Spec, findings: &Findings) -> Result<()>;

    /// Looks once. Fail with [`crate::Error::unavailable`] and the reason if the service is not healthy now.
    fn probe(spec: &Spec, port: &Port) -> Result<()>;
}

input::spec_readers!();

/// Exports a type that implements [`Health`].
#[macro_export]
macro_rules! health_plugin {
    (@manifest $plugin:ty) => {
        <$plugin as $crate::health::Health>::manifest()
    };
    (@exports $plugin:ty) => {
        impl $crate::health::bindings::exports::berth::plugin::health::Guest for BerthExports {
            fn check(spec: &$crate::health::Spec, findings: &$crate::health::Findings) -> $crate::Result<()> {
                $crate::log_panics();
                <$plugin as $crate::health::Health>::check(spec, findings)
            }

            fn probe(spec: &$crate::health::Spec, port: &$crate::health::Port) -> $crate::Result<()> {
                $crate::log_panics();
                <$plugin as $crate::health::Health>::probe(spec, port)
            }
        }

        #[cfg(target_family = "wasm")]
        $crate::health::bindings::export_health!(BerthExports with_types_in $crate::health::bindings);
    };
    ($plugin:ty) => {
        $crate::plugin!($plugin: health);
    };
}
#[doc(hidden)]
pub use crate::health_plugin as kind;
