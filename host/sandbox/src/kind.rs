//! The kinds of plugin. A new kind gets a row in the table at the end, and its world in `bindings.rs`.

use std::fmt;

use serde::{Deserialize, Serialize};
use wasmtime::component::InstancePre;

use crate::bindings::exports::berth::plugin as exports;
use crate::bindings::exports::berth::plugin::manifest::Kind as WitKind;
use crate::call::Call;

macro_rules! kinds {
    ($($kind:ident = $name:literal, exports $export:ident, imports $import:ident;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Kind {
            $(#[serde(rename = $name)] $kind,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            /// The interface that a plugin of this kind exports.
            pub(crate) fn export(self) -> &'static str {
                match self { $(Self::$kind => stringify!($export),)* }
            }

            /// The interface with the handles and types of this kind.
            pub(crate) fn import(self) -> &'static str {
                match self { $(Self::$kind => stringify!($import),)* }
            }

            pub(crate) fn is_exported_by(self, linked: &InstancePre<Call>) -> bool {
                match self { $(Self::$kind => exports::$export::GuestIndices::new(linked).is_ok(),)* }
            }
        }
    };
}

impl Kind {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    /// The error is the name of a kind that this Berth lacks. The WIT's variant is frozen, so later kinds are `other`.
    pub(crate) fn from_wit(kind: WitKind) -> Result<Self, String> {
        match kind {
            WitKind::Operation => Ok(Self::Operation),
            WitKind::Resource => Ok(Self::Resource),
            WitKind::Health => Ok(Self::Health),
            WitKind::Provider => Ok(Self::Provider),
            WitKind::Other(name) => Self::named(&name).ok_or(name),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

kinds! {
    Operation = "operation", exports operation, imports ops;
    Resource = "resource", exports resolver, imports resources;
    Health = "health", exports health, imports probes;
    Provider = "provider", exports provider, imports machines;
    Publisher = "publisher", exports publisher, imports uploads;
    Notifier = "notifier", exports notifier, imports notifications;
    Admission = "admission", exports admission, imports types;
}
