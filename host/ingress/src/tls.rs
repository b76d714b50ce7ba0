//! Reads a server's certificate.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use berth_job::{Code, Diagnostic};

const HELP: &str = "in berth.toml, `certificate` names a PEM chain, and `key` its unencrypted PEM key";

fn read<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, Diagnostic> {
    let cause = match T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<T>, _>>) {
        Ok(items) if !items.is_empty() => return Ok(items),
        Err(pem::Error::Io(cause)) => cause.to_string(),
        // The parser's own words may quote the key.
        _ => "it holds none in PEM form".into(),
    };
    Err(Diagnostic::invalid(format!("cannot read a {what} from {}: {cause}", path.display()), HELP))
}

/// An acceptor for a server that speaks only HTTP/1.1.
pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Diagnostic> {
    acceptor_of(certificate, key, &["http/1.1"])
}

pub(crate) fn acceptor_of(certificate: &Path, key: &Path, protocols: &[&str]) -> Result<TlsAcceptor, Diagnostic> {
    let chain = read::<CertificateDer<'_>>(certificate, "certificate")?;
    let secret = read::<PrivateKeyDer<'_>>(key, "private key")?.swap_remove(0);
    build(chain, secret, protocols).map_err(|cause| {
        Diagnostic::invalid(format!("cannot use {} with {}: {cause}", certificate.display(), key.display()), HELP)
    })
}

/// An acceptor for HTTP/1.1 with a certificate that the process has made for itself.
pub fn acceptor_in_memory(
    certificate: CertificateDer<'static>,
    secret: PrivateKeyDer<'static>,
) -> Result<TlsAcceptor, Diagnostic> {
    let acceptor = build(vec![certificate], secret, &["http/1.1"]);
    acceptor.map_err(|cause| Diagnostic::new(Code::Internal, format!("cannot set up TLS: {cause}")))
}

fn build(
    chain: Vec<CertificateDer<'static>>,
    secret: PrivateKeyDer<'static>,
    protocols: &[&str],
) -> Result<TlsAcceptor, rustls::Error> {
    #[expect(deprecated, reason = "the other provider needs cmake and takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config = config.with_no_client_auth().with_single_cert(chain, secret)?;
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
    Ok(Arc::new(config).into())
}
