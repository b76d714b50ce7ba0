//! `berth plugin list` and `berth plugin inspect`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use berth_authoring::cases::Script;
use berth_job::{Diagnostic, quote};
use berth_plugins::{Grant, PluginReport, Proposal, Succession, entry_named};
use berth_provenance::one_line;
use berth_sandbox::Kind;
use serde_json::{Value, json};

use super::add::{fetch, login};
use super::loading::{open, sandbox};
use super::provenance;
use super::sign::public_key;
use crate::args::{Global, InspectPlugin};
use crate::client::{self, Subject};
use crate::display::{Spinner, indented, report, table};
use crate::exit::Exit;
use crate::setup::Setup;

const MAX_SOURCE_WIDTH: usize = 48;

fn types(it: &PluginReport) -> String {
    it.types.iter().map(|it| format!("{} ({})", it.name, it.kind)).collect::<Vec<_>>().join(", ")
}

fn trouble(it: &PluginReport) -> Option<String> {
    Some(Diagnostic::invalid(it.reason.as_ref()?, it.help.as_deref().unwrap_or_default()).to_string())
}

/// The line of one plugin in the list, and the note below it. It reads JSON, since that is what another node gives.
fn list_entry(plugin: &Value) -> ([String; 5], Option<String>) {
    let text = |of: &Value, key: &str| of.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
    let types = plugin.get("types").and_then(Value::as_array).into_iter().flatten();
    let types = Vec::from_iter(types.map(|it| format!("{} ({})", text(it, "name"), text(it, "kind")))).join(", ");
    let source = console::truncate_str(&text(plugin, "source"), MAX_SOURCE_WIDTH, "…").into();
    let reason = Some(text(plugin, "reason")).filter(|reason| !reason.is_empty());
    let note = reason.map(|reason| Diagnostic::invalid(reason, text(plugin, "help")).to_string());
    ([text(plugin, "name"), text(plugin, "version"), text(plugin, "state"), source, types], note)
}

pub async fn list(global: &Global) -> Result<Exit, Diagnostic> {
    let all = match client::remote(global, Subject::Node).await? {
        Some(client) => client.plugins().await?,
        None => {
            let reports = PluginReport::of_all(&Setup::load(global)?.plugins_quietly().await?).await;
            reports.iter().map(|report| json!(report)).collect()
        }
    };
    let head = ["NAME", "VERSION", "STATE", "SOURCE", "TYPES"].map(String::from);
    let (rows, notes): (Vec<_>, Vec<_>) = [(head, None)].into_iter().chain(all.iter().map(list_entry)).unzip();
    let line =
        |(line, note): (String, Option<String>)| note.iter().fold(line, |it, note| it + "\n  " + &indented(note, "  "));
    let text = table(&rows).into_iter().zip(notes).map(line).collect::<Vec<_>>().join("\n");
    report(global.json, &all, &text).map(|()| Exit::Success)
}

/// The report on a component that is not installed.
async fn examine_source(global: &Global, options: &InspectPlugin) -> Result<PluginReport, Diagnostic> {
    let source = &options.plugin;
    let setup = Setup::load(global);
    // A file can be inspected though berth.toml has a mistake.
    let config = setup.as_ref().map(|setup| setup.config.clone()).unwrap_or_default();
    let (plugin, source) = if source.contains("://") {
        let fetched = fetch(&setup?, source, login(options.username.as_deref())?.as_ref()).await?;
        let _progress = Spinner::start("compiling the plugin");
        let plugin = berth_plugins::compile(&sandbox(global)?, Arc::new(Script::empty()), &fetched.component).await?;
        (plugin, fetched.remote.unwrap_or_default())
    } else {
        (open(&sandbox(global)?, Path::new(source)).await?, source.clone())
    };
    let described = PluginReport::of(&plugin.name, &Default::default(), Ok(&plugin));
    let of_table = config.plugins.get(&plugin.name).and_then(|table| table.key.clone());
    let keys = Vec::from_iter(config.trust.plugin_keys.into_iter().flatten().chain(of_table));
    Ok(PluginReport { state: "not installed", source, ..described.trusting(&keys) })
}

