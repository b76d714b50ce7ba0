//! `berth cp`.
//!
//! Invariant: what arrives is written through `berth_files`, since the job, or the node itself, may have made it up.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use berth_data::{FileHolder, FileLocation};
use berth_files::{ArchiveWriter, ByteStream, FolderWriter, Summary};
use berth_job::filter::JobFilter;
use berth_job::output::OutputStatus;
use berth_job::units::Size;
use berth_job::{Code, Diagnostic, quote};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::oneshot;

use crate::args::{Cp, Global};
use crate::client::{self, Subject, Target};
use crate::display::{self, Level, Spinner, counted, notice, print_error_stream, printable};
use crate::exit::Exit;

/// Splits `NAME:PATH`. `None` for a path on this machine, which has no `:` or has a `/` before it.
fn split(argument: &OsStr) -> Option<(&str, &str)> {
    argument
        .to_str()?
        .split_once(':')
        .filter(|(name, _)| !name.is_empty() && !name.contains('/') && !name.starts_with('.'))
}

/// The name that a copy gets within a folder. It is empty for `FOLDER/.`, whose content is merged with that folder.
fn last_name(path: &[u8]) -> &OsStr {
    let name = path.rsplit(|byte| *byte == b'/').find(|part| !part.is_empty()).unwrap_or_default();
    OsStr::from_bytes(if matches!(name, b"." | b"..") { b"" } else { name })
}

pub async fn cp(global: &Global, options: &Cp) -> Result<Exit, Diagnostic> {
    let (name, path, is_download) = match (split(&options.source), split(&options.destination)) {
        (Some((name, path)), None) => (name, path, true),
        (None, Some((name, path))) => (name, path, false),
        _ => {
            let help = "write one as JOB:PATH or VOLUME:PATH, and start a local path that has a `:` with `./`";
            return Err(Diagnostic::invalid("exactly one side of a copy must be on this machine", help));
        }
    };
    if options.source == "-" || options.destination == "-" {
        let help = "name a file; `berth exec JOB cat PATH` prints one";
        return Err(Diagnostic::invalid("a copy cannot come from standard input, or go to standard output", help));
    }
    let target = client::choose(global, &options.place, Subject::Job(name)).await?;
    let location = FileLocation { holder: find_holder(&target, name, options).await?, path: path.into() };
    let summary = match is_download {
        true => download(&target, location, Path::new(&options.destination)).await?,
        false => upload(&target, &location, Path::new(&options.source)).await?,
    };
    if let Some(warning) = summary.warning() {
        print_error_stream(&notice(Level::Warning, &warning));
    }
    let text = format!("copied {} ({})", counted(summary.files, "file"), Size(summary.bytes));
    if let Some(fault) = &summary.fault {
        return Err(Diagnostic::failed(printable(fault), format!("{text} as they are now")));
    }
    let document = serde_json::json!({"files": summary.files, "bytes": summary.bytes, "leftOut": summary.left_out});
    display::report(global.json, &document, &text).map(|()| Exit::Success)
}

/// The job or the volume that `name` stands for.
async fn find_holder(target: &Target, name: &str, options: &Cp) -> Result<FileHolder, Diagnostic> {
    let volume = FileHolder::Volume { name: name.into(), owner: options.owner.clone() };
    if options.volume || options.owner.is_some() {
        return Ok(volume);
    }
    let job = target.client().find(name).await;
    let is_surely_job = options.op.is_some() || job.as_ref().is_ok_and(|id| id == name);
    if is_surely_job || !target.data().has_volume(None, name).await? {
        return job.map(|id| FileHolder::Job { id, op: options.op.clone() }).map_err(|error| match error.code {
            Code::NotFound => {
                Diagnostic { message: format!("{}, and no such volume of yours", error.message), ..error }
            }
            _ => error,
        });
    }
    // A volume's whole name wins over the start of an id, and not over a job's name.
    let named = target.client().list(&JobFilter { name: Some(name.into()), ..JobFilter::default() }, 1).await?;
    match named.first() {
        Some(job) => Err(Diagnostic::invalid(
            format!("{} is the name of a job and of a volume", quote(name)),
            format!("add --volume, or give the job's id, {}", job.flow.id),
        )),
        None => Ok(volume),
    }
}

/// The path of a job's one output.
async fn only_output(target: &Target, job: &str, op: Option<&str>) -> Result<String, Diagnostic> {
    let ops = target.client().detail(job).await?.ops;
    let outputs = ops.into_iter().filter(|it| op.is_none_or(|op| op == it.operation_id)).flat_map(|it| it.outputs);
    let paths = Vec::from_iter(outputs.filter(|it| it.status != OutputStatus::Missing).map(|it| it.path));
    match &paths[..] {
        [only] => Ok(only.clone()),
        [] => Err(Diagnostic::invalid(format!("job {job} has no output"), "write a path after the `:`")),
        _ => Err(Diagnostic::invalid(
            format!("job {job} has several outputs"),
            format!(
                "write one after the `:`, and name its op with --op if they have the same path: {}",
                printable(&paths.join(", "))
            ),
        )),
    }
}

