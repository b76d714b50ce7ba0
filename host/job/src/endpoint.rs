//! The ids in the URLs of exposed ports. They are Nosana's, so a client can work them out for itself.

use sha2::{Digest, Sha512};

use crate::container::PortRange;

fn hash(text: &str, length: usize) -> String {
    bs58::encode(Sha512::digest(text)).into_string().chars().take(length).collect()
}

pub fn public_id(job: &str, op_index: usize, ports: PortRange) -> String {
    hash(&format!("{op_index}:{ports}:{job}"), 44)
}

/// `seed` must be secret and random.
pub fn private_id(seed: &str, op_index: usize, ports: PortRange) -> String {
    hash(&format!("{op_index}:{ports}:{seed}"), 45)
}

/// The same for every job of one owner's deployment.
pub fn deployment_id(deployment: &str, owner: &str, op_id: &str) -> String {
    hash(&format!("{op_id}:0:{}", hash(&format!("{deployment}:{owner}"), 45)), 44)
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
        assert_eq!(deployment_id("my-deployment", owner, "web"), "4h4kvF4T4DDfpGua8d1jx5VfXsgc9nd37dNwj81tjhvt");
    }
}