pub async fn inspect(global: &Global, options: &InspectPlugin) -> Result<Exit, Diagnostic> {
    let key = options.key.as_deref().map(public_key).transpose()?;
    let described = if options.plugin.contains(['/', '.']) {
        examine_source(global, options).await?
    } else {
        let plugins = Setup::load(global)?.plugins_quietly().await?;
        PluginReport::of_entry(&plugins, entry_named(&plugins, &options.plugin)?).await
    };
    if let Some(key) = key.as_ref().filter(|key| described.signature.as_ref().is_none_or(|it| it.key != **key)) {
        let message = format!("{} is not signed by {}", quote(&described.name), key.fingerprint());
        return Err(Diagnostic::invalid(message, "inspect it without --key to see who has signed it"));
    }
    let described = described.trusting(key.as_slice());
    let it = &described;
    let limits =
        it.limits.as_object().into_iter().flatten().filter_map(|(key, it)| Some(format!("{key} {}", it.as_str()?)));
    let grant = |it: &Grant| {
        let verdict = match (it.asked, it.given) {
            (true, true) => "asked for, and given",
            (true, false) => "asked for, and NOT given",
            _ => "given, and not asked for",
        };
        [format!("{} {}", it.kind, it.name), verdict.into()]
    };
    let fields = [
        (
            "state",
            Vec::from_iter(
                [it.state.into()].into_iter().chain(trouble(it).iter().flat_map(|it| it.lines().map(String::from))),
            ),
        ),
        ("source", vec![it.source.clone()]),
        ("digest", Vec::from_iter(it.digest.clone().map(|digest| digest + if it.pinned { ", pinned" } else { "" }))),
        ("WIT", Vec::from_iter(it.wit_version.as_ref().map(|version| format!("berth:plugin@{version}")))),
        ("types", vec![types(it)]),
        ("grants", or_none(table(&Vec::from_iter(it.grants.iter().map(grant))))),
        ("settings", settings(it)),
        ("limits", vec![limits.collect::<Vec<_>>().join(", ")]),
        ("imports", packages(&it.imports)),
        ("exports", packages(&it.exports)),
    ];
    report(global.json, it, &sheet(it, &fields)).map(|()| Exit::Success)
}

