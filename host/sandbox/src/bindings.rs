//! The Rust types that are generated from the WIT, and the conversions of errors to and from them.

use self::berth::plugin::types::{Error, ErrorKind};
use crate::{Failure, FailureKind};

wasmtime::component::bindgen!({
    path: "../../wit",
    inline: "package berth:host; world all {
        include berth:plugin/operation-plugin@0.1.0;
        include berth:plugin/resource-plugin@0.1.0;
        include berth:plugin/health-plugin@0.1.0;
        include berth:plugin/provider-plugin@0.1.0;
        include berth:plugin/publisher-plugin@0.1.0;
        include berth:plugin/notifier-plugin@0.1.0;
        include berth:plugin/admission-plugin@0.1.0;
        include berth:plugin/with-schemas@0.1.0;
    }",
    imports: {
        "berth:plugin/http.send": async | trappable,
        "berth:plugin/ops.[method]job.create-volume": async | trappable,
        "berth:plugin/ops.[method]job.start": async | trappable,
        "berth:plugin/ops.[method]job.wait-any": async | trappable,
        "berth:plugin/ops.[method]job.wait-any-for": async | trappable,
        "berth:plugin/ops.[method]job.read-file": async | trappable,
        "berth:plugin/ops.[method]job.write-file": async | trappable,
        "berth:plugin/ops.[method]container.wait": async | trappable,
        "berth:plugin/ops.[method]container.read-lines": async | trappable,
        "berth:plugin/probes.[method]port.connect": async | trappable,
        "berth:plugin/probes.[method]port.send": async | trappable,
        "berth:plugin/probes.[method]connection.write": async | trappable,
        "berth:plugin/probes.[method]connection.read": async | trappable,
        default: trappable,
    },
    exports: { default: async },
    with: {
        "berth:plugin/ops.container-spec": berth_job::container::ContainerSpec,
        "berth:plugin/resources.file": crate::file_draft::FileDraft,
        "berth:plugin/ops.container": crate::Started,
    },
});

macro_rules! convert_kinds {
    ($($name:ident),*) => {
        impl From<ErrorKind> for FailureKind {
            fn from(kind: ErrorKind) -> Self {
                match kind {
                    $(ErrorKind::$name => Self::$name,)*
                    ErrorKind::Other(code) => Self::Other(code),
                }
            }
        }

        impl From<FailureKind> for ErrorKind {
            fn from(kind: FailureKind) -> Self {
                match kind {
                    $(FailureKind::$name => Self::$name,)*
                    FailureKind::Other(code) => Self::Other(code),
                    FailureKind::Fault => Self::Other("plugin-fault".into()),
                }
            }
        }
    };
}

convert_kinds!(
    Invalid,
    Unsupported,
    Denied,
    Unauthorized,
    NotFound,
    RateLimited,
    Unavailable,
    NoCapacity,
    NoFunds,
    UnknownOutcome
);

impl From<Failure> for Error {
    fn from(Failure { kind, message, help, retry_after }: Failure) -> Self {
        let retry_after_ms = retry_after.map(|wait| u64::try_from(wait.as_millis()).unwrap_or(u64::MAX));
        Self { kind: kind.into(), message, help, retry_after_ms }
    }
}
