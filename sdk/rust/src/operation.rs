//! Operation plugins: what the `type` of an op means.

use crate::{Field, Manifest, Result, Value, input};

#[doc(hidden)]
pub mod bindings {
    #![allow(missing_docs, clippy::all)]
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package berth:sdk; world operation { export berth:plugin/operation@0.1.0; }",
        pub_export_macro: true,
        export_macro_name: "export_operation",
        with: {
            "berth:plugin/types@0.1.0": crate::bindings::berth::plugin::types,
            "berth:plugin/ops@0.1.0": generate,
            "berth:plugin/operation@0.1.0": generate,
        },
    });
}

pub use bindings::berth::plugin::ops::{
    Container, ContainerSpec, Job, Needs, Op, Output, PortRange, RegistryLogin, Restart,
};

/// An operation plugin. Export it with [`crate::operation_plugin!`].
pub trait Operation {
    /// The plugin's name, and the types that it provides.
    fn manifest() -> Manifest;

    /// Reports every problem with the op and declares what it will need. Called when the job is validated, and again
    /// just before the op runs.
    fn check(op: &Op, needs: &Needs) -> Result<()>;

    /// Does the work and returns the op's exit code. It may be called again for the same op, so give the same things
    /// the same names.
    fn run(op: &Op, job: &Job) -> Result<i32>;
}

impl Op {
    /// Reads the op's `args` with `read`, passing over what is not known yet, and reports its problems to `needs`.
    pub fn check_args<T>(&self, needs: &Needs, read: impl FnOnce(Field<'_>) -> Option<T>) -> Result<Option<T>> {
        let (outcome, problems) = input::check(&self.args(), self.unresolved(), read)?;
        problems.iter().for_each(|problem| needs.problem(problem));
        Ok(outcome)
    }

    /// Reads the op's `args` with `read`, and fails at the first problem.
    pub fn read_args<T>(&self, read: impl FnOnce(Field<'_>) -> Option<T>) -> Result<T> {
        input::read(&self.args(), read)
    }

    /// The job's `global`, parsed.
    pub fn global_value(&self) -> Result<Value> {
        input::parse(&self.global())
    }
}

/// Exports a type that implements [`Operation`].
#[macro_export]
macro_rules! operation_plugin {
    (@manifest $plugin:ty) => {
        <$plugin as $crate::operation::Operation>::manifest()
    };
    (@exports $plugin:ty) => {
        impl $crate::operation::bindings::exports::berth::plugin::operation::Guest for BerthExports {
            fn check(op: &$crate::operation::Op, needs: &$crate::operation::Needs) -> $crate::Result<()> {
                $crate::log_panics();
                <$plugin as $crate::operation::Operation>::check(op, needs)
            }

            fn run(op: &$crate::operation::Op, job: &$crate::operation::Job) -> $crate::Result<i32> {
                $crate::log_panics();
                <$plugin as $crate::operation::Operation>::run(op, job)
            }
        }

        #[cfg(target_family = "wasm")]
        $crate::operation::bindings::export_operation!(BerthExports with_types_in $crate::operation::bindings);
    };
    ($plugin:ty) => {
        $crate::plugin!($plugin: operation);
    };
}
#[doc(hidden)]
pub use crate::operation_plugin as kind;
