//! Where the URLs of running jobs lead. Processes whose ingresses have the same settings serve each other's.

use std::net::SocketAddr;

use rusqlite::params;

use crate::{Result, Store};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// The first label of the URL's host, in lower case. Several jobs may share it.
    pub id: String,
    pub job: String,
    /// Where requests go. `None` while none are to be sent.
    pub address: Option<SocketAddr>,
}

/// The job that a route leads to.
pub struct RoutedJob {
    pub owner: Option<String>,
    /// The service whose replica the job is. That is empty if the service has gone.
    pub service: Option<String>,
}

impl Store {
    pub fn save_route(&self, ingress: &str, Route { id, job, address }: &Route) -> Result<()> {
        let address = address.map(|address| address.to_string());
        self.change("INSERT OR REPLACE INTO routes VALUES (?, ?, ?, ?)", params![ingress, id, job, address])
    }

    pub fn remove_routes(&self, job: &str) -> Result<()> {
        self.change("DELETE FROM routes WHERE job = ?", [job])
    }

    /// An ingress's routes, each with its job. Those of jobs whose processes have died are among them.
    pub fn routes(&self, ingress: &str) -> Result<Vec<(Route, RoutedJob)>> {
        let sql = "SELECT routes.id, routes.job, address, owner, iif(origin = 'service', coalesce(service, ''), NULL)
                   FROM routes JOIN jobs ON jobs.id = routes.job LEFT JOIN replicas ON replicas.job = routes.job
                   WHERE ingress = ?";
        self.rows(sql, [ingress], |row| {
            let address = row.get::<_, Option<String>>(2)?.and_then(|address| address.parse().ok());
            let job = RoutedJob { owner: row.get(3)?, service: row.get(4)? };
            Ok((Route { id: row.get(0)?, job: row.get(1)?, address }, job))
        })
    }

    pub fn ingress_port(&self) -> Result<Option<u16>> {
        Ok(self.rows("SELECT ingress_port FROM node", [], |row| row.get(0))?.pop().flatten())
    }

    pub fn set_ingress_port(&self, port: u16) -> Result<()> {
        self.change("UPDATE node SET ingress_port = ?", [port])
    }
}
