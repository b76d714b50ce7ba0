//! The host's side of each WIT import. Those that need only a few lines are here.

mod container_spec;
mod http;
mod job;
mod notifications;
mod op;
mod probes;
mod resources;
mod secrets;
mod uploads;

use std::time::Duration;

use crate::bindings::berth::plugin::{clock, log, memo, ops, random, settings, types};
use crate::call::Call;
use crate::context::Access;
use crate::random::draw;

impl types::Host for Call {}

impl crate::bindings::berth::plugin::machines::Host for Call {}

impl ops::Host for Call {}

impl settings::Host for Call {
    fn get(&mut self, name: String) -> wasmtime::Result<Option<String>> {
        let value = self.plugin.settings.get(&name).filter(|_| self.access >= Access::Settings);
        Ok(value.map(ToString::to_string))
    }
}

impl log::Host for Call {
    fn write(&mut self, level: log::Level, message: String) -> wasmtime::Result<()> {
        self.log.spend(message.len()).map(|()| self.log.record(level, &message))
    }
}

impl clock::Host for Call {
    fn now_ms(&mut self) -> wasmtime::Result<u64> {
        Ok(self.plugin.services.now().as_millis().try_into()?)
    }
}

impl random::Host for Call {
    fn next_u64(&mut self) -> wasmtime::Result<u64> {
        self.draws += 1;
        match self.plugin.services.seed() {
            Some(seed) => Ok(draw(seed, self.draws)),
            None => getrandom::u64().map_err(|cause| wasmtime::format_err!("the system gave no random bytes: {cause}")),
        }
    }
}

impl memo::Host for Call {
    fn get(&mut self, key: String) -> wasmtime::Result<Option<String>> {
        Ok(self.plugin.memo.get(&self.memo_scope, key).filter(|_| self.access == Access::Grants))
    }

    fn set(&mut self, key: String, value: String, lifetime_ms: u64) -> wasmtime::Result<()> {
        if self.access == Access::Grants {
            self.plugin.memo.set(&self.memo_scope, key, value, Duration::from_millis(lifetime_ms));
        }
        Ok(())
    }
}
