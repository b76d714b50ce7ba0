//! How a confidential job gets its real definition, and how its result reaches its owner.

use berth_fields::Field;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logistics {
    /// The definition, from the owner to the node.
    pub send: Option<Transport>,
    /// The result, from the node to the owner.
    pub receive: Option<Transport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Transport {
    /// The node calls this endpoint.
    Api(String),
    /// The owner calls the node.
    ApiListen,
}

impl Logistics {
    pub(crate) fn read(field: &Field<'_>) -> Option<Self> {
        let logistics = field.object(&["send", "receive"])?;
        let [send, receive] = ["send", "receive"].map(|side| read_way(&logistics.get(side)?));
        Some(Self { send, receive })
    }
}

fn read_way(field: &Field<'_>) -> Option<Transport> {
    let side = field.object(&["type", "args"])?;
    let kind = side.require("type").and_then(|kind| kind.one_of(&["api", "api-listen"]));
    let endpoint = side.require("args")?.object(&["endpoint"])?.text("endpoint").unwrap_or_default();
    if kind? == "api-listen" {
        return Some(Transport::ApiListen);
    }
    if endpoint.is_empty() {
        field.warn("`api` has no endpoint to call, and will fail", "add `args.endpoint`, or use `api-listen`");
    }
    Some(Transport::Api(endpoint.into()))
}
