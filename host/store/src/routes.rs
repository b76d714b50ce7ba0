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

impl Store {
    pub fn save_route(&self, ingress: &str, Route { id, job, address }: &Route) -> Result<()> {
        let address = address.map(|address| address.to_string());
        self.change("INSERT OR REPLACE INTO routes VALUES (?, ?, ?, ?)", params![ingress, id, job, address])
    }

    pub fn remove_routes(&self, job: &str) -> Result<()> {
        self.change("DELETE FROM routes WHERE job = ?", [job])
    }

    /// An ingress's routes, each with its job's owner. Those of jobs whose processes have died are among them.
    pub fn routes(&self, ingress: &str) -> Result<Vec<(Route, Option<String>)>> {
        let sql = "SELECT routes.id, job, address, owner FROM routes JOIN jobs ON jobs.id = job WHERE ingress = ?";
        self.rows(sql, [ingress], |row| {
            let address = row.get::<_, Option<String>>(2)?.and_then(|address| address.parse().ok());
            Ok((Route { id: row.get(0)?, job: row.get(1)?, address }, row.get(3)?))
        })
    }

    pub fn ingress_port(&self) -> Result<Option<u16>> {
        Ok(self.rows("SELECT ingress_port FROM node", [], |row| row.get(0))?.pop().flatten())
    }

    pub fn set_ingress_port(&self, port: u16) -> Result<()> {
        self.change("UPDATE node SET ingress_port = ?", [port])
    }
}
