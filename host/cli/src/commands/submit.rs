//! `berth submit` and `berth rerun`, and `berth run` on another node.

use berth_client::{HttpClient, JobDetail, LogQuery, NodeClient, Receipt, Submission};
use berth_job::{Diagnostic, JobId};
use berth_store::{Keyring, Store, random_job_id};
use secrecy::ExposeSecret;
use serde_json::json;

use super::Interrupts;
use super::logs::{LogFormat, print_logs};
use super::wait::{telling_of_deliveries, until_ended, wait_for_all};
use crate::args::{Global, Rerun, Run, Submit};
use crate::client::{self, Subject, Target};
use crate::display::{self, print_error_stream, print_json, print_line, print_problems, report, warn};
use crate::exit::Exit;
use crate::job_file::JobFile;
use crate::new_job::Order;
use crate::setup::Setup;
use crate::upload;

/// Gives a job for a rented node the secrets that are stored here, since that node is new and has none.
fn lend_stored_secrets(setup: &Setup, client: &HttpClient, order: &mut Order) -> Result<(), Diagnostic> {
    let Some(store) = client.is_rented().then(|| Store::open_existing(&setup.home)).transpose()?.flatten() else {
        return Ok(());
    };
    for (name, value) in order.inputs.secrets.iter_mut().filter(|(_, value)| value.is_none()) {
        *value = Keyring { store: &store, user: None }.get(name)?.map(|value| value.expose_secret().into());
    }
    Ok(())
}

async fn send(
    client: &dyn NodeClient,
    file: &JobFile,
    order: &Order,
    pool: Option<String>,
) -> Result<(JobId, Receipt), Diagnostic> {
    let id = random_job_id()?;
    let Order { terms, inputs } = order;
    let receipt = match file.bytes() {
        Ok(definition) => {
            client
                .submit(Submission { id: &id, file: &file.name, definition, terms: terms.clone(), inputs, pool })
                .await?
        }
        Err(verdict) => verdict.into(),
    };
    Ok((id, receipt))
}

/// Says what the queue had to say of a job, and gives whether the job is queued.
fn show_receipt(Receipt { verdict, is_draining, unmet_need }: &Receipt, as_json: bool) -> Result<bool, Diagnostic> {
    print_problems(verdict);
    if !verdict.valid {
        return as_json.then(|| print_json(verdict)).transpose().map(|_| false);
    }
    if *is_draining {
        warn(
            "the daemon is draining, so the job stays queued until the drain is cancelled or the daemon is started again",
        );
    }
    unmet_need.iter().for_each(|need| warn(&format!("the job waits for {need}")));
    Ok(true)
}

/// Ends a command that has sent one job.
async fn conclude(
    global: &Global,
    client: &dyn NodeClient,
    id: &JobId,
    receipt: &Receipt,
    follows: bool,
) -> Result<Exit, Diagnostic> {
    if !show_receipt(receipt, global.json)? {
        return Ok(Exit::BadInput);
    }
    if !follows {
        return report(global.json, &json!({"id": id.as_str()}), id.as_str()).map(|()| Exit::Success);
    }
    print_error_stream(&format!("job {id}; Ctrl-C leaves it running"));
    follow(client, id.as_str(), global.json).await
}

pub async fn submit(global: &Global, options: &Submit) -> Result<Exit, Diagnostic> {
    let setup = Setup::load(global)?;
    let target = client::choose(global, &options.place, Subject::NewJob).await?;
    let file = JobFile::named(&setup.client, options.job.file.as_deref(), options.job.url.as_deref()).await;
    let mut order = Order::new(&options.job, &file)?;
    order.terms.priority = options.priority;
    if let Target::Remote(client) = &target {
        lend_stored_secrets(&setup, client, &mut order)?;
    }
    if file.bytes().is_ok() {
        order.terms.upload = upload::send_to(&options.job, &setup.home, &target).await?;
    }
    if !options.each.is_empty() {
        return submit_sweep(global, options, target.client(), &file, &order.sweep(&options.each, &file)?).await;
    }
    let (id, receipt) = send(target.client(), &file, &order, options.pool.clone()).await?;
    conclude(global, target.client(), &id, &receipt, options.follow).await
}

