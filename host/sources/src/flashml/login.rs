//! A node's token for one coordinator: where it is kept, and how a person grants one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_net::Client;
use berth_store::Store;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Api;
use crate::SourceError;
use crate::error::Result;

const MAX_WAIT: Duration = Duration::from_secs(15 * 60);

pub struct Login(Api);

#[derive(Deserialize)]
pub struct DeviceCode {
    device_code: String,
    pub user_code: String,
    pub verification_uri: String,
    interval: Option<f64>,
}

/// The name of the secret that holds a coordinator's token. Each has its own, so no token goes to another.
pub(super) fn token_name(api: &Api) -> String {
    format!("FLASHML_TOKEN_{:.12}", berth_cache::fingerprint([&api.name]).to_uppercase())
}

pub(super) fn node_id(store: &Store) -> String {
    format!("fn-{}", store.node_id())
}

impl Login {
    pub fn new(client: Arc<Client>, url: &str) -> Result<Self> {
        Api::new(client, url).map(Self)
    }

    pub fn coordinator(&self) -> &str {
        &self.0.name
    }

    /// The token's name among the node's secrets.
    pub fn token_name(&self) -> String {
        token_name(&self.0)
    }

    pub async fn ask_for_code(&self, store: &Store) -> Result<DeviceCode> {
        let about =
            json!({"node_id": node_id(store), "hostname": berth_store::host_name(), "platform": std::env::consts::OS});
        let reply = self.0.post(&["device", "code"], Some(&about)).await?;
        if reply.status == 404 {
            let help =
                format!("get a token from its operator, and store it with `berth login --token {}`", self.0.name);
            return Err(SourceError::denied(format!("{} has no device login", self.0.name), help));
        }
        DeviceCode::deserialize(reply.ok()?)
            .map_err(|_| SourceError::Rejected(format!("{} gave no device code", self.0.name)))
    }

    pub async fn await_token(&self, code: &DeviceCode) -> Result<SecretString> {
        let began = Instant::now();
        let mut interval = code.interval;
        while began.elapsed() < MAX_WAIT {
            tokio::time::sleep(Duration::from_secs_f64(interval.unwrap_or(5.0).clamp(1.0, 30.0))).await;
            let answer = match self.0.post(&["device", "token"], Some(&json!({"device_code": code.device_code}))).await
            {
                Ok(reply) if reply.status == 400 => {
                    interval = reply.body.get("interval").and_then(Value::as_f64).or(interval);
                    match reply.body.get("error").and_then(Value::as_str) {
                        Some("access_denied" | "expired_token") => break,
                        _ => continue,
                    }
                }
                other => other.and_then(|reply| reply.ok()),
            };
            if !matches!(answer, Err(SourceError::Unreachable(_))) {
                let token =
                    answer?.get("token").and_then(Value::as_str).filter(|token| !token.is_empty()).map(Into::into);
                return token.ok_or_else(|| {
                    SourceError::Rejected(format!("{} approved the code, and gave no token", self.0.name))
                });
            }
        }
        Err(SourceError::denied("the code was refused, or not approved in time", "run `berth login` again"))
    }
}
