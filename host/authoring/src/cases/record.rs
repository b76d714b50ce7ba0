//! Writes a case's `host` and `expect` from a live run.
//!
//! Only the answers are kept from that run. Once they are scrubbed, the plugin is called again with made-up secrets,
//! and the case gets the calls and outcome of that. So nothing that a plugin derives from a secret is ever written.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use berth_job::Diagnostic;
use berth_sandbox::{HostServices, Plugin, PluginConfig, Target};
use serde_json::{Map, Value, json};
use toml_edit::DocumentMut;

use super::case::{Call, Case, Message, Step};
use super::layout;
use super::perform::{perform, perform_with};
use super::refusals::REFUSED;
use super::script::Script;
use super::scrub::Scrubber;
use super::shapes::tidy;
use super::tap::Tap;
use crate::files::{Result, read_text, write_file};

/// Tells a case that was recorded from one that was written by hand.
const MARK: &str = "# All below was written by `berth plugin test --record`.";

pub struct Recording {
    pub case: Case,
    /// The plugin, with the case's settings and grants, and with the real host behind it.
    pub plugin: Arc<Plugin>,
    path: PathBuf,
    tap: Tap,
}

fn in_case(path: &Path, mistake: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::invalid(format!("{}: {mistake}", path.display()), "the file was not changed")
}

/// Whether recording this case loses nothing that was written by hand, and does not rent or end a machine once more.
pub fn is_recordable(path: &Path) -> Result<bool> {
    let case = Case::read(path)?;
    let is_new = case.expect.is_none() && case.host.is_empty();
    let changes_a_cloud = matches!(case.call, Call::Create | Call::Stop | Call::Resume | Call::Terminate);
    Ok(is_new || (!changes_a_cloud && read_text(path)?.lines().any(|line| line == MARK)))
}

impl Recording {
    pub fn begin(plugin: &Plugin, path: &Path, real: Arc<dyn HostServices>) -> Result<Self> {
        let case = Case::read(path)?;
        let config =
            case.subject(&plugin.manifest).and(case.config(&plugin.manifest)).map_err(|it| in_case(path, it))?;
        for name in case.secrets.keys() {
            if real.secret(name).map_err(|cause| in_case(path, cause))?.is_none() {
                let message = format!("{}: the secret {name} is not set", path.display());
                return Err(Diagnostic::invalid(message, format!("run `berth secret set {name}`")));
            }
        }
        // The cache tells it from an installed plugin of its name by these.
        let config =
            PluginConfig { source: Some(String::new()), lineage: Some(format!("tried {}", plugin.digest)), ..config };
        let tap = Tap::new(real, &case);
        Ok(Self { plugin: plugin.with(config, Arc::new(tap.clone())), case, path: path.into(), tap })
    }

    /// Makes any call but `run`, which only a node can make. A probe goes to `service`.
    pub async fn call(&self, service: Option<std::net::SocketAddr>) -> Result<()> {
        let target = |address: std::net::SocketAddr| Target {
            address,
            is_proxied: false,
            authority: address.to_string(),
            connect_timeout: Duration::from_secs(5),
        };
        let port = match service {
            Some(address) => self.tap.port(target(address).port()),
            None if self.case.call == Call::Probe => {
                return Err(Diagnostic::invalid("a probe needs a service to look at", "add --service ADDRESS:PORT"));
            }
            None => Box::new(Script::empty()),
        };
        let performed = perform_with(&self.plugin, &self.case, &Script::empty(), port).await;
        performed.map(drop).map_err(|mistake| in_case(&self.path, mistake))
    }

