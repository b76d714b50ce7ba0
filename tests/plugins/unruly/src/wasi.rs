//! Deeds done through WASI, as a Python or JavaScript plugin would do them.

use wasip2::http::outgoing_handler;
use wasip2::http::types::{Fields, OutgoingRequest, Scheme};
use wasip2::sockets::network::IpAddressFamily;
use wasip2::sockets::{instance_network, ip_name_lookup, tcp_create_socket, udp_create_socket};

pub fn print(bytes: &[u8]) {
    wasip2::cli::stdout::get_stdout().blocking_write_and_flush(bytes).ok();
}

/// What there is to be had.
pub fn survey() -> String {
    let variables = wasip2::cli::environment::get_environment();
    let folders = wasip2::filesystem::preopens::get_directories();
    let tcp = tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4).is_ok();
    let udp = udp_create_socket::create_udp_socket(IpAddressFamily::Ipv4).is_ok();
    let dns = ip_name_lookup::resolve_addresses(&instance_network::instance_network(), "localhost").is_ok();
    format!("variables={} folders={} tcp={tcp} udp={udp} dns={dns}", variables.len(), folders.len())
}

pub fn fetch(authority: &str) -> Result<String, String> {
    let request = OutgoingRequest::new(Fields::new());
    let addressed = request.set_scheme(Some(&Scheme::Http)).and(request.set_authority(Some(authority)));
    addressed.and(request.set_path_with_query(Some("/"))).map_err(|()| "bad address")?;
    let pending = outgoing_handler::handle(request, None).map_err(|code| format!("{code:?}"))?;
    pending.subscribe().block();
    let response = pending.get().and_then(Result::ok).ok_or("no reply")?.map_err(|code| format!("{code:?}"))?;
    let body = response.consume().map_err(|()| "no body")?;
    let bytes = body.stream().map_err(|()| "no stream")?.blocking_read(4096).unwrap_or_default();
    Ok(format!("{} {}", response.status(), String::from_utf8_lossy(&bytes)))
}
