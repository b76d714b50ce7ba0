//! Admission plugins: the operator's rules for which jobs a node takes.

use crate::{Manifest, Result, Value, input};

#[doc(hidden)]
pub mod bindings {
    #![allow(missing_docs, clippy::all)]
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package berth:sdk; world admission { export berth:plugin/admission@0.1.0; }",
        pub_export_macro: true,
        export_macro_name: "export_admission",
        with: {
            "berth:plugin/types@0.1.0": crate::bindings::berth::plugin::types,
            "berth:plugin/admission@0.1.0": generate,
        },
    });
}

pub use bindings::exports::berth::plugin::admission::Decision;

/// A job that the node has been given.
pub struct Job {
    /// `operator`, `user` or `stranger`.
    pub owner_kind: String,
    /// A user's name or a stranger's address.
    pub owner_name: Option<String>,
    /// The door that it came through, such as `api` or `market`.
    pub origin: String,
    /// What a market pays for an hour, in the currency that `json` names.
    pub price_per_hour: Option<f64>,
    /// Every image that its ops have declared, as the job wrote them.
    pub images: Vec<String>,
    /// All of the job, with each op's needs, as `admit` in the WIT defines it.
    pub json: Value,
}

impl Job {
    /// Reads the JSON that the host gives to `admit`.
    pub fn parse(text: &str) -> Result<Self> {
        let json = input::parse(text)?;
        let text = |pointer| json.pointer(pointer).and_then(Value::as_str).map(String::from);
        let ops = json.get("ops").and_then(Value::as_array).into_iter().flatten();
        let images = ops.filter_map(|op| op.get("images")?.as_array()).flatten();
        Ok(Self {
            owner_kind: text("/owner/kind").unwrap_or_default(),
            owner_name: text("/owner/name"),
            origin: text("/origin").unwrap_or_default(),
            price_per_hour: json.pointer("/price/per-hour").and_then(Value::as_f64),
            images: images.filter_map(Value::as_str).map(String::from).collect(),
            json,
        })
    }
}

/// An admission plugin. Export it with [`crate::admission_plugin!`].
pub trait Admission {
    /// The plugin's name, and the rule that it provides.
    fn manifest() -> Manifest;

    /// Decides about one job. An error refuses it too.
    fn admit(job: &Job) -> Result<Decision>;
}

/// Exports a type that implements [`Admission`].
#[macro_export]
macro_rules! admission_plugin {
    (@manifest $plugin:ty) => {
        <$plugin as $crate::admission::Admission>::manifest()
    };
    (@exports $plugin:ty) => {
        const _: () = {
            use $crate::admission::{Admission, Decision, Job};

            impl $crate::admission::bindings::exports::berth::plugin::admission::Guest for BerthExports {
                fn admit(job: String) -> $crate::Result<Decision> {
                    $crate::log_panics();
                    <$plugin as Admission>::admit(&Job::parse(&job)?)
                }
            }
        };

        #[cfg(target_family = "wasm")]
        $crate::admission::bindings::export_admission!(BerthExports with_types_in $crate::admission::bindings);
    };
    ($plugin:ty) => {
        $crate::plugin!($plugin: admission);
    };
}
#[doc(hidden)]
pub use crate::admission_plugin as kind;
