//! Connects with the node's credentials.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use berth_config::NatsSettings;
use berth_job::{Code, Diagnostic};
use berth_net::Url;
use berth_store::{Store, secret_in_environment};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;

use crate::Result;
use crate::{Fleet, streams};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const CREDENTIALS_HELP: &str =
    "store NATS_TOKEN, or NATS_USER and NATS_PASSWORD, with `berth secret set`; or set `nats.credentials`";

/// A user and a password, or a token alone.
type Login = (String, Option<String>);

/// The servers' addresses without credentials, and the user and password in the first that has any.
fn parse_servers(text: &str) -> Result<(Vec<String>, Option<Login>)> {
    let mut servers = Vec::new();
    let mut login = None;
    for part in text.split(',').map(str::trim) {
        let url = Url::parse(&if part.contains("://") { part.into() } else { format!("nats://{part}") }).ok();
        let Some((url, host)) = url
            .as_ref()
            .filter(|url| ["nats", "tls"].contains(&url.scheme()))
            .and_then(|url| Some((url, url.host_str()?)))
        else {
            return Err(Diagnostic::invalid(
                "that is no address of a NATS server",
                "write nats://HOST:4222 or tls://HOST:4222, or several with commas",
            ));
        };
        servers.push(format!("{}://{host}:{}", url.scheme(), url.port().unwrap_or(4222)));
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        login = login.or((!url.username().is_empty()).then(|| (decode(url.username()), url.password().map(decode))));
    }
    Ok((servers, login))
}

/// The servers that `url` names, without credentials.
pub fn server_names(url: &str) -> Result<String> {
    Ok(parse_servers(url)?.0.join(","))
}

fn with_credentials(options: ConnectOptions, path: &std::path::Path) -> Result<ConnectOptions> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Diagnostic::invalid(
            format!("cannot use {}: {cause}", path.display()),
            "`nats.credentials` names a .creds file, or a file with an NKey's seed",
        )
    };
    let bytes = berth_store::read_file(path, 1 << 20).map_err(|cause| unusable(&cause))?;
    let text = berth_job::text::decode(&bytes).map_err(|cause| unusable(&cause))?;
    match text.trim() {
        seed if seed.starts_with("SU") => Ok(options.nkey(seed.lines().next().unwrap_or(seed).trim().into())),
        _ => options.credentials(&text).map_err(|_| unusable(&"it has no JWT and seed")),
    }
}

fn options(settings: &NatsSettings, store: Option<&Store>, login: Option<Login>) -> Result<ConnectOptions> {
    let secret = |name| {
        let found = store.map_or_else(|| Ok(secret_in_environment(name)), |store| store.secret(name));
        found.map(|it| it.map(|it| it.expose_secret().to_owned()))
    };
    let stored = secret("NATS_USER")?
        .zip(secret("NATS_PASSWORD")?.map(Some))
        .or(secret("NATS_TOKEN")?.map(|token| (token, None)));
    let mut options =
        ConnectOptions::new().name("berth").request_timeout(Some(CALL_TIMEOUT)).ping_interval(CALL_TIMEOUT * 2);
    options = match login.or(stored) {
        Some((user, Some(password))) => options.user_and_password(user, password),
        Some((token, None)) => options.token(token),
        None => options,
    };
    for path in [&settings.ca_file, &settings.certificate, &settings.key].into_iter().flatten() {
        std::fs::File::open(path).map_err(|cause| {
            Diagnostic::invalid(format!("cannot read {}: {cause}", path.display()), "correct `[nats]` in berth.toml")
        })?;
        options = options.require_tls(true);
    }
    if let Some(path) = &settings.ca_file {
        options = options.add_root_certificates(path.clone());
    }
    if let Some((certificate, key)) = settings.certificate.clone().zip(settings.key.clone()) {
        options = options.add_client_certificate(certificate, key);
    }
    match &settings.credentials {
        Some(path) => with_credentials(options, path),
        None => Ok(options),
    }
}

impl Fleet {
    /// Makes the streams again, for a server that has come back without its store.
    pub async fn reopen(&self, settings: &NatsSettings) -> bool {
        let is_open = streams::open(&self.context, settings).await.is_ok();
        if self.blobs.initialized() {
            streams::open_blobs(&self.context, settings).await.ok();
        }
        is_open
    }

    /// Connects to a fleet's servers. Once connected, the client reconnects by itself whenever it must.
    pub async fn connect(url: &str, settings: &NatsSettings, store: Option<&Store>) -> Result<Self> {
        berth_net::install_tls_provider();
        let (servers, login) = parse_servers(url)?;
        let name = servers.join(",");
        let addresses = Vec::from_iter(servers.iter().flat_map(|server| server.parse::<ServerAddr>()));
        let refusal = Arc::new(Mutex::new(None));
        let heard = refusal.clone();
        let options = options(settings, store, login)?.event_callback(move |event| {
            match event {
                Event::Connected => *heard.lock() = None,
                Event::ServerError(error) => *heard.lock() = Some(error.to_string()),
                Event::ClientError(error) => *heard.lock() = Some(error.to_string()),
                _ => {}
            }
            async {}
        });
        let client = options.connect(addresses).await.map_err(|error| {
            let message = format!("cannot connect to {name}: {error}");
            match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    Diagnostic::invalid(message, CREDENTIALS_HELP)
                }
                kind if kind == ConnectErrorKind::Tls || berth_net::tls_error(&error).is_some() => Diagnostic::invalid(
                    message,
                    "check `nats.ca-file`, `nats.certificate` and `nats.key` in berth.toml",
                ),
                _ => Diagnostic::new(Code::Unreachable, message),
            }
        })?;
        if !client.server_info().jetstream {
            return Err(Diagnostic::invalid(
                format!("{name} runs without JetStream"),
                "give nats-server `jetstream { store_dir: FOLDER, sync_interval: always }`; 2.9 takes no `sync_interval`",
            ));
        }
        let mut context = async_nats::jetstream::new(client.clone());
        context.set_timeout(CALL_TIMEOUT);
        let [queue, jobs, logs, nodes] = streams::open(&context, settings).await.map_err(|cause| {
            Diagnostic::new(Code::Unreachable, format!("cannot open the streams on {name}: {cause}"))
        })?;
        Ok(Self {
            name,
            client,
            context,
            queue,
            jobs,
            logs,
            nodes,
            blobs: Default::default(),
            downloads: Default::default(),
            settings: settings.clone(),
            refusal,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_no_credentials() {
        let (servers, login) = parse_servers("a.example, tls://me:p%40ss@[::1]:1").unwrap();
        assert_eq!(
            (servers.join(" "), login),
            ("nats://a.example:4222 tls://[::1]:1".into(), Some(("me".into(), Some("p@ss".into()))))
        );
        assert!(
            ["http://secret@a.example", "", "nats://"]
                .iter()
                .all(|text| parse_servers(text).is_err_and(|it| !it.to_string().contains("secret")))
        );
    }
}
