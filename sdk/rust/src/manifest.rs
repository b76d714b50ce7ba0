//! Builds a plugin's description of itself.

pub use crate::bindings::exports::berth::plugin::manifest::Description as Manifest;
use crate::bindings::exports::berth::plugin::manifest::{Grant, Kind, Provided, Setting};

/// Starts a [`Manifest`] called `$name`, with the version and description of the plugin's `Cargo.toml`.
#[macro_export]
macro_rules! manifest {
    ($name:expr) => {
        $crate::Manifest::new($name, env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
    };
}

impl Manifest {
    /// A manifest that provides nothing and asks for nothing.
    pub fn new(name: &str, version: &str, summary: &str) -> Self {
        let name = name.into();
        let version = version.into();
        let summary = summary.into();
        Self { name, version, summary, provides: Vec::new(), grants: Vec::new(), settings: Vec::new() }
    }

    /// Provides an operation type.
    pub fn operation(self, name: &str) -> Self {
        self.provide(Kind::Operation, name)
    }

    /// Provides a resource type.
    pub fn resource(self, name: &str) -> Self {
        self.provide(Kind::Resource, name)
    }

    /// Provides a type of health check.
    pub fn health(self, name: &str) -> Self {
        self.provide(Kind::Health, name)
    }

    /// Provides a cloud to rent machines from.
    pub fn provider(self, name: &str) -> Self {
        self.provide(Kind::Provider, name)
    }

    /// Provides a type of destination for a job's outputs.
    pub fn publisher(self, name: &str) -> Self {
        self.provide(Kind::Other("publisher".into()), name)
    }

    /// Provides a way to tell someone of a node's events.
    pub fn notifier(self, name: &str) -> Self {
        self.provide(Kind::Other("notifier".into()), name)
    }

    /// Provides a rule for which jobs a node takes.
    pub fn admission(self, name: &str) -> Self {
        self.provide(Kind::Other("admission".into()), name)
    }

    /// Asks to reach an origin, a `*.` suffix or `public`.
    pub fn wants_http(mut self, pattern: &str) -> Self {
        self.grants.push(Grant::Http(pattern.into()));
        self
    }

    /// Asks to read a secret.
    pub fn wants_secret(mut self, name: &str) -> Self {
        self.grants.push(Grant::Secret(name.into()));
        self
    }

    /// Declares a setting, which [`crate::setting`] then reads.
    pub fn setting(mut self, name: &str, description: &str) -> Self {
        self.settings.push(Setting { name: name.into(), description: description.into() });
        self
    }

    /// Adds the types, grants and settings of `other` that it lacks.
    pub fn merge(mut self, other: Self) -> Self {
        add_missing(&mut self.provides, other.provides);
        add_missing(&mut self.grants, other.grants);
        add_missing(&mut self.settings, other.settings);
        self
    }

    fn provide(mut self, kind: Kind, name: &str) -> Self {
        self.provides.push(Provided { kind, name: name.into() });
        self
    }
}

fn add_missing<T: PartialEq>(items: &mut Vec<T>, mut more: Vec<T>) {
    more.retain(|item| !items.contains(item));
    items.append(&mut more);
}