/// The text that describes a plugin and its grants, for the operator to agree to.
pub(super) fn offer(it: &PluginReport, proposal: &Proposal) -> String {
    let meaning = |grant: &Grant| {
        let deed = match (grant.kind, grant.name.strip_prefix("setting:")) {
            ("secret", _) => format!("read the secret {}, or the variable of that name", grant.name),
            (_, Some(setting)) => format!("connect to the URL that you give its setting {}", quote(setting)),
            _ if grant.name == "public" => "connect to ANY public address".into(),
            _ if grant.name.contains('*') => format!("connect to {}, at public addresses", grant.name),
            _ if berth_net::parse_url(&grant.name).is_ok_and(|url| berth_net::is_plainly_private(&url)) => {
                format!("connect to {}, which is on THIS MACHINE OR ITS NETWORK", grant.name)
            }
            _ => format!("connect to {}, at whatever address that name has, private ones too", grant.name),
        };
        deed + if grant.asked { "" } else { " (berth.toml grants this already)" }
    };
    let is_operation = it.types.iter().any(|it| it.kind == Kind::Operation);
    let containers = is_operation.then(|| "start containers for the jobs that use it, as `container/run` does".into());
    let is_notifier = it.types.iter().any(|it| it.kind == Kind::Notifier);
    let of_tables = is_notifier.then(|| "use the URL and the secrets of each `[[notify]]` table that names it".into());
    let is_admission = it.types.iter().any(|it| it.kind == Kind::Admission);
    let admission = is_admission.then(|| "see EVERY job that comes to this node, and refuse any of them".into());
    let of_kinds = [containers, of_tables, admission].into_iter().flatten();
    let deeds = it.grants.iter().filter(|grant| grant.given).map(meaning).chain(of_kinds).collect();
    let Proposal { succession, change, .. } = proposal;
    let old_version = change.old_version.as_deref().unwrap_or("a version that cannot be loaded");
    let versions = format!("{old_version} -> {}", proposal.plugin.manifest.version);
    let numbers = [old_version, &proposal.plugin.manifest.version].map(semver::Version::parse);
    let is_older = matches!(numbers, [Ok(old), Ok(new)] if new.cmp_precedence(&old).is_lt());
    let other = if change.settings.is_empty() { "" } else { "other " };
    let when = |case: Succession, line: String| Vec::from_iter((*succession == case).then_some(line));
    let former = format!("the plugin that is called {} now, and gets none of its grants or settings", quote(&it.name));
    let differences = |lines: Vec<String>| if *succession == Succession::First { Vec::new() } else { lines };
    let or_nothing = |lines: &[String]| if lines.is_empty() { vec!["nothing".into()] } else { lines.to_vec() };
    let replaced = it.replaces.iter().map(|name| quote(name));
    let fields = [
        ("key", Vec::from_iter(provenance::key_change(proposal))),
        ("digest", Vec::from_iter(it.digest.clone())),
        ("types", vec![types(it)]),
        ("note", Vec::from_iter(it.reason.clone())),
        (
            if is_older { "DOWNGRADES" } else { "upgrades" },
            when(Succession::Upgrade, format!("{versions}, and keeps its {other}settings")),
        ),
        ("goes back", when(Succession::Rollback, format!("{versions}, with the grants and settings that it had"))),
        ("replaces", when(Succession::Replacement, former).into_iter().chain(replaced).collect()),
        ("ends", change.ended_rules.iter().map(|name| format!("your ADMISSION RULE {}", quote(name))).collect()),
        ("settings", settings(it)),
        ("changes", differences(change.settings.iter().map(|key| format!("the setting {}", quote(key))).collect())),
        ("it gains", differences(or_nothing(&change.gained))),
        ("it loses", differences(or_nothing(&change.lost))),
        (
            "it may",
            or_none(deeds)
                .into_iter()
                .map(|it| if it == "none" { "use no network and no secret".into() } else { it })
                .collect(),
        ),
    ];
    sheet(it, &fields)
}

fn or_none(lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() { vec!["none".into()] } else { lines }
}

fn settings(it: &PluginReport) -> Vec<String> {
    let rows = it
        .settings
        .iter()
        .map(|it| [one_line(&it.name), if it.set { "set" } else { "not set" }.into(), one_line(&it.description)]);
    table(&Vec::from_iter(rows))
}

/// A line for each package, with its interfaces.
fn packages(interfaces: &[String]) -> Vec<String> {
    let mut packages: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for full in interfaces {
        let (name, version) =
            full.split_once('@').map_or((full.as_str(), String::new()), |(name, it)| (name, format!("@{it}")));
        let (package, interface) = name.split_once('/').unwrap_or(("other", name));
        packages.entry(format!("{package}{version}")).or_default().push(interface);
    }
    table(&Vec::from_iter(packages.into_iter().map(|(package, interfaces)| [package, interfaces.join(", ")])))
}

fn sheet(it: &PluginReport, fields: &[(&str, Vec<String>)]) -> String {
    let title = [Some(format!("plugin `{}`", it.name)), it.version.clone()].into_iter().flatten().collect::<Vec<_>>();
    let summary = it.summary.as_ref().map(|summary| format!(": {}", one_line(summary)));
    let provenance = provenance::fields(it);
    let rows = provenance.iter().chain(fields).flat_map(|(label, lines)| {
        let labels = [format!("  {label}")].into_iter().chain(std::iter::repeat(String::new()));
        labels.zip(lines.iter().filter(|line| !line.is_empty())).map(|(label, line)| [label, line.clone()])
    });
    let title = crate::display::printable(&(title.join(" ") + &summary.unwrap_or_default()));
    [vec![title], table(&Vec::from_iter(rows))].concat().join("\n")
}
