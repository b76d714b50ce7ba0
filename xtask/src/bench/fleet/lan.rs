//! A network of machines, each of which is a network namespace, inside those of the private engine.
//!
//! The bridge has a namespace of its own, where the engine's firewall does not see what the nodes send each other.
//! This process's namespace is the origin's machine, and its line to the bridge is the only one with a cap.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use anyhow::{Context, Result};

use crate::engine;
use crate::shell::{Run, command};

pub const ORIGIN_MEGABITS: u32 = 500;
/// The last part of each machine's address.
const SWITCH_HOST: usize = 1;
const ORIGIN_HOST: usize = 2;
const FIRST_NODE_HOST: usize = 10;

/// It lasts as long as the private engine.
pub struct Lan {
    number: u8,
}

/// Runs a program of iproute2, whose arguments have no spaces.
fn run(line: &str) -> Result<()> {
    let mut words = line.split(' ');
    command(words.next().unwrap_or_default(), &[]).args(words).read().map(drop)
}

fn in_namespace(name: &str, program: impl AsRef<OsStr>) -> Command {
    let mut nsenter = command("nsenter", &[&format!("--net=/run/netns/{name}")]);
    nsenter.arg(program);
    nsenter
}

impl Lan {
    pub fn new(nodes: usize) -> Result<Self> {
        static MADE: AtomicU8 = AtomicU8::new(0);
        // Anywhere else, this would change the machine's own network.
        engine::folder()?;
        let lan = Self { number: MADE.fetch_add(1, Relaxed) };
        let switch = lan.switch_name();
        run(&format!("ip netns add {switch}"))?;
        run(&format!("ip -n {switch} link set lo up"))?;
        run(&format!("ip -n {switch} link add name br0 up type bridge"))?;
        run(&format!("ip -n {switch} address add {}/24 dev br0", lan.switch_address()))?;
        let line = lan.origin_line();
        lan.plug_in("ip", &line, ORIGIN_HOST)?;
        run(&format!("tc qdisc add dev {line} root tbf rate {ORIGIN_MEGABITS}mbit burst 512kb latency 200ms"))?;
        for node in 0..nodes {
            let name = lan.node_name(node);
            run(&format!("ip netns add {name}"))?;
            run(&format!("ip -n {name} link set lo up"))?;
            lan.plug_in(&format!("ip -n {name}"), "eth0", FIRST_NODE_HOST + node)?;
        }
        lan.check_reach(nodes).map(|()| lan)
    }

    /// Joins a machine to the bridge. `ip` is the command that acts on that machine.
    fn plug_in(&self, ip: &str, device: &str, host: usize) -> Result<()> {
        let switch = self.switch_name();
        run(&format!("{ip} link add name {device} type veth peer name port{host} netns {switch}"))?;
        run(&format!("ip -n {switch} link set port{host} master br0 up"))?;
        run(&format!("{ip} address add {}/24 dev {device}", self.address(host)))?;
        run(&format!("{ip} link set {device} up"))
    }

    /// Nodes that could not reach each other would all ask the origin, and that would look like Berth's fault.
    fn check_reach(&self, nodes: usize) -> Result<()> {
        let busybox = crate::image::static_busybox()?;
        let first = self.address(FIRST_NODE_HOST);
        (1..nodes).try_for_each(|node| self.on_node(node, &busybox).args(["ping", "-c1", &first]).read().map(drop))
    }

    fn address(&self, host: usize) -> String {
        format!("10.77.{}.{host}", self.number)
    }

    fn switch_name(&self) -> String {
        format!("switch{}", self.number)
    }

    fn origin_line(&self) -> String {
        format!("origin{}", self.number)
    }

    pub fn node_name(&self, node: usize) -> String {
        format!("lan{}-node{node}", self.number)
    }

    pub fn switch_address(&self) -> String {
        self.address(SWITCH_HOST)
    }

    pub fn origin_address(&self) -> String {
        self.address(ORIGIN_HOST)
    }

    /// The addresses for a node's jobs. All nodes share the engine, so each needs its own.
    pub fn job_range(&self, node: usize) -> String {
        format!("10.{}.{}.0/22", 128 + self.number, 4 * node)
    }

    pub fn on_switch(&self, program: impl AsRef<OsStr>) -> Command {
        in_namespace(&self.switch_name(), program)
    }

    pub fn on_node(&self, node: usize, program: impl AsRef<OsStr>) -> Command {
        in_namespace(&self.node_name(node), program)
    }

    /// The bytes that have left by the origin's line, with their headers. The server's own count would include what
    /// it wrote to a connection that was closed before that was sent.
    pub fn origin_bytes(&self) -> Result<f64> {
        let devices = fs::read_to_string("/proc/net/dev")?;
        let name = format!("{}:", self.origin_line());
        let counters = devices.lines().find_map(|line| line.trim_start().strip_prefix(&name));
        // Eight counters of what was received come first.
        let sent = counters.and_then(|counters| counters.split_whitespace().nth(8));
        Ok(sent.context("the kernel has no count for the origin's line")?.parse()?)
    }
}
