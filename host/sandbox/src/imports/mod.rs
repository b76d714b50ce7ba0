//! The host's side of each WIT import. Those that need no more than a line are here.

mod container_spec;
pub(crate) mod http;
mod job;
pub(crate) mod log;
pub(crate) mod memo;
mod op;
pub(crate) mod port;
mod probes;
pub(crate) mod random;
pub(crate) mod resources;
mod secrets;
mod wasi_http;

use crate::bindings::berth::plugin::{ops, settings, types};
use crate::call::{Access, Call};

impl types::Host for Call {}

impl crate::bindings::berth::plugin::machines::Host for Call {}

impl ops::Host for Call {}

impl settings::Host for Call {
    fn get(&mut self, name: String) -> wasmtime::Result<Option<String>> {
        let value = self.plugin.config.settings.get(&name).filter(|_| self.access >= Access::Settings);
        Ok(value.map(ToString::to_string))
    }
}
