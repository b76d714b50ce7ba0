//! Publisher plugins: what the `to` of an entry in `outputs` means.

use crate::http::{Request, Response};
use crate::{Field, Manifest, Result, Value, input};

#[doc(hidden)]
pub mod bindings {
    #![allow(missing_docs, clippy::all)]
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package berth:sdk; world publisher { export berth:plugin/publisher@0.1.0; }",
        pub_export_macro: true,
        export_macro_name: "export_publisher",
        with: {
            "berth:plugin/types@0.1.0": crate::bindings::berth::plugin::types,
            "berth:plugin/http@0.1.0": crate::bindings::berth::plugin::http,
            "berth:plugin/uploads@0.1.0": generate,
            "berth:plugin/publisher@0.1.0": generate,
        },
    });
}

pub use bindings::berth::plugin::uploads::{Algorithm, Findings, Part, Plan, Spec, Upload};

/// A publisher plugin. Export it with [`crate::publisher_plugin!`].
///
/// A store that takes a file in one request, and shows it only when it is whole, needs only `check` and `part_request`.
pub trait Publisher {
    /// The plugin's name, and the types that it provides.
    fn manifest() -> Manifest;

    /// The spec, with its `type`, that a `to` written as text stands for.
    fn from_short_form(_text: &str) -> Option<Value> {
        None
    }

    /// Reports every problem with the spec, and names it.
    fn check(spec: &Spec, findings: &Findings) -> Result<()>;

    /// Plans how one file is sent. A plugin that sets a state must implement `finish` and `abort`.
    fn begin(_spec: &Spec, _upload: &Upload, _plan: &Plan) -> Result<()> {
        Ok(())
    }

    /// The signed request for one part. The host adds the body, and sends it.
    fn part_request(spec: &Spec, upload: &Upload, part: &Part) -> Result<Request>;

    /// Judges the server's reply to a part, and returns the part's receipt. By default that is the ETag of a 2xx reply.
    fn accept(_spec: &Spec, _upload: &Upload, _part: &Part, response: Response) -> Result<String> {
        // The host names the file and the destination.
        if !response.is_success() {
            return Err(response.error(None));
        }
        Ok(response.header("etag").unwrap_or_default().into())
    }

    /// Makes the file of an upload with a state visible. It may be called again after it has succeeded.
    fn finish(_spec: &Spec, _upload: &Upload, _receipts: &[String]) -> Result<()> {
        Err(missing("finish"))
    }

    /// Removes what an upload with a state has left. It succeeds if nothing is left.
    fn abort(_spec: &Spec, _upload: &Upload) -> Result<()> {
        Err(missing("abort"))
    }

    /// The size of the file at `path`; `None` if there is none, or if the store cannot tell.
    fn stored_size(_spec: &Spec, _path: &str) -> Result<Option<u64>> {
        Ok(None)
    }
}

fn missing(function: &str) -> crate::Error {
    crate::Error::new(crate::ErrorKind::Unsupported, format!("the plugin sets a state, and has no `{function}`"))
}

/// Reads the reply to a `HEAD` as [`Publisher::stored_size`] must: a refusal that will last means `None`.
pub fn size_from_head(response: &Response) -> Result<Option<u64>> {
    match response.status {
        200 => Ok(response.header("content-length").and_then(|length| length.parse().ok())),
        408 | 429 | 500 | 502.. => Err(response.error(None)),
        _ => Ok(None),
    }
}

input::spec_readers!();

/// Exports a type that implements [`Publisher`].
#[macro_export]
macro_rules! publisher_plugin {
    (@manifest $plugin:ty) => {
        <$plugin as $crate::publisher::Publisher>::manifest()
    };
    (@exports $plugin:ty) => {
        const _: () = {
            use $crate::http::{Request, Response};
            use $crate::publisher::{Findings, Part, Plan, Publisher, Spec, Upload};

            impl $crate::publisher::bindings::exports::berth::plugin::publisher::Guest for BerthExports {
                fn from_short_form(text: String) -> Option<String> {
                    $crate::log_panics();
                    <$plugin as Publisher>::from_short_form(&text).map(|spec| spec.to_string())
                }

                fn check(spec: &Spec, findings: &Findings) -> $crate::Result<()> {
                    $crate::log_panics();
                    <$plugin as Publisher>::check(spec, findings)
                }

                fn begin(spec: &Spec, upload: &Upload, plan: &Plan) -> $crate::Result<()> {
                    $crate::log_panics();
                    <$plugin as Publisher>::begin(spec, upload, plan)
                }

                fn part_request(spec: &Spec, upload: &Upload, part: &Part) -> $crate::Result<Request> {
                    $crate::log_panics();
                    <$plugin as Publisher>::part_request(spec, upload, part)
                }

                fn accept(spec: &Spec, upload: &Upload, part: &Part, response: Response) -> $crate::Result<String> {
                    $crate::log_panics();
                    <$plugin as Publisher>::accept(spec, upload, part, response)
                }

                fn finish(spec: &Spec, upload: &Upload, receipts: Vec<String>) -> $crate::Result<()> {
                    $crate::log_panics();
                    <$plugin as Publisher>::finish(spec, upload, &receipts)
                }

                fn abort(spec: &Spec, upload: &Upload) -> $crate::Result<()> {
                    $crate::log_panics();
                    <$plugin as Publisher>::abort(spec, upload)
                }

                fn stored_size(spec: &Spec, path: String) -> $crate::Result<Option<u64>> {
                    $crate::log_panics();
                    <$plugin as Publisher>::stored_size(spec, &path)
                }
            }
        };

        #[cfg(target_family = "wasm")]
        $crate::publisher::bindings::export_publisher!(BerthExports with_types_in $crate::publisher::bindings);
    };
    ($plugin:ty) => {
        $crate::plugin!($plugin: publisher);
    };
}
#[doc(hidden)]
pub use crate::publisher_plugin as kind;
