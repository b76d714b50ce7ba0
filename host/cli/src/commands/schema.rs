//! `berth schema`.

use berth_job::{Diagnostic, quote};
use berth_sandbox::{Plugins, job_schema};
use serde_json::Value;

use crate::args::{Described, Global};
use crate::display::{print_line, printable, warn};
use crate::exit::Exit;
use crate::setup::Setup;

pub async fn schema(global: &Global, described: Described) -> Result<Exit, Diagnostic> {
    let schema = match described {
        Described::Job => of_jobs(&Setup::load(global)?.plugins().await?).await,
        Described::Config => berth_config::schema().into(),
    };
    print_line(&escaped(&format!("{schema:#}"))).map(|()| Exit::Success)
}

async fn of_jobs(plugins: &Plugins) -> Value {
    let mut types = Vec::new();
    for plugin in plugins.enabled() {
        let own = plugin.type_schemas().await.unwrap_or_else(|failure| {
            warn(&printable(&format!("the types of {plugin} are left out: {}", failure.message)));
            Vec::new()
        });
        for described in &own {
            if let Err(cause) = &described.schema {
                warn(&printable(&format!(
                    "{plugin}: the schema of {} {cause}, and is left out",
                    quote(&described.name)
                )));
            }
        }
        types.extend(own);
    }
    job_schema(&types)
}

/// The same JSON, with escapes for the characters that could steer a terminal. JSON itself escapes only some of them.
fn escaped(json: &str) -> String {
    let escape = |character: char| match character.to_string() {
        plain if character == '\n' || printable(&plain) == plain => plain,
        _ => format!("\\u{:04x}", u32::from(character)),
    };
    json.chars().map(escape).collect()
}
