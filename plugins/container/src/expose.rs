//! Every spelling of `expose`.

use berth_sdk::operation::PortRange;
use berth_sdk::{Field, Value, quote};

use crate::args::Nested;

pub struct Exposed {
    pub at: String,
    pub ports: PortRange,
    pub checks: Vec<Nested>,
}

pub fn read(field: &Field<'_>) -> Vec<Exposed> {
    let mut all: Vec<Exposed> = Vec::new();
    for item in field.one_or_many() {
        let Some(exposed) = entry(&item) else { continue };
        let PortRange { first, last } = exposed.ports;
        match all.iter().find(|other| other.ports.first <= last && first <= other.ports.last) {
            Some(other) => item.error(
                format!("port {} is exposed twice", first.max(other.ports.first)),
                "list each port once, and keep ranges apart",
            ),
            None => all.push(exposed),
        }
    }
    all
}

fn entry(field: &Field<'_>) -> Option<Exposed> {
    let at = field.at().to_owned();
    if !field.value().is_object() {
        return Some(Exposed { at, ports: ports(field)?, checks: Vec::new() });
    }
    let object = field.object(&["port", "type", "health_checks"])?;
    if let Some(kind) = object.get("type") {
        kind.one_of(&["web", "api", "webapi", "websocket", "none"]);
    }
    let mut checks: Vec<Nested> = object.items("health_checks").iter().filter_map(Nested::read).collect();
    let ports = ports(&object.require("port")?)?;
    if ports.first != ports.last && !checks.is_empty() {
        checks.clear();
        object.get("health_checks")?.warn("health checks on a range are skipped", "expose the checked port on its own");
    }
    Some(Exposed { at, ports, checks })
}

/// `None`, without a problem, for port 0, which exposes nothing.
fn ports(field: &Field<'_>) -> Option<PortRange> {
    let single = |port| (port > 0).then_some(PortRange { first: port, last: port });
    let text = match field.value() {
        Value::Number(_) => return single(field.whole(0..=u16::MAX)?),
        Value::String(text) => text,
        _ => return field.mismatch("a port number or a range such as \"8000-8010\""),
    };
    let port = |digits: &str| digits.parse::<u16>().ok().filter(|_| !digits.starts_with('+'));
    match text.split_once('-').map(|(first, last)| (port(first), port(last))) {
        Some((Some(first), Some(last))) if 0 < first && first < last => Some(PortRange { first, last }),
        // A literal can only give text.
        None if let Some(port) = port(text) => single(port),
        _ => field.fail(
            format!("{} is not a range of ports", quote(text)),
            "write one port as a number, or a range as \"8000-8010\" with the lower port first",
        ),
    }
}
