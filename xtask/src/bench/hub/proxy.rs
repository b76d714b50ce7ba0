//! An HTTPS proxy that leads from the private engine's network to the Hub, and nowhere else.
//!
//! Berth must stay in that network to reach its containers. The proxy's socket is opened there, and handed to a process
//! in the machine's own network.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::bench::background::Background;
use crate::engine;

/// The Hub and its CDNs have these names, or names below them.
const DOMAINS: [&str; 2] = ["huggingface.co", "hf.co"];

pub struct Proxy {
    _process: Background,
    pub url: String,
}

impl Proxy {
    pub fn start(folder: &Path) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?);
        let mut proxy = engine::outside(&std::env::current_exe()?)?;
        proxy.arg("hub-proxy").stdin(OwnedFd::from(listener));
        Ok(Self { _process: Background::start(&mut proxy, folder.join("proxy.log"))?, url })
    }
}

/// Serves the listening socket that is this process's standard input.
pub fn serve() -> Result<()> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        let (client, _) = listener.accept()?;
        std::thread::spawn(move || tunnel(client));
    }
}

/// The host that a request's first line asks for, if that is one of the Hub's.
fn hub_host(request: &str) -> Option<&str> {
    let host = request.strip_prefix("CONNECT ")?.split(' ').next()?.strip_suffix(":443")?;
    let is_within = |domain| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    DOMAINS.into_iter().any(is_within).then_some(host)
}

fn tunnel(mut client: TcpStream) -> Result<()> {
    let mut requests = BufReader::new(client.try_clone()?);
    let head = Vec::from_iter((&mut requests).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let Some(host) = hub_host(head.first().context("no request")?) else {
        client.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")?;
        bail!("the request is not for the Hub");
    };
    let mut server = TcpStream::connect((host, 443))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let mut onward = server.try_clone()?;
    std::thread::spawn(move || {
        io::copy(&mut requests, &mut onward).ok();
        onward.shutdown(Shutdown::Both)
    });
    io::copy(&mut server, &mut client).ok();
    Ok(client.shutdown(Shutdown::Both)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hub_is_reached() {
        assert_eq!(hub_host("CONNECT huggingface.co:443 HTTP/1.1"), Some("huggingface.co"));
        assert_eq!(hub_host("CONNECT cdn.hf.co:443 HTTP/1.1"), Some("cdn.hf.co"));
        for other in ["CONNECT nothf.co:443 HTTP/1.1", "CONNECT hf.co:22 HTTP/1.1", "GET http://hf.co/ HTTP/1.1"] {
            assert_eq!(hub_host(other), None);
        }
    }
}
