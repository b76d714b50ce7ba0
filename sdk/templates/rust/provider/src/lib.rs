//! The cloud `plugin-name`. Its API is made up: put your vendor's in its place. `wit/provider.wit` has the rules.

use berth_sdk::http::Request;
use berth_sdk::provider::{Handle, Item, Offer, Order, Page, Provider, Query, Status, plain_id, send_unrepeatable};
use berth_sdk::{Error, Manifest, Result, Value, json};

const API: &str = "https://api.cloud.example";
const KEY: &str = "CLOUD_API_KEY";

struct Plugin;

fn request(method: &str, path: &str) -> Result<Request> {
    let key = berth_sdk::secret(KEY)?;
    Ok(Request::new(method, format!("{API}{path}")).header("authorization", format!("Bearer {key}")))
}

fn about(machine: &Handle, method: &str, action: &str) -> Result<Request> {
    request(method, &format!("/machines/{}{action}", plain_id(&machine.id)?))
}

/// A reply of another shape must not pass for an empty one.
fn field<'a, T>(reply: &'a Value, key: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<T> {
    reply.get(key).and_then(read).ok_or_else(|| Error::unavailable(format!("the reply has no `{key}`")))
}

fn item(machine: &Value) -> Result<Item> {
    let status = match field(machine, "state", Value::as_str)? {
        "starting" => Status::Starting,
        "running" => Status::Running,
        "stopped" => Status::Stopped,
        word => Status::Other(word.into()),
    };
    Ok(Item::new(field(machine, "id", Value::as_str)?, field(machine, "name", Value::as_str)?, status))
}

impl Provider for Plugin {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("plugin-name").provider("plugin-name").wants_http(API).wants_secret(KEY)
    }

    fn offers(query: &Query) -> Result<Vec<Offer>> {
        if query.needs_engine {
            return Ok(Vec::new());
        }
        let offer = |it: &Value| {
            let (id, gpu) = (field(it, "id", Value::as_str)?, field(it, "gpu", Value::as_str)?);
            Ok(Offer::new(query, id, gpu, field(it, "price", Value::as_f64)?))
        };
        let reply = request("GET", "/offers")?.send()?.ok()?.json()?;
        field(&reply, "offers", Value::as_array)?.iter().map(offer).collect()
    }

    fn create(order: &Order) -> Result<String> {
        let env = Value::from_iter(order.env.iter().cloned());
        let body = json!({"name": order.mark, "offer": order.offer, "image": order.image, "env": env});
        let reply = send_unrepeatable(&request("POST", "/machines")?.json(&body))?;
        let is_refusal = (400..500).contains(&reply.status) && reply.status != 408;
        let id = reply.ok().and_then(|reply| field(&reply.json()?, "id", Value::as_str).map(String::from));
        id.map_err(|error| if is_refusal { error } else { error.outcome_unknown() })
    }

    fn read(machine: &Handle) -> Result<Item> {
        let reply = about(machine, "GET", "")?.send()?;
        if reply.status == 404 { Ok(Item::gone(machine)) } else { item(&reply.ok()?.json()?) }
    }

    fn list_page(_cursor: Option<&str>) -> Result<Page> {
        let reply = request("GET", "/machines")?.send()?.ok()?.json()?;
        let items = field(&reply, "machines", Value::as_array)?.iter().map(item).collect::<Result<_>>()?;
        Ok(Page { items, next: None })
    }

    fn stop(machine: &Handle) -> Result<()> {
        about(machine, "POST", "/stop")?.send()?.ok().map(drop)
    }

    fn resume(machine: &Handle, _: &Order) -> Result<String> {
        about(machine, "POST", "/start")?.send()?.ok().map(|_| machine.id.clone())
    }

    fn terminate(target: &Handle) -> Result<()> {
        let reply = about(target, "DELETE", "")?.send()?;
        if reply.status == 404 { Ok(()) } else { reply.ok().map(drop) }
    }
}

berth_sdk::provider_plugin!(Plugin);
