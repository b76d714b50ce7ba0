//! Makes the streams that are missing. One that exists is left as it is.

use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, Stream};
use async_nats::jetstream::{Context, ErrorCode};
use berth_config::NatsSettings;

/// A node that has been silent for this long is no longer listed.
const PRESENCE: Duration = Duration::from_secs(20);
const MIN_STREAM_BYTES: i64 = 1 << 20;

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
    let queue =
        Config { retention: RetentionPolicy::WorkQueue, ..config("BERTH_QUEUE", "berth.queue.*", Duration::ZERO, -1) };
    let max_bytes = i64::try_from(settings.max_logs.0).unwrap_or(i64::MAX).max(MIN_STREAM_BYTES);
    Ok([
        context.get_or_create_stream(queue).await?,
        context.get_or_create_stream(config("BERTH_JOBS", "berth.job.*", settings.keep.0, 1)).await?,
        open_bounded(context, Config { max_bytes, ..config("BERTH_LOGS", "berth.log.*.*", settings.keep.0, -1) })
            .await?,
        context.get_or_create_stream(config("BERTH_NODES", "berth.node.*", PRESENCE, 1)).await?,
    ])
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

/// Opens or creates a stream, with a size limit that leaves room in the store for results. A server tells its
/// size only by refusing more, so the limit is halved until it fits.
async fn open_bounded(context: &Context, mut config: Config) -> Result<Stream, CreateStreamError> {
    let is_too_large = |error: &CreateStreamError| {
        let codes =
            [ErrorCode::STORAGE_RESOURCES_EXCEEDED, ErrorCode::INSUFFICIENT_RESOURCES, ErrorCode::CLUSTER_NO_PEERS];
        matches!(error.kind(), CreateStreamErrorKind::JetStream(it) if codes.contains(&it.error_code()))
    };
    let wanted = config.max_bytes;
    loop {
        match context.get_or_create_stream(config.clone()).await {
            Err(error) if is_too_large(&error) && config.max_bytes > MIN_STREAM_BYTES => config.max_bytes /= 2,
            Ok(stream) if config.max_bytes < wanted && stream.cached_info().config.max_bytes == config.max_bytes => {
                return context
                    .update_stream(Config { max_bytes: config.max_bytes / 2, ..config })
                    .await
                    .map(|_| stream);
            }
            other => return other,
        }
    }
}
