//! The ingress: one port, behind which the `Host` header chooses a job's container or a service. A service may also
//! have a port of its own.

mod access;
mod body_budget;
mod client;
mod connection;
mod headers;
mod reply;
mod service_stream;
mod shared;
mod to_job;
mod to_model;
mod to_service;
mod turns;
mod upload;
mod upstream;

use std::net::SocketAddr;
use std::sync::Arc;

use berth_job::Diagnostic;
use berth_job::endpoint::Site;
use berth_runner::{Events, Node};
use berth_store::Store;
use tokio::net::TcpListener;
use tokio_util::sync::DropGuard;

pub use self::shared::ForDaemon;
use self::shared::Ingress;
use self::turns::{Turns, listen};
use crate::listeners::bind;
use crate::services::Directory;
use crate::{Listeners, tls};

/// A service's own port. Once this is dropped the port is closed, and the requests that are under way go on.
pub struct ServicePort {
    pub address: SocketAddr,
    _closes_it: DropGuard,
}

/// Listens on any free port. A daemon takes the same one each time, so that URLs outlast it. If that is taken and it has
/// services, whose clients know the port, another stands in only until the next start.
fn listen_on_any_port(address: SocketAddr, memory: Option<&Store>, events: &Events) -> Result<TcpListener, Diagnostic> {
    let Some(store) = memory else { return listen(address) };
    if let Some(port) = store.ingress_port()? {
        match listen(SocketAddr::new(address.ip(), port)) {
            Ok(listener) => return Ok(listener),
            Err(error) if store.has_services()? => {
                let advice = "free it and restart the daemon, or set `ingress.listen` to a fixed port";
                events.warn(None, format!("{}, so the services' addresses have another port; {advice}", error.message));
                return listen(address);
            }
            Err(_) => {}
        }
    }
    let listener = listen(address)?;
    listener.local_addr().ok().map(|bound| store.set_ingress_port(bound.port())).transpose()?;
    Ok(listener)
}

impl Listeners {
    /// Opens the ingress, and returns the [`Site`] that says what its URLs look like.
    pub fn open_ingress(
        &self,
        node: &Node,
        events: &Events,
        for_daemon: Option<ForDaemon>,
    ) -> Result<Site, Diagnostic> {
        let settings = &node.config.ingress;
        let files = settings.certificate.as_deref().zip(settings.key.as_deref());
        let tls =
            files.map(|(certificate, key)| tls::acceptor_of(certificate, key, &["h2", "http/1.1"])).transpose()?;
        let address = settings.listen;
        let turns = (address.port() != 0).then(|| Turns::open(node, for_daemon.is_some())).transpose()?;
        let listener = match &turns {
            Some(turns) => turns.try_take()?,
            None => Some(listen_on_any_port(address, for_daemon.as_ref().map(|daemon| &*daemon.store), events)?),
        };
        let port = listener.as_ref().and_then(|listener| listener.local_addr().ok()).unwrap_or(address).port();
        let site = Site { port, ..settings.site() };
        let services = for_daemon.as_ref().map(|daemon| daemon.services.clone());
        let ingress = Arc::new(Ingress { for_daemon, services, tls, ..Ingress::new(self, node, site.clone()) });
        let listeners = self.clone();
        let events = events.clone();
        self.tasks.spawn(async move {
            match (turns, listener) {
                (Some(turns), first) => {
                    let serving = turns.serve(first, |listener| listeners.serve(listener, ingress.clone()));
                    if let Some(error) = listeners.closing.run_until_cancelled(serving).await.flatten() {
                        events.warn(None, error.to_string());
                    }
                }
                (None, Some(listener)) => listeners.serve(listener, ingress).await,
                (None, None) => {}
            }
        });
        Ok(site)
    }

    /// Opens a port on which every request is for one service. It speaks no TLS, since it has no name to certify.
    pub fn open_service_port(
        &self,
        node: &Node,
        directory: Arc<Directory>,
        service: &str,
        address: SocketAddr,
    ) -> Result<ServicePort, Diagnostic> {
        let bound = bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|cause| {
            Diagnostic::invalid(
                format!("cannot listen on {address}: {cause}"),
                "give --listen a free address of the node",
            )
        })?;
        let listeners = self.child();
        let site = Site { is_secure: false, port: address.port(), ..node.config.ingress.site() };
        let only_service = Some(service.into());
        let ingress = Ingress { services: Some(directory), only_service, ..Ingress::new(&listeners, node, site) };
        let port = ServicePort { address, _closes_it: listeners.closing.clone().drop_guard() };
        self.tasks.spawn(async move { listeners.serve(listener, ingress.into()).await });
        Ok(port)
    }

    async fn serve(&self, listener: TcpListener, ingress: Arc<Ingress>) {
        self.accept(listener, move |connection| ingress.clone().greet(connection)).await;
    }
}
