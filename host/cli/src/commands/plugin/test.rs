//! `berth plugin test`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_authoring::cases::{self, CASES, Call, Case, Recording, Verdict};
use berth_authoring::{COMPONENT, Project, changed_source};
use berth_plugins::NodeServices;
use berth_sandbox::Plugin;
use serde_json::json;

use super::loading::{open, sandbox};
use crate::args::{Global, Run, TestPlugin};
use crate::commands::Interrupts;
use crate::commands::run::run_file;
use crate::display::{Level, Stream, indented, notice, print_error_stream, print_json, print_line, printable};
use crate::exit::Exit;
use crate::job_file::JobFile;
use crate::setup::{self, Setup};
use berth_job::Diagnostic;

const MAX_LOG_LINES: usize = 40;

pub async fn test_plugin(global: &Global, options: &TestPlugin) -> Result<Exit, Diagnostic> {
    if !options.component.exists() {
        let help = "run `berth plugin build` in the plugin's folder, or name the file with --component";
        return Err(Diagnostic::invalid(format!("there is no {}", options.component.display()), help));
    }
    let project = Project::open(Path::new(".")).ok().filter(|_| options.component == Path::new(COMPONENT));
    let home = setup::home(global)?;
    if let Some(source) = project.and_then(|project| changed_source(&home, &project)) {
        let warning = Diagnostic::invalid(format!("{source} is newer than {COMPONENT}"), "run `berth plugin build`");
        print_error_stream(&notice(Level::Warning, &warning.to_string()));
    }
    let plugin = open(&sandbox(global)?, &options.component).await?;
    if options.record.is_some() || options.fetch {
        // Both give the plugin the real network.
        let setup = Setup::load(global)?;
        if setup.config.trust.plugin_keys.is_some() {
            setup.plugins_quietly().await?.check_trusted(&plugin)?;
        }
    }
    let named = match &options.record {
        Some(path) => record_all(global, options, &plugin, path).await?,
        None => options.cases.clone(),
    };
    let cases = read_cases(&named)?;
    if options.fetch && !cases.iter().any(Case::lists_files) {
        let help = "write a `resolve` case that lists files, or leave --fetch out";
        return Err(Diagnostic::invalid("there is nothing to fetch", help));
    }
    let mut verdicts = Vec::new();
    for case in &cases {
        verdicts.push(shown(global, cases::run(&plugin, case).await)?);
    }
    let passing = Vec::from_iter(cases.iter().zip(&verdicts).filter(|(_, it)| it.passed).map(|(case, _)| case));
    if named.is_empty() {
        for verdict in cases::conform(&plugin, &cases).await {
            verdicts.push(shown(global, verdict)?);
        }
    }
    if options.fetch {
        let setup = Setup::load(global)?;
        let mut interrupts = Interrupts::listen()?;
        for case in passing.into_iter().filter(|case| case.lists_files()) {
            let real = NodeServices::new(&home, setup.client.clone());
            tokio::select! {
                verdict = cases::fetch(&plugin, case, real, &setup.config.cache, home.path()) => {
                    verdicts.push(shown(global, verdict)?);
                }
                () = interrupts.next() => return Ok(Exit::Interrupted),
            }
        }
    }
    let failed = verdicts.iter().filter(|verdict| !verdict.passed).count();
    if global.json {
        print_json(&json!({"passed": failed == 0, "results": verdicts}))?;
    } else {
        print_line(&format!("{plugin}: {} passed, {failed} failed", verdicts.len() - failed))?;
    }
    Ok(if failed == 0 { Exit::Success } else { Exit::Failed })
}

fn read_cases(named: &[PathBuf]) -> Result<Vec<Case>, Diagnostic> {
    let usual = PathBuf::from(CASES);
    let mut cases = Vec::new();
    for path in named.iter().chain(Some(&usual).filter(|usual| named.is_empty() && usual.exists())) {
        for file in if path.is_dir() { cases::find(path)? } else { vec![path.clone()] } {
            cases.push(Case::read(&file)?);
        }
    }
    match (cases.is_empty(), named.is_empty()) {
        (true, false) => return Err(Diagnostic::invalid("no case was found there", "a case is a .toml file")),
        (true, true) => print_error_stream(&notice(Level::Warning, "the folder `cases` holds no .toml file")),
        _ => {}
    }
    Ok(cases)
}

fn shown(global: &Global, verdict: Verdict) -> Result<Verdict, Diagnostic> {
    let style = Stream::Output.style();
    let word =
        if verdict.passed { style.clone().green().apply_to("ok  ") } else { style.clone().red().apply_to("FAIL") };
    let mut lines = vec![format!("{word}  {}", printable(&verdict.name))];
    for line in verdict.failures.iter().flat_map(|failure| failure.lines()).map(printable) {
        let colour = match line.get(..2) {
            Some("- ") => style.clone().red(),
            Some("+ ") => style.clone().green(),
            _ => style.clone(),
        };
        lines.push(format!("      {}", colour.apply_to(line)));
    }
    let log = verdict.log.iter().skip(verdict.log.len().saturating_sub(MAX_LOG_LINES));
    lines.extend(log.map(|line| format!("      log | {}", indented(line, "      log | "))));
    if !global.json {
        print_line(&lines.join("\n"))?;
    }
    Ok(verdict)
}

/// Records a case, or those in a folder that were not written by hand. Returns their files.
async fn record_all(
    global: &Global,
    options: &TestPlugin,
    plugin: &Arc<Plugin>,
    path: &Path,
) -> Result<Vec<PathBuf>, Diagnostic> {
    let mut files = Vec::new();
    if path.is_dir() {
        for file in cases::find(path)? {
            files.extend(cases::is_recordable(&file)?.then_some(file));
        }
    } else {
        files.push(path.into());
    }
    if files.is_empty() {
        let help = "write a case with no `expect`; to record over one that was written by hand, name its file";
        return Err(Diagnostic::invalid(format!("{} holds no case to record", path.display()), help));
    }
    for file in &files {
        record(global, options, plugin, file, !path.is_dir()).await?;
    }
    Ok(files)
}

/// Only a case that `is_named` may be turned from a success into a failure.
async fn record(
    global: &Global,
    options: &TestPlugin,
    plugin: &Arc<Plugin>,
    path: &Path,
    is_named: bool,
) -> Result<(), Diagnostic> {
    let setup = Setup::load(global)?;
    let recording = Recording::begin(plugin, path, NodeServices::new(&setup.home, setup.client.clone()))?;
    let case = &recording.case;
    if case.call == Call::Run {
        let type_name = case.subject(&plugin.manifest).map(|(_, name)| name).unwrap_or_default();
        let job = json!({"global": case.global, "ops": [{"type": type_name, "id": "op", "args": case.input}]});
        let installed = setup.plugins().await?;
        let tried = [recording.plugin.clone()];
        let quiet = Global { json: false, ..global.clone() };
        let file = JobFile::of(&case.name, &job);
        let options = Run { spares_stdout: true, ..Run::default() };
        if !matches!(run_file(&quiet, &options, &setup, &installed, &tried, file).await?, Exit::Success | Exit::Failed)
        {
            return Err(Diagnostic::invalid("the op did not run to its end", format!("{} was not changed", case.name)));
        }
    } else {
        recording.call(options.service).await?;
    }
    if let Some(error) = recording.write(is_named).await? {
        let message = format!("{}: the call failed, and the case now expects that: {error}", path.display());
        print_error_stream(&notice(Level::Warning, &message));
    }
    print_error_stream(&printable(&format!("recorded {}; read it for secrets before you share it", path.display())));
    Ok(())
}
