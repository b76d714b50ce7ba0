//! `berth nodes`.

use berth_fleet::Member;
use berth_job::Diagnostic;

use crate::args::{self, Global};
use crate::client::fleet_client;
use crate::display::{report, table};
use crate::exit::Exit;
use crate::setup::Setup;

pub async fn nodes(global: &Global, options: &args::Fleet) -> Result<Exit, Diagnostic> {
    let members = fleet_client(global, &Setup::load(global)?, options)?.fleet().await?.members().await?;
    let row = |it: &Member| {
        let busy = format!("{} of {}{}", it.running.len(), it.slots, if it.is_draining { ", draining" } else { "" });
        [
            it.title().into(),
            it.id.clone(),
            it.host_name.clone(),
            busy,
            format!("{} of {}", it.free_gpus, it.gpus.len()),
            it.accepted.to_string(),
            it.failed.to_string(),
            it.pools.join(","),
            it.gpus.join(", "),
        ]
    };
    let rows = [["NAME", "ID", "HOST", "BUSY", "FREE GPUS", "ACCEPTED", "FAILED", "POOLS", "GPUS"].map(String::from)]
        .into_iter()
        .chain(members.iter().map(row));
    let text = if members.is_empty() {
        "no nodes; start one with `berth work --nats URL`".into()
    } else {
        table(&Vec::from_iter(rows)).join("\n")
    };
    report(global.json, &members, &text).map(|()| Exit::Success)
}
