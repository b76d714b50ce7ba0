//! The certificate that a node shows its clients: the operator's, or else one that it makes for itself.

use std::path::PathBuf;

use berth_config::ServeSettings;
use berth_job::{Code, Diagnostic};
use berth_net::Fingerprint;
use berth_store::{Home, host_name, read_file};
use rcgen::{CertificateParams, DnType, KeyPair};

use crate::Result;

const MAX_PEM_BYTES: u64 = 1 << 20;

/// The PEM files of a certificate and of its key.
pub struct Certificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

/// A certificate that never expires, with its key. Clients pin it, so a new one would lock them all out.
fn self_signed() -> Result<String, rcgen::Error> {
    let names = ["localhost".into(), "127.0.0.1".into(), host_name()];
    let mut parameters = CertificateParams::new(Vec::from_iter(names.into_iter().filter(|name| name.is_ascii())))?;
    parameters.distinguished_name.push(DnType::CommonName, "Berth node");
    let key = KeyPair::generate()?;
    Ok(parameters.self_signed(&key)?.pem() + &key.serialize_pem())
}

impl Certificate {
    /// The certificate that the node shows whenever it speaks TLS. Its own is made on first use.
    pub fn of_node(home: &Home, settings: &ServeSettings) -> Result<Self> {
        if let Some((chain, key)) = settings.certificate.clone().zip(settings.key.clone()) {
            return Ok(Self { chain, key });
        }
        let path = home.api_certificate();
        if !path.exists() {
            let made = self_signed().map_err(std::io::Error::other);
            made.and_then(|pem| home.create_once(&path, pem.as_bytes())).map_err(|cause| {
                Diagnostic::new(Code::Storage, format!("cannot make the certificate {}: {cause}", path.display()))
            })?;
        }
        Ok(Self { chain: path.clone(), key: path })
    }

    pub fn fingerprint(&self) -> Result<Fingerprint> {
        let unreadable = |cause: String| {
            let message = format!("cannot read a certificate from {}: {cause}", self.chain.display());
            Diagnostic::invalid(message, "correct `serve.certificate`; or remove the file, if the node made it")
        };
        let pem = read_file(&self.chain, MAX_PEM_BYTES).map_err(|cause| unreadable(cause.to_string()))?;
        Fingerprint::of_pem(&pem).ok_or_else(|| unreadable("it holds none in PEM form".into()))
    }
}
