//! What to rent, and what to run on it.

use std::collections::BTreeMap;

use berth_job::image::ImageRef;
use berth_job::{is_secret_name, quote};
use berth_sandbox::provider::Query;
use serde::{Deserialize, Serialize};

use crate::{Result, WorkerError};

pub const NODE_PORT: u16 = 5001;
const MAX_NAME_LENGTH: usize = 40;
const MAX_BYTES: usize = 64 << 10;

/// A description of what to rent, and what to run on it. It names secrets, and holds none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Profile {
    pub name: String,
    pub image: String,
    pub args: Vec<String>,
    /// The clouds to rent from. An empty list stands for all that are usable.
    pub clouds: Vec<String>,
    pub query: Query,
    pub env: BTreeMap<String, String>,
    /// Variables, each with the name of the secret that is its value.
    pub secret_env: BTreeMap<String, String>,
    /// The secret that holds the workers' token. Without one, each worker gets a token of its own.
    pub token_secret: Option<String>,
    pub token_env: String,
    /// The ports to expose. The first gives the worker its URL.
    pub ports: Vec<u16>,
    pub ssh_keys: Vec<String>,
    pub is_node: bool,
    pub plain_http: bool,
    pub idle_seconds: Option<u64>,
    pub lifetime_seconds: Option<u64>,
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if berth_config::is_label(name) && name.len() <= MAX_NAME_LENGTH {
        return Ok(());
    }
    let help = "use up to 40 letters, digits and `._-`, and start with a letter or digit";
    Err(WorkerError::refused(format!("{} cannot be a name", quote(name)), help))
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Profile {
    pub(crate) fn secret_names(&self) -> impl Iterator<Item = &String> {
        self.secret_env.values().chain(&self.token_secret)
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_name(&self.name)?;
        let refuse = |message: String, help: &str| Err(WorkerError::refused(message, help));
        let variables: Vec<_> = self.env.keys().chain(self.secret_env.keys()).chain([&self.token_env]).collect();
        if let Err(cause) = self.image.parse::<ImageRef>() {
            refuse(cause.to_string(), "name an image that the cloud can pull")
        } else if let Some(name) = variables.iter().find(|name| !is_variable(name)) {
            refuse(format!("{} cannot be a variable's name", quote(name)), "use letters, digits and `_`")
        } else if let Some(name) = variables.iter().find(|it| variables.iter().filter(|other| other == it).count() > 1)
        {
            refuse(
                format!("the variable {name} is set twice"),
                "give it once among --env, --secret-env and --token-env",
            )
        } else if let Some(name) = self.secret_names().find(|name| !is_secret_name(name)) {
            refuse(format!("{} cannot be a secret's name", quote(name)), "give the name that `berth secret set` takes")
        } else if serde_json::json!(self).to_string().len() > MAX_BYTES {
            refuse("the profile is larger than the limit of 64 KiB".into(), "put large values in the image")
        } else {
            Ok(())
        }
    }
}
