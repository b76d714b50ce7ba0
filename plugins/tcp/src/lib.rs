//! The `tcp` health check: the port takes a connection.

use berth_sdk::health::{Findings, Health, Port, Spec};
use berth_sdk::{Manifest, Result, Schema, Schemas};

struct Tcp;

impl Health for Tcp {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("tcp").health("tcp")
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        spec.check_fields(findings, |fields| fields.object(&[]).map(drop)).map(drop)
    }

    fn probe(_: &Spec, port: &Port) -> Result<()> {
        port.connect().map(drop)
    }
}

impl Schemas for Tcp {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("fields.schema.json")))
    }
}

berth_sdk::health_plugin!(Tcp);
berth_sdk::schemas!(Tcp);
