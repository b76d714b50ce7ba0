//! `verda`: virtual machines that run the container with Docker. An offer's id is `INSTANCE TYPE@LOCATION`.
//!
//! A machine that is shut down is billed in full. So a stop deletes it and keeps its disk, and a resume makes another.

mod api;
mod catalog;
mod machine;
mod startup;

use berth_sdk::provider::{Handle, Item, ItemKind, Offer, Order, Page, Provider, Query, Status};
use berth_sdk::{Error, ErrorKind, Manifest, Result, Value, json};

use crate::api::{Complaint, accepted, create_instance, get, send, uuid};
use crate::machine::{Found, Instance, MARK_TAG, PORTS_TAG, Volume, find};

struct Verda;

fn type_and_location(order: &Order) -> Result<(&str, &str)> {
    order.offer.rsplit_once('@').ok_or_else(|| Error::invalid("the offer is not Verda's"))
}

/// `image` is an OS image, with a new `disk`; or the id of a kept disk.
fn launch(order: &Order, location: &str, image: &str, disk: Option<Value>) -> Result<String> {
    let (script, keys) = startup::prepare(order)?;
    let ports = order.ports.iter().map(u16::to_string).collect::<Vec<_>>().join("-");
    let tags = [(MARK_TAG, &order.mark), (PORTS_TAG, &ports)].into_iter().filter(|(_, value)| !value.is_empty());
    let fields = [
        ("instance_type", json!(type_and_location(order)?.0)),
        ("location_code", json!(location)),
        ("image", json!(image)),
        ("hostname", json!(order.mark)),
        ("description", json!("Berth worker")),
        ("contract", json!("PAY_AS_YOU_GO")),
        ("ssh_key_ids", json!(keys)),
        ("startup_script_id", json!(script)),
        ("tags", tags.map(|(key, value)| json!({"key": key, "value": value})).collect()),
    ];
    create_instance(&fields.into_iter().chain(disk.map(|disk| ("os_volume", disk))).collect())
}

fn remove(path: &str, id: &str) -> Result<()> {
    let reply = send("DELETE", &format!("{path}/{}", uuid(id)?), None)?;
    if Complaint::of(&reply).is_of_absence() { Ok(()) } else { accepted(reply).map(drop) }
}

impl Provider for Verda {
    fn manifest() -> Manifest {
        let manifest = berth_sdk::manifest!("verda").provider("verda").wants_http(api::ORIGIN);
        let manifest = manifest.wants_secret(api::CLIENT_ID).wants_secret(api::CLIENT_SECRET);
        manifest.setting("endpoint", "An origin to use in place of api.verda.com")
    }

    fn offers(query: &Query) -> Result<Vec<Offer>> {
        catalog::offers(query)
    }

    fn create(order: &Order) -> Result<String> {
        let (instance_type, location) = type_and_location(order)?;
        let image = catalog::image_for(instance_type, location, &order.query)?;
        let tags = json!([{"key": MARK_TAG, "value": order.mark}]);
        launch(order, location, &image, Some(json!({"name": order.mark, "size": order.query.disk_gb, "tags": tags})))
    }

    fn read(machine: &Handle) -> Result<Item> {
        Ok(match find(machine)? {
            Found::Instance(instance) => instance.item(),
            Found::Disk(volume) => {
                let status = if volume.status == "detached" { Status::Stopped } else { Status::Stopping };
                Item {
                    detail: format!("its disk is {}", volume.status),
                    ..Item::new(&machine.id, &machine.mark, status)
                }
            }
            Found::Nothing => Item::gone(machine),
        })
    }

    fn list_page(cursor: Option<&str>) -> Result<Page> {
        let stored = |kind: &str, all: Vec<startup::Stored>| {
            let item = |it: startup::Stored| Item::new(format!("{kind}:{}", it.id), it.name, Status::Stopped);
            all.into_iter().map(|it| Item { kind: ItemKind::Other(kind.into()), ..item(it) }).collect()
        };
        let (items, next) = match cursor {
            None => (get::<Vec<Instance>>("/instances")?.iter().map(Instance::item).collect(), Some("disks")),
            Some("disks") => (Volume::all()?.iter().map(Volume::item).collect(), Some("scripts")),
            Some("scripts") => (stored("script", startup::scripts()?), Some("keys")),
            Some(_) => (stored("key", startup::keys()?), None),
        };
        Ok(Page { items, next: next.map(Into::into) })
    }

    fn stop(machine: &Handle) -> Result<()> {
        if let Found::Instance(instance) = find(machine)? { instance.delete(&[]) } else { Ok(()) }
    }

    fn resume(machine: &Handle, order: &Order) -> Result<String> {
        match find(machine)? {
            Found::Instance(instance) => Ok(instance.item().handle.id),
            Found::Disk(disk) if disk.status == "detached" => launch(order, &disk.location, &disk.id, None),
            Found::Disk(disk) => Err(Error::unavailable(format!("its disk is still {}", disk.status))),
            Found::Nothing => Err(Error::new(ErrorKind::NotFound, "its disk is gone")),
        }
    }

    fn terminate(target: &Handle) -> Result<()> {
        match target.id.split_once(':') {
            Some(("disk", id)) => Volume::delete(id),
            Some(("script", id)) => remove("/scripts", id),
            Some(("key", id)) => remove("/ssh-keys", id),
            _ => match find(target)? {
                // Any other disk is one that somebody attached, and is only detached.
                Found::Instance(instance) => instance.delete(instance.os_volume_id.as_slice()),
                Found::Disk(disk) => Volume::delete(&disk.id),
                Found::Nothing => Ok(()),
            },
        }
    }
}

berth_sdk::provider_plugin!(Verda);
