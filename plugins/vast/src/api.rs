//! Vast's API: requests, shapes, and what its refusals mean.

use std::net::{IpAddr, SocketAddr};

use berth_sdk::http::{Request, Response};
use berth_sdk::provider::{Item, Status};
use berth_sdk::{Error, ErrorKind, Result, Value, quote};
use serde::Deserialize;

pub const ORIGIN: &str = "https://console.vast.ai";
pub const KEY: &str = "VAST_API_KEY";

pub fn request(method: &str, path: &str) -> Result<Request> {
    let url = format!("{}/api{path}", berth_sdk::url_setting("endpoint", ORIGIN));
    Ok(Request::new(method, url).header("authorization", format!("Bearer {}", berth_sdk::secret(KEY)?)))
}

pub fn number(id: &str) -> Result<u64> {
    id.parse().map_err(|_| Error::invalid(format!("{} is not an id", quote(id))))
}

/// Any field may be missing.
#[derive(Default, Deserialize)]
pub struct Outcome {
    pub success: Option<bool>,
    pub new_contract: Option<u64>,
    error: Option<String>,
    msg: Option<String>,
}

impl Outcome {
    pub fn of(reply: &Response) -> Self {
        reply.parse().unwrap_or_default()
    }

    pub fn says(&self, words: &[&str]) -> bool {
        self.error.iter().chain(&self.msg).any(|text| words.iter().any(|word| text.contains(word)))
    }

    /// A bad key is a 404 too.
    pub fn is_gone(&self) -> bool {
        self.says(&["no_such_instance"]) || self.error.as_deref() == Some("not_found")
    }
}

pub fn accepted(reply: Response) -> Result<Response> {
    let outcome = Outcome::of(&reply);
    if reply.is_success() && outcome.success != Some(false) {
        return Ok(reply);
    }
    let error = reply.error(outcome.msg.as_deref());
    let (kind, help) = match reply.status {
        500.. => return Err(error),
        _ if outcome.says(&["no_such_ask"]) => return Err(Error { kind: ErrorKind::NoCapacity, ..error }),
        status if status == 401 || outcome.says(&["auth_error", "Invalid user key"]) => {
            (ErrorKind::Unauthorized, format!("store a valid key with `berth secret set {KEY}`"))
        }
        _ if outcome.says(&["insufficient_credit"]) => (ErrorKind::NoFunds, "add credit to the account".into()),
        _ if outcome.says(&["search_quota_exceeded"]) => {
            (ErrorKind::Other("search-quota".into()), "the quota of searches begins anew at midnight UTC".into())
        }
        410 => (ErrorKind::Unsupported, "Vast has retired this call; upgrade Berth".into()),
        _ => return Err(error),
    };
    Err(Error::new(kind, error.message).with_help(help))
}

#[derive(Deserialize)]
pub struct Instance {
    id: u64,
    label: Option<String>,
    actual_status: Option<String>,
    intended_status: Option<String>,
    cur_state: Option<String>,
    status_msg: Option<String>,
    public_ipaddr: Option<String>,
    dph_total: Option<f64>,
    #[serde(default)]
    ports: Value,
}

impl Instance {
    fn status(&self) -> Status {
        let has_broken = self.status_msg.as_ref().is_some_and(|text| text.contains("OCI runtime"));
        match (self.actual_status.as_deref(), self.intended_status.as_deref() == Some("stopped")) {
            (None | Some("stopped" | "exited" | "created"), true) => Status::Stopped,
            (Some("running" | "loading" | "rebooting"), true) => Status::Stopping,
            (Some("running"), _) => Status::Running,
            (Some("created"), _) if has_broken => Status::Failed,
            // One that is stopped and meant to run waits for its GPU, and is billed from whenever that comes free.
            (None | Some("loading" | "created" | "rebooting" | "stopped"), _) => Status::Starting,
            (Some("exited"), _) if self.cur_state.as_deref() == Some("stopped") => Status::Starting,
            (Some("exited" | "unknown" | "offline"), _) => Status::Failed,
            (Some(word), _) => Status::Other(word.into()),
        }
    }

    pub fn item(self) -> Item {
        let address = self.public_ipaddr.as_ref().and_then(|text| text.trim().parse::<IpAddr>().ok());
        let url = |(inner, outer): (&String, &Value)| {
            let outer = SocketAddr::new(address?, outer.pointer("/0/HostPort")?.as_str()?.parse().ok()?);
            Some((inner.strip_suffix("/tcp")?.parse().ok()?, format!("http://{outer}")))
        };
        let urls = self.ports.as_object().into_iter().flatten().filter_map(url).collect();
        let status = self.status();
        let words: Vec<String> = self.actual_status.into_iter().chain(self.status_msg).collect();
        let item = Item::new(self.id.to_string(), self.label.unwrap_or_default(), status);
        Item { detail: words.join(": ").trim().into(), price: self.dph_total, urls, ..item }
    }
}
