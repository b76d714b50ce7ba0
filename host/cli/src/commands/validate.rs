//! `berth validate`.

use std::path::PathBuf;

use berth_job::Diagnostic;
use berth_job::report::ValidationReport;
use berth_runner::Purpose;
use serde_json::json;

use super::plugin::Consent;
use crate::args::{Global, TriedPlugins};
use crate::client::{self, Subject};
use crate::display::{print_json, print_line, print_problems, printable, verdict_line};
use crate::exit::Exit;
use crate::job_file::JobFile;
use crate::setup::Setup;

pub async fn validate(global: &Global, files: &[PathBuf], tried: &TriedPlugins) -> Result<Exit, Diagnostic> {
    if let Some(client) = client::remote(global, Subject::Node).await? {
        tried.refuse_remote()?;
        let check = async |file: JobFile| match file.bytes() {
            Ok(definition) => client.validate(&file.name, definition).await,
            Err(verdict) => Ok(verdict),
        };
        return check_all(global, files, check).await;
    }
    let mut plugins = Setup::load(global)?.plugins().await?;
    for plugin in tried.load(&plugins, Consent::Needless).await? {
        plugins = plugins.trying(&plugin)?;
    }
    check_all(global, files, async |file: JobFile| Ok(file.check(None, &plugins, Purpose::Validate).await.1)).await
}

async fn check_all(
    global: &Global,
    files: &[PathBuf],
    check: impl AsyncFn(JobFile) -> Result<ValidationReport, Diagnostic>,
) -> Result<Exit, Diagnostic> {
    let mut verdicts = Vec::new();
    for file in files {
        let verdict = check(JobFile::read(file)).await?;
        if !global.json {
            print_problems(&verdict);
            print_line(&printable(&verdict_line(&verdict)))?;
        }
        verdicts.push(verdict);
    }
    let valid = verdicts.iter().all(|verdict| verdict.valid);
    if global.json {
        print_json(&json!({"valid": valid, "files": verdicts}))?;
    }
    Ok(if valid { Exit::Success } else { Exit::BadInput })
}
