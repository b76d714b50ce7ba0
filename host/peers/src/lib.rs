//! A node's port for the other nodes of its fleet, and how it finds theirs. The cache decides what is asked and served.
//!
//! A process makes a certificate and a token when it starts, and tells them only to NATS. So whoever may use the fleet's
//! subjects is a member, and nothing has to be handed out or renewed.
//!
//! Invariant: the port says nothing about any file to one who lacks the token.

mod addresses;
mod directory;
mod port;
mod remote;

use std::sync::Arc;

use berth_job::Diagnostic;
use berth_runner::Node;

use self::directory::FleetDirectory;

/// Has a fleet's node share files with the others for as long as the process lives. Does nothing on any other node.
pub fn share_with_fleet(node: &Node) -> Result<(), Diagnostic> {
    let Some(url) = node.config.work.nats.as_ref().filter(|_| node.config.cache.peers) else { return Ok(()) };
    let sharing = &node.artifacts.cache.sharing;
    let contact = port::open(node)?;
    let addresses = Vec::from_iter(contact.addresses.iter().map(ToString::to_string)).join(",");
    tracing::info!(addresses, "sharing files with the fleet");
    let directory = Arc::new(FleetDirectory::new(node, url, contact));
    sharing.use_directory(directory.clone());
    tokio::spawn(directory.answer_searches(sharing.clone()));
    Ok(())
}
