//! The health check `plugin-name`: the service's front page holds a text.

use berth_sdk::health::{Findings, Health, Port, Spec};
use berth_sdk::http::Request;
use berth_sdk::{Error, Manifest, Result, parse};
use serde::Deserialize;

struct Plugin;

/// What a job may write. `parse` reports each problem at its place.
#[derive(Deserialize)]
struct Fields {
    contains: String,
}

impl Health for Plugin {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("plugin-name").health("plugin-name")
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        spec.check_fields(findings, parse::<Fields>).map(drop)
    }

    fn probe(spec: &Spec, port: &Port) -> Result<()> {
        let Fields { contains: wanted } = spec.read_fields(parse)?;
        let page = port.send(&Request::get("/"))?;
        if String::from_utf8_lossy(&page.body).contains(&wanted) {
            return Ok(());
        }
        Err(Error::unavailable(format!("the page does not say `{wanted}`")))
    }
}

berth_sdk::health_plugin!(Plugin);
