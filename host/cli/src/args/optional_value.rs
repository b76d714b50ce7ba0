//! Reads a command line in which `--nats`, whose value is optional, stands before the command's file or id.
//!
//! clap gives such a flag whatever word follows it, so `berth submit --nats job.yaml` would lack its file.

use std::ffi::OsString;

use clap::Parser;
use clap::error::ErrorKind;

use super::Cli;

const FLAG: &str = "--nats";

/// Parses the command line. If the word after `--nats` is all that could be a required file or id, it is that.
pub fn parse(words: Vec<OsString>) -> Result<Cli, clap::Error> {
    Cli::try_parse_from(&words).or_else(|error| {
        let lacks_argument = error.kind() == ErrorKind::MissingRequiredArgument;
        match with_flag_last(words) {
            Some(words) if lacks_argument => Cli::try_parse_from(words),
            _ => Err(error),
        }
    })
}

/// The words with `--nats` after all other options, where it takes no value. `None` if a server follows it.
fn with_flag_last(mut words: Vec<OsString>) -> Option<Vec<OsString>> {
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let position = words.iter().take(end).position(|word| word == FLAG)?;
    if is_plainly_a_server(&words.get(position + 1)?.to_string_lossy()) {
        return None;
    }
    words.get_mut(position..end)?.rotate_left(1);
    Some(words)
}

/// Whether it has a scheme or a port.
fn is_plainly_a_server(word: &str) -> bool {
    word.contains("://") || word.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::args::Command;

    /// The file or id, and the value of `--nats`.
    fn read(line: &str) -> Result<(String, Option<String>), ErrorKind> {
        let words = format!("berth {line}").split(' ').map(Into::into).collect();
        let (argument, fleet) = match parse(words).map_err(|error| error.kind())?.command {
            Command::Submit(it) => (it.job.file.unwrap_or_default().display().to_string(), it.place.fleet),
            Command::Logs(it) => (it.id, it.place.fleet),
            Command::Stop(it) => (it.jobs.ids.join(" "), it.jobs.place.fleet),
            _ => unreachable!(),
        };
        Ok((argument, fleet.nats.unwrap()))
    }

    #[test]
    fn the_word_after_the_flag_is_the_argument_if_nothing_else_is() {
        for (line, argument, server) in [
            ("submit --nats job.yaml", "job.yaml", None),
            ("submit --nats - --pool lab -f", "-", None),
            ("submit job.yaml --nats", "job.yaml", None),
            ("submit --nats -- job.yaml", "job.yaml", None),
            ("logs --nats 3fa9 -f", "3fa9", None),
            ("stop --kill --nats 3fa9", "3fa9", None),
            ("submit --nats nats://host job.yaml", "job.yaml", Some("nats://host")),
            ("submit --nats host job.yaml", "job.yaml", Some("host")),
            ("submit --url https://example.org/job --nats host", "", Some("host")),
            ("logs 3fa9 --nats host", "3fa9", Some("host")),
        ] {
            assert_eq!(read(line), Ok((argument.into(), server.map(Into::into))), "{line}");
        }
        for line in ["submit --nats nats://host", "logs --nats host:4222", "stop --nats", "submit --nats=host"] {
            assert_eq!(read(line), Err(ErrorKind::MissingRequiredArgument), "{line}");
        }
    }
}
