//! Write Berth plugins in Rust: implement the trait of your kind and call its macro, or [`plugin!`] for several.
//!
//! ```no_run
//! use berth_sdk::operation::{ContainerSpec, Job, Needs, Op, Operation};
//! use berth_sdk::{Manifest, Result};
//!
//! struct Greet;
//!
//! impl Operation for Greet {
//!     fn manifest() -> Manifest {
//!         berth_sdk::manifest!("greet").operation("demo/greet")
//!     }
//!
//!     fn check(op: &Op, needs: &Needs) -> Result<()> {
//!         op.check_args(needs, |args| args.object(&["name"])?.require("name")?.text().map(drop))?;
//!         needs.image("", "busybox", None);
//!         Ok(())
//!     }
//!
//!     fn run(op: &Op, job: &Job) -> Result<i32> {
//!         let name = op.read_args(|args| args.open_object()?.text("name").map(String::from))?;
//!         let spec = ContainerSpec::new("busybox");
//!         spec.set_command(&["echo".into(), "hello".into(), name]);
//!         job.start("main", &spec)?.wait()
//!     }
//! }
//!
//! berth_sdk::operation_plugin!(Greet);
//! ```
//!
//! Build it as a `cdylib` for `wasm32-wasip2` or `wasm32-unknown-unknown`. The second has no `std::time`: use [`clock`].

#![warn(missing_docs)]

pub mod admission;
mod derived;
mod error;
pub mod health;
pub mod http;
mod input;
mod manifest;
pub mod notifier;
pub mod operation;
pub mod provider;
pub mod publisher;
mod redact;
pub mod resource;
pub mod schemas;

#[doc(hidden)]
pub mod bindings {
    #![allow(missing_docs, clippy::all)]
    wit_bindgen::generate!({
        path: "../../wit",
        world: "base",
        pub_export_macro: true,
        export_macro_name: "export_base",
        additional_derives: [PartialEq],
    });
}

pub use berth_fields::{self as fields, Field, Object, quote};
pub use bindings::berth::plugin::types::{Error, ErrorKind};
pub use bindings::berth::plugin::{clock, log, memo, random};
pub use derived::{parse, settings};
pub use manifest::Manifest;
pub use schemas::{Schema, Schemas};
pub use serde_json::{self, Value, json};

/// The result of a plugin's call, or of a call to the host.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The operator's value for a setting that the manifest declares.
pub fn setting(name: &str) -> Option<Value> {
    serde_json::from_str(&bindings::berth::plugin::settings::get(name)?).ok()
}

/// The URL in a setting, or else `usual`, with no slash at its end.
pub fn url_setting(name: &str, usual: &str) -> String {
    setting(name).as_ref().and_then(Value::as_str).unwrap_or(usual).trim_end_matches('/').into()
}

/// The operator's secrets.
pub mod secrets {
    /// `None` if the secret is granted but not set. Fails with `denied` unless `grants.secrets` lists the name.
    pub fn get(name: &str) -> crate::Result<Option<String>> {
        let value = crate::bindings::berth::plugin::secrets::get(name)?;
        if let Some(value) = &value {
            crate::redact::remember(value);
        }
        Ok(value)
    }
}

/// A granted secret, without the white space around it. Fails with `unauthorized` if it is not set.
pub fn secret(name: &str) -> Result<String> {
    let unset = || Error::new(ErrorKind::Unauthorized, format!("the secret {name} is not set"));
    let value = secrets::get(name)?.ok_or_else(|| unset().with_help(format!("run `berth secret set {name}`")))?;
    Ok(value.trim().into())
}

/// Sends a panic's message to the log, since a bare trap says nothing.
#[doc(hidden)]
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| log::write(log::Level::Error, &panic.to_string())));
}

/// Exports a type that implements the traits of several kinds, as in `plugin!(Store: resource, publisher)`.
///
/// The plugin has the name, version and summary of the first kind's manifest, and the types, grants and settings of all.
#[macro_export]
macro_rules! plugin {
    ($plugin:ty: $first:ident $(, $other:ident)*) => {
        #[doc(hidden)]
        pub struct BerthExports;

        impl $crate::bindings::exports::berth::plugin::manifest::Guest for BerthExports {
            fn describe() -> $crate::Manifest {
                $crate::log_panics();
                $crate::$first::kind!(@manifest $plugin)$(.merge($crate::$other::kind!(@manifest $plugin)))*
            }
        }

        // A native linker rejects the names of component exports, and `cargo test` builds for the host.
        #[cfg(target_family = "wasm")]
        $crate::bindings::export_base!(BerthExports with_types_in $crate::bindings);

        $crate::$first::kind!(@exports $plugin);
        $($crate::$other::kind!(@exports $plugin);)*
    };
}
