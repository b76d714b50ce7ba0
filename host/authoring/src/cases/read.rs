//! Reads a case from its file.

use std::path::Path;

use berth_job::{Diagnostic, settings};

use super::case::Case;
use super::keys::check_case;
use crate::files::{Result, read_text};

const HELP: &str = "docs/plugin-cases.md describes every key";

impl Case {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&path.display().to_string(), &read_text(path)?)
    }

    pub(super) fn parse(name: &str, text: &str) -> Result<Self> {
        let case: Self = settings::parse(text).map_err(|error| {
            let position = error.position.map(|(line, column)| format!(":{line}:{column}")).unwrap_or_default();
            Diagnostic::invalid(format!("{name}{position}: {}", error.message), error.suggestion.unwrap_or(HELP.into()))
        })?;
        check_case(&case).map_err(|(mistake, help)| Diagnostic::invalid(format!("{name}: {mistake}"), help))?;
        Ok(Self { name: name.into(), ..case })
    }
}
