//! Finds a service by its name, and the services that a key opens.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::Pool;
use super::keys::KeyHash;

/// One service in the directory.
pub struct Listing {
    pub name: String,
    /// Whose share of the connections it uses.
    pub owner: String,
    pub is_operators: bool,
    pub keys: Vec<KeyHash>,
    /// Whether only those keys open it.
    pub needs_key: bool,
    /// The names by which OpenAI's clients ask for it.
    pub models: Vec<String>,
    /// When its revision was deployed, in Unix milliseconds.
    pub deployed_at: i64,
    pub pool: Arc<Pool>,
}

/// The directory as it was at one time.
#[derive(Default)]
pub(crate) struct Table {
    pub by_name: HashMap<String, Arc<Listing>>,
    pub by_key: HashMap<KeyHash, Vec<Arc<Listing>>>,
    /// The services that have models and need no key.
    pub open_to_all: Vec<Arc<Listing>>,
    /// Whether any model needs a key.
    pub has_guarded_model: bool,
}

/// A daemon's services.
#[derive(Default)]
pub struct Directory {
    table: RwLock<Option<Arc<Table>>>,
    filled: CancellationToken,
}

impl Directory {
    /// Replaces all that is listed.
    pub fn publish(&self, listings: impl IntoIterator<Item = Listing>) {
        let mut table = Table::default();
        for listing in listings.into_iter().map(Arc::new) {
            for key in &listing.keys {
                table.by_key.entry(*key).or_default().push(listing.clone());
            }
            if !listing.models.is_empty() {
                table.has_guarded_model |= listing.needs_key;
                table.open_to_all.extend((!listing.needs_key).then(|| listing.clone()));
            }
            table.by_name.insert(listing.name.clone(), listing);
        }
        *self.table.write() = Some(table.into());
        self.filled.cancel();
    }

    /// The present table. The ingress listens before a daemon has read its services, so this may wait for that.
    pub(crate) async fn table(&self) -> Arc<Table> {
        loop {
            if let Some(table) = self.table.read().clone() {
                return table;
            }
            self.filled.cancelled().await;
        }
    }
}
