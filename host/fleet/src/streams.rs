//! Makes the streams that are missing. One that exists is left as it is.

use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, Stream};
use async_nats::jetstream::{Context, ErrorCode};
use berth_config::NatsSettings;

/// A node that has been silent for this long is no longer listed.
const PRESENCE: Duration = Duration::from_secs(20);
const DOWNLOADS_AGE: Duration = Duration::from_secs(3600);
const DOWNLOADS_BYTES: i64 = 4 << 20;
const MIN_STREAM_BYTES: i64 = 1 << 20;
/// The most that the streams without a limit of their own get, on an account that demands one.
const NODES_BYTES: i64 = 4 << 20;
const JOBS_BYTES: i64 = 1 << 30;
const QUEUE_BYTES: i64 = 256 << 20;

/// Opens or creates the four streams: the queue, the jobs, the logs and the nodes.
pub(crate) async fn open(context: &Context, settings: &NatsSettings) -> Result<[Stream; 4], CreateStreamError> {
    let config = |name: &str, subjects: &str, max_age, max_messages_per_subject| Config {
        name: name.into(),
        subjects: vec![subjects.into()],
        num_replicas: settings.replicas.get(),
        max_age,
        max_messages_per_subject,
        ..Config::default()
    };
    let nodes = config("BERTH_NODES", "berth.node.*", PRESENCE, 1);
    let jobs = config("BERTH_JOBS", "berth.job.*", settings.keep.0, 1);
    let queue =
        Config { retention: RetentionPolicy::WorkQueue, ..config("BERTH_QUEUE", "berth.queue.*", Duration::ZERO, -1) };
    let max_bytes = i64::try_from(settings.max_logs.0).unwrap_or(i64::MAX).max(MIN_STREAM_BYTES);
    let logs = Config { max_bytes, ..config("BERTH_LOGS", "berth.log.*.*", settings.keep.0, -1) };
    // Each limit takes its share of what the earlier ones have left, so the logs come last.
    let nodes = open_unbounded(context, nodes, NODES_BYTES).await?;
    let jobs = open_unbounded(context, jobs, JOBS_BYTES).await?;
    let queue = open_unbounded(context, queue, QUEUE_BYTES).await?;
    Ok([queue, jobs, open_bounded(context, logs).await?, nodes])
}

/// Opens or creates the stream of blobs.
pub(crate) async fn open_blobs(context: &Context, settings: &NatsSettings) -> Result<Stream, CreateStreamError> {
    let config = Config {
        name: "BERTH_BLOBS".into(),
        subjects: vec!["berth.blob.*.*".into()],
        num_replicas: settings.replicas.get(),
        max_age: settings.keep.0,
        max_messages_per_subject: 1,
        max_bytes: i64::try_from(settings.max_blobs.0).unwrap_or(i64::MAX).max(MIN_STREAM_BYTES),
        discard: DiscardPolicy::New,
        ..Config::default()
    };
    open_bounded(context, config).await
}

/// Opens or creates the stream of downloads. What it drops costs only a search.
pub(crate) async fn open_downloads(context: &Context, settings: &NatsSettings) -> Result<Stream, CreateStreamError> {
    let config = Config {
        name: "BERTH_DOWNLOADS".into(),
        subjects: vec!["berth.download.*".into()],
        num_replicas: settings.replicas.get(),
        max_age: DOWNLOADS_AGE,
        max_bytes: DOWNLOADS_BYTES,
        ..Config::default()
    };
    open_bounded(context, config).await
}

fn is_refused_with(error: &CreateStreamError, codes: &[ErrorCode]) -> bool {
    matches!(error.kind(), CreateStreamErrorKind::JetStream(it) if codes.contains(&it.error_code()))
}

/// Opens or creates a stream with no size limit, or with one of up to `max_bytes` if the account demands a limit. When
/// that stream is full it refuses more, since what it would drop is a job or a result.
async fn open_unbounded(context: &Context, config: Config, max_bytes: i64) -> Result<Stream, CreateStreamError> {
    match context.get_or_create_stream(config.clone()).await {
        Err(error) if is_refused_with(&error, &[ErrorCode::STREAM_MAX_BYTES_REQUIRED]) => {
            // Asking for twice as much shows that as much again is left for the other streams.
            let doubled = Config { max_bytes: 2 * max_bytes, discard: DiscardPolicy::New, ..config };
            let (stream, fitting) = open_largest(context, doubled).await?;
            halve(context, stream, fitting).await
        }
        other => other,
    }
}

/// Opens or creates a stream, with a size limit that leaves room in the store for results.
async fn open_bounded(context: &Context, config: Config) -> Result<Stream, CreateStreamError> {
    let wanted = config.max_bytes;
    let (stream, fitting) = open_largest(context, config).await?;
    if fitting.max_bytes < wanted { halve(context, stream, fitting).await } else { Ok(stream) }
}

/// Opens or creates a stream, and gives the configuration that was accepted. A server tells its size only by refusing
/// more, so the limit is halved until it fits.
async fn open_largest(context: &Context, mut config: Config) -> Result<(Stream, Config), CreateStreamError> {
    let too_large = [
        ErrorCode::STORAGE_RESOURCES_EXCEEDED,
        ErrorCode::INSUFFICIENT_RESOURCES,
        ErrorCode::CLUSTER_NO_PEERS,
        ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED,
    ];
    loop {
        match context.get_or_create_stream(config.clone()).await {
            Err(error) if is_refused_with(&error, &too_large) && config.max_bytes > MIN_STREAM_BYTES => {
                config.max_bytes /= 2
            }
            other => return other.map(|stream| (stream, config)),
        }
    }
}

/// Halves the limit of a stream that was made with `config`. One that another node made meanwhile is left to that node.
async fn halve(context: &Context, stream: Stream, config: Config) -> Result<Stream, CreateStreamError> {
    if stream.cached_info().config.max_bytes == config.max_bytes {
        context.update_stream(Config { max_bytes: config.max_bytes / 2, ..config }).await?;
    }
    Ok(stream)
}