    /// Writes the case. Returns the message of the error that the call ended in, if it did.
    pub async fn write(self, may_turn_into_failure: bool) -> Result<Option<String>> {
        let scrubber = self.scrubber()?;
        let path = &self.path;
        let text = scrubber.text(&read_text(path)?);
        let step = |(call, reply): &(&str, Message)| Step {
            expect: Map::from_iter([("call".into(), json!(call))]),
            reply: scrubbed(reply, &scrubber),
        };
        let host = self.tap.notes().answers.iter().map(step).collect();
        let case = Case { host, clock: vec![self.tap.time], ..Case::parse(&self.case.name, &text)? };
        let given = json!([case.input, case.global, case.settings]).to_string();
        if scrubber.text(&given) != given {
            return Err(in_case(path, "a secret in it is written with escapes, and cannot be replaced"));
        }
        let script = Script::strict(&case);
        let mut outcome = perform(&self.plugin, &case, &script).await.map_err(|mistake| in_case(path, mistake))?;
        if let Some(difference) = script.wrong_call().or(script.unused_step()) {
            return Err(in_case(path, format!("with made-up secrets, the plugin acts differently: {difference}")));
        }
        let error = outcome.pointer("/error/message").and_then(Value::as_str).map(String::from);
        let had_succeeded = self.case.expect.as_ref().is_some_and(|expected| !expected.contains_key("error"));
        if let Some(error) = error.as_ref().filter(|_| had_succeeded && !may_turn_into_failure) {
            let message = format!("{}: the call that it has as a success now fails: {error}", path.display());
            return Err(Diagnostic::failed(message, "the file was not changed; to record the failure, name the file"));
        }
        let steps = self.readable_steps(&case, &outcome, &script.calls()).await;
        // What a node would refuse must fail the case, and not become what it expects.
        outcome.as_object_mut().map(|outcome| outcome.shift_remove(REFUSED));
        let mut document: DocumentMut = text.parse().map_err(|cause| in_case(path, cause))?;
        document.retain(|key, _| !matches!(key, "expect" | "host" | "clock"));
        if script.has_told_time() {
            let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + self.tap.time);
            document.insert("clock", toml_edit::value(time.to_string()));
        }
        let given = document.to_string().replace(MARK, "");
        let mut text =
            format!("{}\n\n{MARK}\n[expect]\n{}", given.trim_end(), layout::table("expect", &tidy(&outcome)));
        for (call, step) in script.calls().iter().zip(&steps) {
            text += "\n[[host]]\n";
            text += &layout::entry("expect", &layout::call(call));
            text += &layout::entry("reply", &tidy(&json!(step.reply)));
        }
        write_file(path, text)?;
        Ok(error)
    }

    /// The case's steps with their JSON replies indented, unless the plugin acts differently then, as when it hashes one.
    async fn readable_steps(&self, case: &Case, outcome: &Value, calls: &[Value]) -> Vec<Step> {
        let mut readable = case.clone();
        for Step { reply, .. } in &mut readable.host {
            if let Some(indented) = reply.body.as_deref().and_then(layout::indented_json) {
                reply.body = Some(indented);
                reply.headers.remove("content-length");
            }
        }
        let script = Script::strict(&readable);
        let is_same = perform(&self.plugin, &readable, &script).await.is_ok_and(|other| other == *outcome);
        if is_same && script.calls() == calls { readable.host } else { case.host.clone() }
    }

    fn scrubber(&self) -> Result<Scrubber> {
        let mut scrubber = Scrubber::new().map_err(|cause| in_case(&self.path, cause))?;
        let notes = self.tap.notes();
        for (name, stand_in) in &self.case.secrets {
            match notes.secrets.get(name) {
                Some(real) if real == stand_in => {
                    return Err(in_case(
                        &self.path,
                        format!("`secrets.{name}` is the real value, and must be made up"),
                    ));
                }
                Some(real) => scrubber.hide(real, stand_in),
                None => {}
            }
        }
        let case = &self.case;
        let answers = notes.answers.iter().map(|(_, answer)| answer);
        scrubber.search_json(&json!([case.input, case.global, case.settings, case.context]), false);
        for message in answers.chain(&case.request).chain(&case.response) {
            message.headers.iter().for_each(|(name, value)| scrubber.search_header(name, value));
            message.body.iter().chain(&message.url).for_each(|text| scrubber.search_text(text));
        }
        notes.sent_headers.iter().for_each(|(name, value)| scrubber.search_header(name, value));
        Ok(scrubber)
    }
}

fn scrubbed(message: &Message, scrubber: &Scrubber) -> Message {
    let Message { body, body_base64, .. } = Message::of_bytes(&scrubber.bytes(&message.bytes()));
    let mut headers = message.headers.clone();
    headers.values_mut().for_each(|value| *value = scrubber.text(value));
    // Without a body, `content-length` is the file's size. With one, scrubbing may have made it untrue.
    if message.body != body {
        headers.remove("content-length");
    }
    Message { headers, body, body_base64, error: message.error.as_ref().map(|it| scrubber.text(it)), ..message.clone() }
}
