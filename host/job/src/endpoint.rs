//! The URLs of exposed ports. Their ids are Nosana's, so a client can work them out for itself.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha512};
use utoipa::ToSchema;

use crate::container::PortRange;

/// What follows the id in a URL, and what comes before it.
#[derive(Debug, Clone)]
pub struct Site {
    pub is_secure: bool,
    pub domain: String,
    pub port: u16,
}

impl Site {
    /// The host of an id's URL, with the port unless that is the scheme's usual one.
    pub fn host(&self, id: &str) -> String {
        match (self.is_secure, self.port) {
            (true, 443) | (false, 80) => format!("{id}.{}", self.domain),
            (_, port) => format!("{id}.{}:{port}", self.domain),
        }
    }

    pub fn url(&self, id: &str) -> String {
        format!("{}://{}", if self.is_secure { "https" } else { "http" }, self.host(id))
    }
}

/// What a port's health checks say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum EndpointStatus {
    Online,
    Offline,
    /// It has no health check.
    Unknown,
}

/// An entry of the flow state's `secrets`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    /// The op that exposes the port.
    #[serde(rename = "opID")]
    pub op_id: String,
    /// A number, or text for a range.
    pub port: Value,
    /// The URL that leads to the port.
    pub url: String,
    /// The URL that all jobs of the deployment share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment_url: Option<String>,
    /// What the health checks say.
    pub status: EndpointStatus,
    /// Why it is offline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Endpoint {
    pub fn ports(&self) -> String {
        self.port.as_str().map_or_else(|| self.port.to_string(), String::from)
    }
}

fn hash(text: &str, length: usize) -> String {
    bs58::encode(Sha512::digest(text)).into_string().chars().take(length).collect()
}

pub fn public_id(job: &str, op_index: usize, ports: PortRange) -> String {
    hash(&format!("{op_index}:{ports}:{job}"), 44)
}

/// The id of a private URL. `seed` must be secret and random.
pub fn private_id(seed: &str, op_index: usize, ports: PortRange) -> String {
    hash(&format!("{op_index}:{ports}:{seed}"), 45)
}

pub fn deployment_hash(deployment: &str, owner: &str) -> String {
    hash(&format!("{deployment}:{owner}"), 45)
}

/// The id of a deployment's URL, which is the same for every job of one owner's deployment.
pub fn deployment_id(deployment: &str, owner: &str, op_id: &str) -> String {
    hash(&format!("{op_id}:0:{}", deployment_hash(deployment, owner)), 44)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_match_those_of_nosana() {
        let job = "4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi";
        let ports = |first, last| PortRange { first, last };
        assert_eq!(public_id(job, 0, ports(80, 80)), "2RppWSPD4czWkCRoKdeBrtfXWuaNZoc6ed7nu5pcfJrj");
        assert_eq!(public_id(job, 1, ports(8000, 8010)), "53iDd5drJVkbYr535RwL35LzVXDFEVmb8dzPxSFQSL8u");
        assert_eq!(public_id("abc", 2, ports(8080, 8080)), "4WTGcbvUFQrzmABYkUaLmzEurQ2M4JuRVbLPymr3mCSR");
        let owner = "GmaDrppBC7P5ARKV8g3djiwP89vz1jLK23V2GBjuAEGB";
        assert_eq!(deployment_hash("my-deployment", owner), "4xkcE3PtGFRKDvX7NmJHbFMKgdEqtT74MwxJJCtqoMAi5");
        assert_eq!(deployment_id("my-deployment", owner, "web"), "4h4kvF4T4DDfpGua8d1jx5VfXsgc9nd37dNwj81tjhvt");
    }
}
