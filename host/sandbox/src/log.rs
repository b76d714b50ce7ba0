//! A call's log: `log.write`, standard output and standard error. It also knows the secrets to keep out of all text.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};

use crate::bindings::berth::plugin::log::Level;
use crate::failure::Breach;
use crate::{HostServices, PluginContext};

const MAX_SHOWN_BYTES: usize = 4096;
/// What each message costs of the log's limit beside its text, so that empty messages count too.
const MESSAGE_BYTES: usize = 32;

#[derive(Clone)]
pub(crate) struct PluginLog(Arc<Mutex<State>>);

struct State {
    plugin: String,
    services: Arc<dyn HostServices>,
    free_bytes: usize,
    last_error: Option<String>,
    secrets: Vec<String>,
}

impl PluginLog {
    pub fn new(plugin: &PluginContext) -> Self {
        let free_bytes = plugin.config.limits.log.as_usize();
        Self(Arc::new(Mutex::new(State {
            plugin: plugin.name.clone(),
            services: plugin.services.clone(),
            free_bytes,
            last_error: None,
            secrets: Vec::new(),
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn spend(&self, bytes: usize) -> wasmtime::Result<()> {
        let mut state = self.state();
        state.free_bytes = state.free_bytes.checked_sub(bytes + MESSAGE_BYTES).ok_or(Breach::Log)?;
        Ok(())
    }

    pub fn hide(&self, secret: &str) {
        let secrets = &mut self.state().secrets;
        if !secret.is_empty() && !secrets.iter().any(|known| known == secret) {
            secrets.push(secret.into());
        }
    }

    /// Replaces each known secret in `text`.
    /// That only guards against a slip: a plugin that wants to leak a secret that it was granted can encode it.
    pub fn without_secrets(&self, text: &str) -> String {
        self.state().secrets.iter().fold(text.into(), |text: String, secret| text.replace(secret, "[secret]"))
    }

    pub fn fit_to_show(&self, text: &str) -> String {
        let mut text = self.without_secrets(text);
        if text.len() > MAX_SHOWN_BYTES {
            text.truncate(text.floor_char_boundary(MAX_SHOWN_BYTES));
            text.push('…');
        }
        text
    }

    pub fn last_error(&self) -> Option<String> {
        self.state().last_error.clone()
    }

    pub fn record(&self, level: Level, message: &str) {
        // A traceback keeps its lines, but not in the node's log, where a line could pass for the node's own.
        let lines = self.fit_to_show(message.trim_end()).replace(|c: char| c.is_control() && c != '\n', " ");
        let message = lines.replace('\n', " ");
        let mut state = self.state();
        state.services.log(&lines);
        let plugin = &state.plugin;
        match level {
            Level::Debug => tracing::debug!(target: "berth_plugin", plugin, "{message}"),
            Level::Info => tracing::info!(target: "berth_plugin", plugin, "{message}"),
            Level::Warn => tracing::warn!(target: "berth_plugin", plugin, "{message}"),
            Level::Error => {
                tracing::error!(target: "berth_plugin", plugin, "{message}");
                state.last_error = Some(lines);
            }
        }
    }
}

impl IsTerminal for PluginLog {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for PluginLog {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Returns a stream that discards all output. Only WASI 0.1 and 0.3 use this, and neither is linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[async_trait]
impl Pollable for PluginLog {
    async fn ready(&mut self) {}
}

impl OutputStream for PluginLog {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.spend(bytes.len()).map_err(StreamError::Trap)?;
        String::from_utf8_lossy(&bytes)
            .lines()
            .filter(|line| !line.is_empty())
            .for_each(|line| self.record(Level::Info, line));
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 << 10)
    }
}
