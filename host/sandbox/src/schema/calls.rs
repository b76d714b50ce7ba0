//! Asks a plugin for its schemas.
//!
//! That of the settings is part of the manifest, since every load needs it. No job needs those of the types, so they are
//! asked for when something shows them, and a fault in one leaves the plugin working.

use serde::{Deserialize, Serialize};

use super::{INTERFACE, Schema};
use crate::bindings::exports::berth::plugin::schemas::{Guest, GuestIndices};
use crate::call::call;
use crate::context::Access;
use crate::{Contract, Failure, Kind, Plugin};

#[derive(Serialize, Deserialize)]
pub struct TypeSchema {
    pub kind: Kind,
    pub name: String,
    /// `None` if the plugin does not describe the type. The error follows the words "the schema".
    pub schema: Result<Option<Schema>, String>,
}

/// The size at which no more schemas of one plugin are kept.
const MAX_TOTAL_BYTES: usize = 1 << 20;

impl Plugin {
    /// The text of the schema of its settings.
    pub(crate) async fn ask_settings_schema(&self) -> Result<Option<String>, Failure> {
        let linked = self.linked().await?;
        if !Contract::of(linked.component()).has_export(INTERFACE) {
            return Ok(None);
        }
        GuestIndices::new(linked).map_err(|_| self.lacks(INTERFACE))?;
        let mut store = self.store(Access::Nothing);
        let answer = call!(self, store, call_of_settings());
        store.data().conclude(answer.map(Ok))
    }

    async fn ask_type_schema(&self, kind: Kind, name: &str) -> Result<Option<String>, Failure> {
        if !self.contract.has_export(INTERFACE) {
            return Ok(None);
        }
        let mut store = self.store(Access::Nothing);
        let answer = call!(self, store, call_of_type(kind.name(), name));
        store.data().conclude(answer.map(Ok))
    }

    /// The schema of each type that it provides, in the manifest's order.
    pub async fn type_schemas(&self) -> Result<Vec<TypeSchema>, Failure> {
        let is_current = |kept: &Vec<TypeSchema>| {
            kept.iter().map(|it| (it.kind, &it.name)).eq(self.manifest.provides.iter().map(|(kind, it)| (*kind, it)))
        };
        if let Some(kept) = self.cache().type_schemas(&self.digest).filter(is_current) {
            return Ok(kept);
        }
        let mut all = Vec::new();
        let mut bytes = 0;
        for (kind, name) in &self.manifest.provides {
            let text = self.ask_type_schema(*kind, name).await?;
            let schema = match text {
                Some(_) if bytes > MAX_TOTAL_BYTES => {
                    Err(format!("comes after {} MiB of others", MAX_TOTAL_BYTES >> 20))
                }
                text => text.as_deref().map(Schema::parse).transpose(),
            };
            bytes += schema.iter().flatten().map(|schema| schema.0.to_string().len()).sum::<usize>();
            all.push(TypeSchema { kind: *kind, name: name.clone(), schema });
        }
        self.cache().keep_type_schemas(&self.digest, &all);
        Ok(all)
    }
}