/// Submits the jobs in turn. The first that is refused ends that, and those before it stay queued.
async fn submit_sweep(
    global: &Global,
    options: &Submit,
    client: &dyn NodeClient,
    file: &JobFile,
    orders: &[Order],
) -> Result<Exit, Diagnostic> {
    let mut ids = Vec::new();
    let warn_of = |queued: &[String]| {
        if !queued.is_empty() {
            warn(&format!("the first {} of {} jobs are queued: {}", queued.len(), orders.len(), queued.join(" ")));
        }
    };
    for order in orders {
        let (id, receipt) = send(client, file, order, options.pool.clone()).await.inspect_err(|_| warn_of(&ids))?;
        // The jobs share their warnings.
        if (ids.is_empty() || !receipt.verdict.valid) && !show_receipt(&receipt, global.json)? {
            warn_of(&ids);
            return Ok(Exit::BadInput);
        }
        if !global.json && !options.follow {
            print_line(id.as_str())?;
        }
        ids.push(id.to_string());
    }
    if options.follow {
        print_error_stream(&format!("{} are queued; Ctrl-C leaves them running", display::counted(ids.len(), "job")));
        return wait_for_all(client, &ids, global.json).await;
    }
    let queued = ids.iter().zip(orders).map(|(id, order)| json!({"id": id, "name": order.terms.name}));
    global.json.then(|| print_json(&Vec::from_iter(queued))).transpose().map(|_| Exit::Success)
}

pub async fn rerun(global: &Global, options: &Rerun) -> Result<Exit, Diagnostic> {
    // A fleet's job is checked anew, with this machine's plugins.
    let subject = if options.place.fleet.nats.is_some() { Subject::NewJob } else { Subject::Job(&options.id) };
    let mut target = client::choose(global, &options.place, subject).await?;
    if let client::Target::Fleet(fleet) = &mut target {
        fleet.passed_secrets.clone_from(&options.secret);
    } else if !options.secret.is_empty() {
        return Err(Diagnostic::invalid(
            "a node gives a job its secrets again by itself, so --secret is only for a fleet",
            "leave it out; to pass another value from your environment, submit the file again",
        ));
    }
    let client = target.client();
    let id = random_job_id()?;
    let receipt = client.rerun(&client.find(&options.id).await?, &id).await?;
    conclude(global, client, &id, &receipt, options.follow).await
}

/// Runs a job on another node as if it ran here: its output is shown, and an interrupt stops it.
pub async fn run_remotely(global: &Global, options: &Run, client: &HttpClient) -> Result<Exit, Diagnostic> {
    if !options.publish.is_empty() {
        let message = format!("--publish opens a port of this machine, and the job would run on {}", client.subject());
        return Err(Diagnostic::invalid(message, "use the job's URL, or add --local"));
    }
    if global.gpu.is_some() {
        let message = format!("--gpu chooses among this machine's GPUs, and the job would run on {}", client.subject());
        return Err(Diagnostic::invalid(message, "leave it out, or add --local"));
    }
    let setup = Setup::load(global)?;
    let file = JobFile::named(&setup.client, options.job.file.as_deref(), options.job.url.as_deref()).await;
    let mut order = Order::new(&options.job, &file)?;
    lend_stored_secrets(&setup, client, &mut order)?;
    if file.bytes().is_ok() {
        order.terms.upload = upload::send(&options.job, &setup.home, client).await?;
    }
    let mut interrupts = Interrupts::listen()?;
    let (id, receipt) = send(client, &file, &order, None).await?;
    if !show_receipt(&receipt, global.json)? {
        return Ok(Exit::BadInput);
    }
    print_error_stream(&format!("job {id} on {}", client.name()));
    let obeying = async {
        interrupts.next().await;
        warn("stopping the job; press Ctrl-C again to kill it");
        for kill in [false, true] {
            let stopping = async {
                client.stop(id.as_str(), kill).await?;
                std::future::pending().await
            };
            tokio::select! { failed = stopping => return failed, () = interrupts.next() => {} }
        }
        Ok(Exit::Interrupted)
    };
    tokio::select! { exit = follow(client, id.as_str(), global.json) => exit, exit = obeying => exit }
}

/// Prints a job's output, and ends as `berth run` does.
async fn follow(client: &dyn NodeClient, job: &str, as_json: bool) -> Result<Exit, Diagnostic> {
    let mut logs = client.logs(job, &LogQuery { follow: true, ..LogQuery::default() }).await?;
    let to_the_end = async {
        print_logs(&mut *logs, LogFormat::Text { spares_stdout: as_json, shows_time: false }).await?;
        // The reader of the output may have left before the end.
        until_ended(client, job).await
    };
    telling_of_deliveries(client, job, to_the_end).await?;
    let JobDetail { flow, ops, .. } = client.detail(job).await?;
    print_error_stream(&display::summary(&flow, &ops, display::Stream::Error));
    if as_json {
        print_json(&client.document(job).await?)?;
    }
    Ok(Exit::of_job(flow.outcome))
}
