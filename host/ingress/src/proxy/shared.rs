//! What all of the ingress's connections share.

use berth_job::endpoint::Site;
use berth_runner::{Node, Routes};
use berth_store::Store;
use secrecy::SecretString;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::body_budget::BodyBudget;
use crate::Listeners;
use crate::services::Directory;

/// What the ingress needs to route a daemon's job ids to its API, and to serve its services.
#[derive(Clone)]
pub struct ForDaemon {
    /// Where `<job>.<domain>` leads.
    pub api: SocketAddr,
    /// The address of a node that is in a market. It leads to the API too, since Nosana's clients look for that there.
    pub node: Option<String>,
    pub store: Arc<Store>,
    pub services: Arc<Directory>,
}

pub(super) struct Ingress {
    pub for_daemon: Option<ForDaemon>,
    pub services: Option<Arc<Directory>>,
    /// The name of the service whose own port this is.
    pub only_service: Option<String>,
    pub bodies: BodyBudget,
    pub site: Site,
    pub routes: Arc<Routes>,
    pub token: Option<SecretString>,
    pub tls: Option<TlsAcceptor>,
    /// Counts requests for URLs that several containers serve.
    pub turn: AtomicUsize,
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

impl Ingress {
    /// An ingress for jobs alone, without TLS.
    pub fn new(listeners: &Listeners, node: &Node, site: Site) -> Self {
        Self {
            for_daemon: None,
            services: None,
            only_service: None,
            bodies: BodyBudget::default(),
            site,
            routes: node.routes.clone(),
            token: node.config.ingress.token.clone(),
            tls: None,
            turn: AtomicUsize::new(0),
            closing: listeners.closing.clone(),
            tasks: listeners.tasks.clone(),
        }
    }
}
