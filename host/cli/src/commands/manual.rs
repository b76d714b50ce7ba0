//! What is made from the command line's own definition: completions, man pages and `docs/reference.md`.

use std::path::Path;

use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

use crate::args::Cli;
use crate::display::{output_failure, print_line};
use crate::exit::Exit;
use berth_job::Diagnostic;

pub fn completions(shell: Shell) -> Result<Exit, Diagnostic> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
    print_line(String::from_utf8_lossy(&script).trim_end()).map(|()| Exit::Success)
}

pub fn manual(man_folder: Option<&Path>) -> Result<Exit, Diagnostic> {
    match man_folder {
        Some(folder) => clap_mangen::generate_to(Cli::command(), folder).or_else(output_failure),
        None => print_line(&reference()),
    }
    .map(|()| Exit::Success)
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let values = Vec::from_iter(argument.get_possible_values().iter().map(|it| it.get_name().to_owned()));
        help.extend((!values.is_empty()).then(|| format!(" [one of: {}]", values.join(", "))));
        help.extend(argument.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
    }
    format!("| `{short}{argument}` | {} |\n", help.trim().replace('|', "\\|"))
}

fn section(command: &Command, name: &str, text: &mut String) {
    let is_root = !name.contains(' ');
    let is_its_own = |it: &&Arg| !it.is_hide_set() && it.get_id() != "help" && (is_root || !it.is_global_set());
    let rows: String = command.get_arguments().filter(is_its_own).map(row).collect();
    let level = if name.matches(' ').count() > 1 { "###" } else { "##" };
    let about = command.get_about();
    *text += &format!("\n{level} {name}\n\n{}.\n", about.map(ToString::to_string).unwrap_or_default());
    if !rows.is_empty() {
        *text +=
            &format!("\n| {} | Meaning |\n|---|---|\n{rows}", if is_root { "For every command" } else { "Argument" });
    }
    for inner in command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help") {
        section(inner, &format!("{name} {}", inner.get_name()), text);
    }
}

fn reference() -> String {
    let mut command = Cli::command();
    let mut text = String::from("# Command reference\n\nWritten by `berth manual`.\n");
    command.build();
    section(&command, "berth", &mut text);
    text.trim_end().into()
}
