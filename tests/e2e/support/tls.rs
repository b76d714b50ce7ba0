//! Puts a test's own server behind real host names, through nginx and a certificate made on the spot.

use std::net::TcpStream;
use std::process::Command;

use super::engine::sh;
use super::server::Server;
use super::{Process, eventually, free_address};

pub struct TlsFront {
    /// For `berth.toml`: maps the names here, and trusts the certificate.
    pub config: String,
    _process: Process,
    _folder: tempfile::TempDir,
}

impl TlsFront {
    pub fn start(names: &[&str], server: &Server) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = free_address();
        let backend = server.origin();
        let path = folder.path().display();
        make_certificate(folder.path(), names);
        let config = format!(
            "daemon off; master_process off; pid pid; error_log error.log; events {{}}
             http {{ access_log off; server {{ listen {address} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                 location / {{ proxy_pass {backend}; proxy_set_header Host $host; proxy_redirect off; proxy_buffering off; }} }} }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let process = Process::spawn(Command::new("nginx").arg("-p").arg(folder.path()).args(["-c", "nginx.conf"]));
        eventually("nginx", || TcpStream::connect(&address).ok());
        let hosts: String = names.iter().map(|name| format!("hosts.{name:?} = {address:?}\n")).collect();
        Self { config: format!("[http]\nca-file = \"{path}/ca.pem\"\n{hosts}"), _process: process, _folder: folder }
    }
}

/// Writes `cert.pem`, `key.pem`, and the `ca.pem` that vouches for them.
pub fn make_certificate(folder: &std::path::Path, names: &[&str]) {
    let path = folder.display();
    let subjects = names.iter().map(|name| format!("DNS:{name}")).collect::<Vec<_>>().join(",");
    sh(&format!(
        "cd {path}; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
             $new -subj /CN=test-authority -keyout ca.key -out ca.pem
             $new -subj /CN=test -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
                 -addext subjectAltName={subjects} -addext basicConstraints=CA:FALSE"
    ));
}
