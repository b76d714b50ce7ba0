//! Reads and sends what `--upload` names, and shows how far that has come.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use berth_client::{HttpClient, OutgoingUpload, UploadClient};
use berth_job::units::Size;
use berth_job::{Code, Diagnostic};
use berth_store::Home;
use berth_uploads::{Blob, LocalUpload, UploadProgress};

use crate::args::NewJob;
use crate::client::Target;
use crate::display::{Spinner, counted, print_error_stream, printable, warn};

/// The retries of a transfer. Each goes on from the files that have arrived.
const SEND_RETRY: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(10);
/// How long work may take before it is shown.
const QUIET_TIME: Duration = Duration::from_millis(500);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// Waits for `work`, and shows its bytes if it is slow.
async fn shown<T>(doing: &str, progress: &UploadProgress, total: Option<u64>, work: impl Future<Output = T>) -> T {
    let showing = async {
        tokio::time::sleep(QUIET_TIME).await;
        let spinner = Spinner::start(doing);
        loop {
            spinner.set_bytes(progress.bytes().try_into().unwrap_or(usize::MAX), total);
            tokio::time::sleep(REDRAW_INTERVAL).await;
        }
    };
    tokio::select! { done = work => done, never = showing => never }
}

async fn scan(options: &NewJob, home: &Home) -> Result<LocalUpload, Diagnostic> {
    let progress = UploadProgress::default();
    let counter = progress.clone();
    let specs = options.upload.clone();
    let home = home.clone();
    let scanning = tokio::task::spawn_blocking(move || LocalUpload::scan(&specs, &home, &counter));
    let scanned = shown("reading the files to upload", &progress, None, scanning).await;
    scanned.map_err(|bug| Diagnostic::new(Code::Internal, bug))?
}

fn files_and_size(files: usize, bytes: u64) -> String {
    format!("{} ({})", counted(files, "file"), Size(bytes))
}

fn bytes_of(blobs: &[Blob]) -> u64 {
    blobs.iter().map(|blob| blob.size).sum()
}

/// Sends what `client` lacks of a new job's uploads. Gives the id for the job's terms, or `None` if it has none.
pub async fn send(options: &NewJob, home: &Home, client: &dyn UploadClient) -> Result<Option<String>, Diagnostic> {
    if options.upload.is_empty() {
        return Ok(None);
    }
    let upload = Arc::new(scan(options, home).await?);
    upload.warnings.iter().for_each(|warning| warn(&printable(warning)));
    let outgoing = OutgoingUpload { upload: upload.clone(), owner: options.owner.as_deref() };
    let first_missing = OnceLock::new();
    let transfer = || async {
        let missing = client.offer(&outgoing).await?;
        first_missing.get_or_init(|| missing.clone());
        if missing.is_empty() {
            return Ok(());
        }
        let progress = UploadProgress::default();
        let doing = format!("uploading {}", files_and_size(missing.len(), bytes_of(&missing)));
        shown(&doing, &progress, Some(bytes_of(&missing)), client.send_blobs(&outgoing, &missing, &progress)).await
    };
    // A place that has never answered is more likely a wrong address than a passing fault.
    let is_passing = |error: &Diagnostic| match error.code {
        Code::Unreachable | Code::Failed => first_missing.get().is_some(),
        other => other == Code::Busy,
    };
    transfer.retry(SEND_RETRY).when(is_passing).await?;
    print_error_stream(&summary(&upload, first_missing.get().map_or(&[], Vec::as_slice)));
    Ok(Some(upload.id().to_string()))
}

/// The same, for the place that `berth submit` has chosen.
pub async fn send_to(options: &NewJob, home: &Home, target: &Target) -> Result<Option<String>, Diagnostic> {
    match target {
        _ if options.upload.is_empty() => Ok(None),
        Target::Fleet(fleet) => send(options, home, &**fleet).await,
        Target::Remote(remote) => send(options, home, &**remote).await,
        Target::Local(_) => send(options, home, &HttpClient::to_running_daemon(home).await?).await,
    }
}

fn summary(upload: &LocalUpload, sent: &[Blob]) -> String {
    let all = files_and_size(upload.files.try_into().unwrap_or(usize::MAX), upload.bytes);
    let ignored = if upload.ignored > 0 { format!(", {} ignored", upload.ignored) } else { String::new() };
    format!("upload: {all}{ignored}; sent {}", files_and_size(sent.len(), bytes_of(sent)))
}
