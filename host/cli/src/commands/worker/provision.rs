//! `berth worker offers` and `berth worker provision`.

use berth_job::units::Span;
use berth_job::{Code, Diagnostic};
use berth_workers::{Profile, Quote, Worker, WorkerManager};

use super::output::{show, warn_of_plain_http};
use super::reaper;
use super::session::{attach, manager, undoably};
use crate::args::Global;
use crate::display::{print_error_stream, printable, report, warn, workers as text};
use crate::{prompt, setup};

const NO_OFFER: &str = "no cloud offers such a machine now";

async fn quotes(manager: &WorkerManager, profile: &Profile) -> Result<Vec<Quote>, Diagnostic> {
    let market = manager.offers(profile).await?;
    market.failures.iter().for_each(|error| warn(&format!("one cloud's offers are missing: {error}")));
    Ok(market.quotes)
}

pub async fn offers(global: &Global, wish: &Profile, limit: usize) -> Result<(), Diagnostic> {
    let mut quotes = quotes(&manager(global).await?, wish).await?;
    let hidden = quotes.drain(limit.min(quotes.len())..).count();
    let more = if hidden > 0 { format!("\nand {hidden} more; --limit shows them") } else { String::new() };
    let text = if quotes.is_empty() && hidden == 0 { NO_OFFER.into() } else { text::quotes(&quotes) + &more };
    report(global.json, &quotes, &text)
}

fn explain_limits(profile: &Profile, name: &str) {
    if let Some(idle) = profile.idle_seconds.map(Span::seconds) {
        print_error_stream(&match profile.is_node {
            true => format!("it is stopped after {idle} without a job"),
            false => format!(
                "it is stopped after {idle} unless `berth worker touch {name}` or POST /workers/{name}/touch says that \
                 it is in use: Berth cannot see what this image does"
            ),
        });
    }
    if let Some(lifetime) = profile.lifetime_seconds.map(Span::seconds) {
        print_error_stream(&format!("it is terminated, with its disk, after {lifetime}"));
    }
    print_error_stream(match profile.idle_seconds.or(profile.lifetime_seconds) {
        Some(_) => {
            "a reaper in the background enforces that while this machine is on; after a reboot, run `berth worker list`"
        }
        None => "it has no idle or lifetime limit, and is billed until you terminate it",
    });
}

pub async fn provision(
    global: &Global,
    profile: &str,
    name: Option<&str>,
    attaches: bool,
    yes: bool,
) -> Result<(), Diagnostic> {
    let manager = manager(global).await?;
    let profile = manager.registry.profile(profile)?;
    let name = manager.new_name(&profile, name)?;
    let quotes = quotes(&manager, &profile).await?;
    if quotes.is_empty() {
        let help = if profile.is_node { "a node needs a cloud of virtual machines; " } else { "" };
        return Err(Diagnostic::invalid(NO_OFFER, format!("{help}`berth worker offers` shows what there is"))
            .with_code(Code::Failed));
    }
    let mut agreed = None;
    let mut unheard = None;
    let agree = async |quote: &Quote| {
        print_error_stream(&printable(&format!("{name}: {}", text::quote(quote))));
        if agreed.is_none() {
            explain_limits(&profile, &name);
        }
        if !yes && agreed.is_none_or(|price| quote.offer.price > price) {
            let asking = tokio::task::spawn_blocking(|| prompt::confirm("Rent it?"));
            match manager.cancel.run_until_cancelled(asking).await {
                Some(Ok(Ok(true))) => {}
                answer => {
                    unheard = answer.and_then(Result::ok).and_then(Result::err);
                    return false;
                }
            }
        }
        agreed = Some(quote.offer.price);
        true
    };
    let home = setup::home(global)?;
    // Start a reaper even beside a daemon, which may be stopped or may lack this command's variables.
    let start_reaper = |worker: &Worker| tokio::task::block_in_place(|| reaper::start_for(&home, worker));
    let Some(worker) = undoably(&manager, manager.provision(&profile, &name, &quotes, agree, start_reaper)).await?
    else {
        let declined = Diagnostic::invalid("nothing was rented", "`berth worker offers` shows what there is");
        return Err(unheard.unwrap_or(if manager.cancel.is_cancelled() {
            declined.with_code(Code::Interrupted)
        } else {
            declined.with_code(Code::Failed)
        }));
    };
    warn_of_plain_http(&worker);
    show(global, if attaches { attach(&manager.registry, &worker.id)? } else { worker })
}
