//! The health check `plugin-name`: the service's front page holds a text.

use berth_sdk::health::{Findings, Health, Port, Spec};
use berth_sdk::http::Request;
use berth_sdk::{Error, Field, Manifest, Result};

struct Plugin;

/// Each reader reports what is wrong with its value, and gives `None`.
fn read(fields: Field<'_>) -> Option<String> {
    fields.object(&["contains"])?.require("contains")?.text().map(String::from)
}

impl Health for Plugin {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("plugin-name").health("plugin-name")
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        spec.check_fields(findings, read).map(drop)
    }

    fn probe(spec: &Spec, port: &Port) -> Result<()> {
        let wanted = spec.read_fields(read)?;
        let page = port.send(&Request::get("/"))?;
        if String::from_utf8_lossy(&page.body).contains(&wanted) {
            return Ok(());
        }
        Err(Error::unavailable(format!("the page does not say `{wanted}`")))
    }
}

berth_sdk::health_plugin!(Plugin);
