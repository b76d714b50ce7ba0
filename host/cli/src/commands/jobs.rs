//! `berth jobs`.

use berth_client::replies::{JobSummary, Placement};
use berth_client::{JobDetail, LogItem, LogQuery, NodeClient};
use berth_job::filter::{JobFilter, StateFilter};
use berth_job::money::Earnings;
use berth_job::state::OpState;
use berth_job::{Diagnostic, labels};

use crate::args::{Fleet, Global, Jobs, Place};
use crate::client::{self, Subject};
use crate::display::{self, Stream, print_json, print_line, printable};
use crate::exit::Exit;
use crate::setup::Setup;

/// How much of the end of a failed op's log is shown, and for how many ops.
const LAST_LINES: u64 = 10;
const MAX_LINE_WIDTH: usize = 300;
const MAX_FAILED_OPS: usize = 3;

pub async fn jobs(global: &Global, options: &Jobs) -> Result<Exit, Diagnostic> {
    let (id, place) = match id_after_flag(global, options)? {
        Some(id) => (Some(id), &Place { fleet: Fleet { nats: Some(None) }, worker: None }),
        None => (options.id.as_deref(), &options.place),
    };
    let target = client::choose(global, place, id.map_or(Subject::Node, Subject::Job)).await?;
    let client = target.client();
    match id {
        Some(word) if global.json => print_json(&client.document(&client.find(word).await?).await?),
        Some(word) => print_line(&describe(client, &client.find(word).await?).await?),
        None => list(global, options, client).await,
    }
    .map(|()| Exit::Success)
}

/// The id in `berth jobs --nats ID`. The command needs no id, so the word counts as one only if it looks like one and
/// `work.nats` names the server.
fn id_after_flag<'a>(global: &Global, options: &'a Jobs) -> Result<Option<&'a str>, Diagnostic> {
    let Some(Some(word)) = &options.place.fleet.nats else { return Ok(None) };
    let looks_like_id = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    Ok((options.id.is_none() && looks_like_id && Setup::load(global)?.config.work.nats.is_some()).then_some(word))
}

async fn describe(client: &dyn NodeClient, job: &str) -> Result<String, Diagnostic> {
    let JobDetail { flow, facts, ops, timeline, placement, payment } = client.detail(job).await?;
    let mut text = format!("{}\n{}", display::summary(&flow, &ops, Stream::Output), display::facts(&facts));
    if !flow.plugins.is_empty() {
        let plugins = Vec::from_iter(flow.plugins.iter().map(|plugin| format!("{} {}", plugin.name, plugin.version)));
        text += &format!("\nplugins {}", printable(&plugins.join(", ")));
    }
    match placement {
        Some(Placement { node: Some(node), node_name, attempt, id_on_node, .. }) => {
            text += &format!("\nattempt {attempt}, on node {}", printable(&node));
            text.extend(node_name.map(|name| format!(" ({})", printable(&name))));
            if id_on_node != flow.id {
                text += &format!(", where its id is {}", printable(&id_on_node));
            }
        }
        Some(Placement { attempt: attempt @ 1.., .. }) => {
            text += &format!("\nits node handed it back to the queue during attempt {attempt}");
        }
        _ => {}
    }
    text.extend(payment.map(|payment| format!("\n{}", display::payment(&payment))));
    for op in ops.iter().filter(|op| op.failure().is_some()).take(MAX_FAILED_OPS) {
        // The rest is worth showing even if the log is damaged.
        text += &last_lines(client, job, op).await.unwrap_or_else(|error| format!("\n\n{}", printable(&error.message)));
    }
    Ok(text + &display::timeline(&timeline).map(|timeline| format!("\n\n{timeline}")).unwrap_or_default())
}

/// The end of an op's log under a heading, or nothing if it printed nothing.
async fn last_lines(client: &dyn NodeClient, job: &str, op: &OpState) -> Result<String, Diagnostic> {
    let query = LogQuery { op: Some(op.operation_id.clone()), tail: Some(LAST_LINES), ..LogQuery::default() };
    let mut logs = client.logs(job, &query).await?;
    let mut joiner = berth_store::lines::LineJoiner::default();
    let mut lines = String::new();
    let mut add = |chunk: berth_store::log::Chunk| {
        let shown = chunk.entries().map(display::shown_line);
        lines.extend(shown.map(|line| format!("\n  {}", console::truncate_str(&line, MAX_LINE_WIDTH, "…"))));
    };
    while let Some(item) = logs.next().await? {
        if let LogItem::Output { chunk, .. } = item {
            joiner.add(chunk).into_iter().for_each(&mut add);
        }
    }
    std::iter::from_fn(|| joiner.take_unfinished()).for_each(add);
    Ok(if lines.is_empty() { lines } else { format!("\n\nthe last lines of {}:{lines}", printable(&op.operation_id)) })
}

async fn list(global: &Global, options: &Jobs, client: &dyn NodeClient) -> Result<(), Diagnostic> {
    let mut states = StateFilter::ALL.into_iter().zip([options.queued, options.running, options.failed]);
    let filter = JobFilter {
        state: states.find_map(|(state, is_asked)| is_asked.then_some(state)),
        since: options.since,
        owner: options.owner.clone(),
        labels: labels::parse(&options.label)?,
        name: options.name.clone(),
        text: options.search.clone(),
        id_prefix: None,
    };
    filter.check()?;
    let jobs = client.list(&filter, options.limit as usize).await?;
    if global.json {
        return print_json(&jobs);
    }
    let has_queued = jobs.iter().any(|job| job.flow.outcome.is_none() && job.flow.is_unstarted());
    let usual_wait = if has_queued { client.usual_wait().await } else { "" };
    print_line(&match client.options() {
        _ if !jobs.is_empty() => {
            display::job_list(&jobs, &client.node_name(), usual_wait) + &totals(&jobs, client).await?
        }
        _ if filter != JobFilter::default() || options.limit == 0 => "no job matches".into(),
        options if options.is_empty() => "no jobs yet; start one with `berth run FILE`".into(),
        options => format!("no jobs yet; queue one with `berth submit FILE{options}`"),
    })
}

/// The lines below a list that has a market's jobs.
async fn totals(jobs: &[JobSummary], client: &dyn NodeClient) -> Result<String, Diagnostic> {
    if jobs.iter().all(|job| job.payment.is_none()) {
        return Ok(String::new());
    }
    let line = |totals: &Earnings| format!("\nin all on {}: {}", printable(&totals.network), display::earnings(totals));
    Ok(format!("\n{}", String::from_iter(client.earnings().await?.iter().map(line))))
}
