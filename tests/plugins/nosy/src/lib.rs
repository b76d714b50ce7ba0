//! The health check `nosy`, whose `deed` says what to try.

use berth_sdk::health::{Findings, Health, Port, Spec};
use berth_sdk::http::Request;
use berth_sdk::{Manifest, Result};

struct Nosy;

impl Health for Nosy {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("nosy").health("nosy").wants_http("public")
    }

    fn check(_: &Spec, _: &Findings) -> Result<()> {
        Ok(())
    }

    fn probe(spec: &Spec, port: &Port) -> Result<()> {
        let text = |key| spec.read_fields(|fields| fields.open_object()?.text(key).map(String::from));
        match text("deed")?.as_str() {
            "fetch" => Request::get(text("url")?).send().map(drop),
            "fetch-through-port" => port.send(&Request::get(text("url")?)).map(drop),
            "connect-for-ever" => loop {
                port.connect()?;
            },
            _ => std::process::abort(),
        }
    }
}

berth_sdk::health_plugin!(Nosy);
