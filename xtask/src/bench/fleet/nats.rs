//! A fleet's NATS server, and its counts of traffic.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;

use super::lan::Lan;
use crate::bench::background::Background;
use crate::shell::Run;

const PORT: &str = "4222";
const MONITOR_PORT: &str = "8222";

pub struct Nats {
    _server: Background,
    pub url: String,
}

/// What the server has received and sent, over all of its clients. The bytes are those of the payloads.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub at: Instant,
    pub messages: f64,
    pub bytes: f64,
}

impl Nats {
    pub fn start(lan: &Lan, folder: &Path) -> Result<Self> {
        let address = lan.switch_address();
        let mut server = lan.on_switch("nats-server");
        server.args(["--jetstream", "--addr", &address, "--port", PORT, "--http_port", MONITOR_PORT]);
        server.arg("--store_dir").arg(folder.join("nats")).stdin(Stdio::null());
        let mut server = Background::start(&mut server, folder.join("nats.log"))?;
        server.until_logged("Server is ready")?;
        Ok(Self { _server: server, url: format!("nats://{address}:{PORT}") })
    }
}

impl Traffic {
    pub fn read(lan: &Lan) -> Result<Self> {
        let url = format!("http://{}:{MONITOR_PORT}/varz", lan.switch_address());
        let page: Value = serde_json::from_str(&lan.on_switch("curl").args(["-fsS", "--noproxy", "*", &url]).read()?)?;
        let count = |name| page.get(name).and_then(Value::as_f64).with_context(|| format!("NATS gives no {name}"));
        let messages = count("in_msgs")? + count("out_msgs")?;
        let bytes = count("in_bytes")? + count("out_bytes")?;
        Ok(Self { at: Instant::now(), messages, bytes })
    }

    /// The seconds, messages and bytes from `earlier` to this.
    pub fn since(self, earlier: Self) -> [f64; 3] {
        [(self.at - earlier.at).as_secs_f64(), self.messages - earlier.messages, self.bytes - earlier.bytes]
    }
}
