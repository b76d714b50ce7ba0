//! `--publish OP:PORT=ADDR`.

use std::net::SocketAddr;
use std::str::FromStr;

use berth_config::listen_address;
use berth_ingress::Listeners;
use berth_job::{quote, suggest};
use berth_runner::{Job, Published};
use tokio::sync::watch;

use crate::display::{print_error_stream, printable};
use berth_job::Diagnostic;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Publish {
    op: String,
    port: u16,
    address: SocketAddr,
}

impl FromStr for Publish {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (inside, outside) = text.rsplit_once('=')?;
            let (op, port) = inside.rsplit_once(':')?;
            Some(Self { op: op.into(), port: port.parse().ok()?, address: listen_address(outside)? })
        };
        parse().ok_or("write OP:PORT=ADDR, such as web:80=127.0.0.1:8080, or web:80=8080 for loopback")
    }
}

impl Publish {
    pub fn open(&self, job: &Job, listeners: &Listeners) -> Result<Published, Diagnostic> {
        let Self { op: id, port, address } = self;
        let op = job.definition.op_index(id).ok_or_else(|| {
            let ids: Vec<&str> = job.definition.ops.iter().map(|op| op.id.as_str()).collect();
            Diagnostic::invalid(format!("--publish names the op {}, which the job lacks", quote(id)), suggest(id, &ids))
        })?;
        if !job.may_expose_port(op, *port) {
            let message = format!("--publish names port {port}, which the op {} does not expose", quote(id));
            return Err(Diagnostic::invalid(message, "name a port of its `expose`"));
        }
        let (sender, receiver) = watch::channel(None);
        let bound = listeners.publish(*address, receiver)?;
        print_error_stream(&format!("{}: port {port} is published at {bound}", printable(id)));
        Ok(Published { op, port: *port, address: sender })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_short_and_an_op_id_odd() {
        let expected =
            |op: &str, address: &str| Ok(Publish { op: op.into(), port: 80, address: address.parse().unwrap() });
        assert_eq!("web:80=8080".parse(), expected("web", "127.0.0.1:8080"));
        assert_eq!("web:80=localhost:8080".parse(), expected("web", "127.0.0.1:8080"));
        assert_eq!("a:b=c:80=[::1]:0".parse(), expected("a:b=c", "[::1]:0"));
        for text in ["web:80", "80=8080", "web:70000=80", "web:80=example.org:80"] {
            assert!(text.parse::<Publish>().is_err(), "{text}");
        }
    }
}
