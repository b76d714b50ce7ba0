//! Resource plugins: what the `type` of an entry in `resources` means.

use crate::http::{Request, Response};
use crate::{Error, ErrorKind, Field, Manifest, Result, Value, input};

#[doc(hidden)]
pub mod bindings {
    #![allow(missing_docs, clippy::all)]
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package berth:sdk; world resolver { export berth:plugin/resolver@0.1.0; }",
        pub_export_macro: true,
        export_macro_name: "export_resolver",
        with: {
            "berth:plugin/types@0.1.0": crate::bindings::berth::plugin::types,
            "berth:plugin/http@0.1.0": crate::bindings::berth::plugin::http,
            "berth:plugin/resources@0.1.0": generate,
            "berth:plugin/resolver@0.1.0": generate,
        },
    });
}

pub use bindings::berth::plugin::resources::{Archive, Digest, File, Findings, Listing, Spec};

/// A resource plugin. Export it with [`crate::resource_plugin!`].
pub trait Resource {
    /// The plugin's name, and the types that it provides.
    fn manifest() -> Manifest;

    /// The spec, with its `type`, that a short form on the command line stands for.
    fn from_short_form(_text: &str) -> Option<Value> {
        None
    }

    /// Reports every problem with the spec, and names it.
    fn check(spec: &Spec, findings: &Findings) -> Result<()>;

    /// Adds one page of files, and returns the cursor of the next page if there is one.
    fn resolve(spec: &Spec, cursor: Option<String>, listing: &Listing) -> Result<Option<String>>;

    /// Completes one request for a file that was given a context.
    fn authorize(_spec: &Spec, _context: &str, request: Request) -> Result<Request> {
        Ok(request)
    }

    /// Says what a server's refusal of a file means.
    fn explain(_spec: &Spec, _context: &str, response: &Response) -> Error {
        response.error(None)
    }
}

input::spec_readers!();

impl Spec {
    /// Keeps a `not-found` that does not mean "nothing there", such as a missing bucket, from giving an optional
    /// resource an empty folder.
    pub fn must_fail(&self, error: Error) -> Error {
        if error.kind == ErrorKind::NotFound && self.is_optional() {
            return Error { kind: ErrorKind::Invalid, ..error };
        }
        error
    }
}

/// Exports a type that implements [`Resource`].
#[macro_export]
macro_rules! resource_plugin {
    (@manifest $plugin:ty) => {
        <$plugin as $crate::resource::Resource>::manifest()
    };
    (@exports $plugin:ty) => {
        const _: () = {
            use $crate::http::{Request, Response};
            use $crate::resource::{Findings, Listing, Resource, Spec};

            impl $crate::resource::bindings::exports::berth::plugin::resolver::Guest for BerthExports {
                fn from_short_form(text: String) -> Option<String> {
                    $crate::log_panics();
                    <$plugin as Resource>::from_short_form(&text).map(|spec| spec.to_string())
                }

                fn check(spec: &Spec, findings: &Findings) -> $crate::Result<()> {
                    $crate::log_panics();
                    <$plugin as Resource>::check(spec, findings)
                }

                fn resolve(spec: &Spec, cursor: Option<String>, listing: &Listing) -> $crate::Result<Option<String>> {
                    $crate::log_panics();
                    <$plugin as Resource>::resolve(spec, cursor, listing)
                }

                fn authorize(spec: &Spec, context: String, request: Request) -> $crate::Result<Request> {
                    $crate::log_panics();
                    <$plugin as Resource>::authorize(spec, &context, request)
                }

                fn explain(spec: &Spec, context: String, response: Response) -> $crate::Error {
                    $crate::log_panics();
                    <$plugin as Resource>::explain(spec, &context, &response)
                }
            }
        };

        #[cfg(target_family = "wasm")]
        $crate::resource::bindings::export_resolver!(BerthExports with_types_in $crate::resource::bindings);
    };
    ($plugin:ty) => {
        $crate::plugin!($plugin: resource);
    };
}
#[doc(hidden)]
pub use crate::resource_plugin as kind;
