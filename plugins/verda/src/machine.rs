//! Instances and their disks. A stopped machine is only a disk, found by its mark.

use std::net::{IpAddr, SocketAddr};

use berth_sdk::provider::{Handle, Item, ItemKind, Status};
use berth_sdk::{Error, Result, json};
use serde::Deserialize;

use crate::api::{Complaint, accepted, get, send, uuid};

/// The tag that holds the mark, which outlasts a new name.
pub const MARK_TAG: &str = "berth";
/// The tag that holds the published ports, since Verda knows nothing of the container.
pub const PORTS_TAG: &str = "berth-ports";

#[derive(Deserialize)]
struct Tag {
    key: String,
    value: Option<String>,
}

fn tag<'a>(tags: &'a Option<Vec<Tag>>, key: &str) -> Option<&'a str> {
    tags.iter().flatten().find(|tag| tag.key == key)?.value.as_deref()
}

#[derive(Deserialize)]
pub struct Instance {
    id: String,
    status: String,
    hostname: Option<String>,
    ip: Option<String>,
    pub os_volume_id: Option<String>,
    tags: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
pub struct Volume {
    pub id: String,
    pub status: String,
    pub location: String,
    name: Option<String>,
    instance_id: Option<String>,
    tags: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
struct ActionResult {
    status: String,
    error: Option<String>,
}

impl Instance {
    fn fetch(id: &str) -> Result<Option<Self>> {
        let reply = send("GET", &format!("/instances/{}", uuid(id)?), None)?;
        if Complaint::of(&reply).is_of_absence() {
            return Ok(None);
        }
        Ok(Some(accepted(reply)?.parse::<Self>()?).filter(|instance| instance.state() != Status::Gone))
    }

    fn state(&self) -> Status {
        match &*self.status {
            "new" | "ordered" | "validating" | "provisioning" | "pending" => Status::Starting,
            "running" => Status::Running,
            "deleting" => Status::Stopping,
            "discontinued" | "notfound" => Status::Gone,
            "error" | "no_capacity" | "installation_failed" | "unknown" => Status::Failed,
            // Among them `offline`, which is shut down and billed in full.
            word => Status::Other(word.into()),
        }
    }

    /// Its price may be in euros, so the offer's stands.
    pub fn item(&self) -> Item {
        let address = self.ip.as_ref().and_then(|ip| ip.parse::<IpAddr>().ok());
        let ports = tag(&self.tags, PORTS_TAG).unwrap_or_default().split('-').filter_map(|port| port.parse().ok());
        let urls = ports.filter_map(|port| Some((port, format!("http://{}", SocketAddr::new(address?, port)))));
        let mark = tag(&self.tags, MARK_TAG).or(self.hostname.as_deref()).unwrap_or_default();
        Item { detail: self.status.clone(), urls: urls.collect(), ..Item::new(&self.id, mark, self.state()) }
    }

    /// With exactly these disks. Without the list, Verda would delete the OS disk.
    pub fn delete(&self, volume_ids: &[String]) -> Result<()> {
        if self.state() == Status::Stopping {
            return Ok(());
        }
        let is_permanent = !volume_ids.is_empty();
        let body =
            json!({"action": "delete", "id": self.id, "volume_ids": volume_ids, "delete_permanently": is_permanent});
        let reply = send("PUT", "/instances", Some(body))?;
        let refusal = match reply.status {
            207 => reply.parse::<Vec<ActionResult>>()?.into_iter().find(|it| it.status != "success").map(|it| it.error),
            400 | 403 | 404 if Complaint::of(&reply).message.contains("discontinue") => {
                Some(Some(Complaint::of(&reply).message))
            }
            _ if Complaint::of(&reply).is_of_absence() => None,
            _ => accepted(reply).map(|_| None)?,
        };
        match refusal.map(|reason| reason.unwrap_or("no reason given".into())) {
            // One that is still provisioning is among these, and can be deleted later.
            Some(reason) if !reason.contains("a discontinued instance") => {
                Err(Error::unavailable(format!("the machine is not deleted yet: {reason}")))
            }
            _ => Ok(()),
        }
    }
}

impl Volume {
    pub fn all() -> Result<Vec<Self>> {
        Ok(get::<Vec<Self>>("/volumes")?.into_iter().filter(|volume| volume.status != "deleted").collect())
    }

    fn mark(&self) -> &str {
        tag(&self.tags, MARK_TAG).or(self.name.as_deref()).unwrap_or_default()
    }

    pub fn item(&self) -> Item {
        let item = Item::new(format!("disk:{}", self.id), self.mark(), Status::Stopped);
        Item { kind: ItemKind::Disk, detail: self.status.clone(), ..item }
    }

    pub fn delete(id: &str) -> Result<()> {
        let reply = send("DELETE", &format!("/volumes/{}", uuid(id)?), Some(json!({"is_permanent": true})))?;
        match reply.status {
            _ if Complaint::of(&reply).is_of_absence() => Ok(()),
            // It is still attached, or on its way from that.
            400 | 409 => Err(Error::unavailable(reply.error(None).message)),
            _ => accepted(reply).map(drop),
        }
    }
}

pub enum Found {
    Instance(Instance),
    Disk(Volume),
    Nothing,
}

/// A resume whose reply was lost has made an instance of another id, and the disk leads to that.
pub fn find(machine: &Handle) -> Result<Found> {
    if let Some(instance) = Instance::fetch(&machine.id)? {
        return Ok(Found::Instance(instance));
    }
    let is_its = |volume: &Volume| !machine.mark.is_empty() && volume.mark() == machine.mark;
    let Some(volume) = Volume::all()?.into_iter().find(is_its) else { return Ok(Found::Nothing) };
    let holder = volume.instance_id.as_deref().filter(|id| *id != machine.id).map(Instance::fetch).transpose()?;
    match holder.flatten() {
        Some(instance) if instance.item().handle.mark == machine.mark => Ok(Found::Instance(instance)),
        _ => Ok(Found::Disk(volume)),
    }
}
