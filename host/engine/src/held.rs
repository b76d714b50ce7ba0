//! Containers that are there only for their files. Their names tell them from a job's others.
//!
//! Docker locks such a container while its files are read, which may take hours, so nothing inspects one that is set aside.

use http::Method;
use serde_json::{Value, json};

use crate::connect::text;
use crate::{Engine, HELD_AT, Mount, OwnedContainer, Result};

const SET_ASIDE: &str = "-outputs-";
const FILE_HOLDER: &str = "-file-";

/// Whether the name of one of a job's containers goes on with `role` after the job's id.
fn has_role(name: &str, job: &str, role: &str) -> bool {
    name.trim_start_matches('/').strip_prefix(job).is_some_and(|rest| rest.starts_with(role))
}

/// Whether an entry in the engine's list of a job's containers is one that is set aside.
pub(crate) fn is_set_aside(entry: &Value, job: &str) -> bool {
    text(entry, "/Names/0").is_some_and(|name| has_role(name, job, SET_ASIDE))
}

impl OwnedContainer {
    pub fn is_set_aside(&self) -> bool {
        has_role(&self.name, &self.job, SET_ASIDE)
    }

    /// Whether it is one of [`Engine::hold_folder`].
    pub fn is_file_holder(&self) -> bool {
        has_role(&self.name, &self.job, FILE_HOLDER)
    }
}

impl Engine {
    /// Sets an ended container of `job` aside. It gives up its networks and its name, which others may want.
    pub async fn set_aside(&self, job: &str, id: &str) -> Result<()> {
        let record = self.call(Method::GET, &format!("/containers/{id}/json"), None).await?;
        let networks = record.pointer("/NetworkSettings/Networks").and_then(Value::as_object);
        for network in networks.into_iter().flat_map(|networks| networks.keys()).filter(|name| *name != "none") {
            let request = json!({"Container": id, "Force": true});
            if let Err(cause) = self.call(Method::POST, &format!("/networks/{network}/disconnect"), Some(request)).await
            {
                tracing::warn!(job, "a container that holds an output stays in the network {network}: {cause}");
            }
        }
        self.call(Method::POST, &format!("/containers/{id}/rename?name={job}{SET_ASIDE}{id:.12}"), None).await.map(drop)
    }

    /// Creates a container of `job` that has a folder of the engine's machine at [`HELD_AT`], and gives its id.
    /// `tag` makes its name unique.
    pub async fn hold_folder(&self, job: &str, tag: &str, folder: String) -> Result<String> {
        let mount = Mount { source: folder, target: HELD_AT.into(), read_only: true };
        self.create_holder(&format!("{job}{FILE_HOLDER}{tag}"), Some(job), mount).await
    }
}