/// Shows how much of an archive has passed, until the stream is dropped.
fn with_progress(archive: ByteStream) -> ByteStream {
    let spinner = display::Stream::Error.is_fancy().then(|| Spinner::start("copying"));
    let mut done = 0;
    let mut show = move |piece: &[u8]| {
        done += piece.len();
        spinner.iter().for_each(|spinner| spinner.set_bytes(done, None));
    };
    archive.inspect_ok(move |piece| show(piece)).boxed()
}

/// The folder that a download is written in, and the name that it gets there.
fn local_place(destination: &Path, name: &OsStr) -> io::Result<(PathBuf, OsString)> {
    if destination.as_os_str().as_bytes().ends_with(b"/") {
        std::fs::create_dir_all(destination)?;
    }
    if destination.is_dir() {
        return Ok((destination.into(), name.into()));
    }
    let name = destination.file_name().ok_or(ErrorKind::NotFound)?;
    Ok((Path::new(".").join(destination.parent().unwrap_or(destination)), name.into()))
}

async fn download(target: &Target, mut location: FileLocation, destination: &Path) -> Result<Summary, Diagnostic> {
    let name = match &location.holder {
        FileHolder::Job { id, op } if location.path.is_empty() => {
            location.path = only_output(target, id, op.as_deref()).await?;
            // The job chose this name, and must not get to write a file such as `.bashrc` by that.
            let name = last_name(location.path.as_bytes());
            if name.is_empty() || name.as_bytes().starts_with(b".") { id.into() } else { name.to_owned() }
        }
        FileHolder::Volume { name, .. } if location.path.trim_matches('/').is_empty() => {
            last_name(name.as_bytes()).into()
        }
        _ => last_name(location.path.as_bytes()).into(),
    };
    let archive = target.data().read_files(&location).await?;
    let opened = local_place(destination, &name).and_then(|(folder, name)| FolderWriter::new(&folder, &name));
    let mut writer = opened.map_err(|cause| {
        Diagnostic::invalid(format!("cannot write to {}: {cause}", destination.display()), "check the folder")
    })?;
    let written =
        berth_files::consume(with_progress(archive), move |archive| berth_files::read_archive(archive, &mut writer));
    written.await.map_err(|cause| {
        let message = format!("cannot copy {} to {}: {cause}", quote(&location.path), destination.display());
        Diagnostic::failed(message, "the files that had arrived are whole")
    })
}

async fn upload(target: &Target, location: &FileLocation, source: &Path) -> Result<Summary, Diagnostic> {
    let unreadable =
        |cause: io::Error| Diagnostic::invalid(format!("cannot read {}: {cause}", source.display()), "check the path");
    source.metadata().map_err(unreadable)?;
    let name = last_name(source.as_os_str().as_bytes()).to_string_lossy();
    let (sender, outcome) = oneshot::channel();
    let path = source.to_owned();
    let archive = berth_files::produce(move |output| {
        let mut archive = ArchiveWriter::new(output, "files");
        let read = berth_files::read_path(&path, &mut archive).and_then(|summary| archive.finish().map(|()| summary));
        sender.send(read).ok();
        Ok(())
    });
    let written = target.data().write_files(location, &name, with_progress(archive)).await;
    match (outcome.await.map_err(|cause| Diagnostic::new(Code::Internal, cause))?, written) {
        // The other side has stopped reading, and knows why.
        (Err(cause), Err(refusal)) if cause.kind() == ErrorKind::BrokenPipe => Err(refusal),
        (Err(cause), _) => Err(unreadable(cause)),
        (Ok(summary), written) => written.map(|()| summary),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_before_any_slash_names_a_job() {
        assert_eq!(split("train:/out/a:b".as_ref()), Some(("train", "/out/a:b")));
        assert_eq!(split("train:".as_ref()), Some(("train", "")));
        for local in ["out", "./a:b", "/tmp/a:b", "runs/12:30", ":a"] {
            assert_eq!(split(local.as_ref()), None, "{local}");
        }
    }

    #[test]
    fn a_copy_is_named_after_the_last_part_of_its_source() {
        for (path, name) in [("/a/b", "b"), ("a/b//", "b"), ("a/.", ""), (".", ""), ("a/..", ""), ("/", "")] {
            assert_eq!(last_name(path.as_bytes()), name, "{path}");
        }
    }
}
