//! A component's author, repository and licence, in the custom sections that `wasm-tools metadata` reads and writes.

use serde::{Deserialize, Serialize};

use crate::sections;

const AUTHORS: &str = "authors";
const REPOSITORY: &str = "source";
const LICENSE: &str = "licenses";
const MAX_CHARACTERS: usize = 200;

/// What a component says of itself. Anyone can write anything here.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub authors: Option<String>,
    pub repository: Option<String>,
    pub license: Option<String>,
}

impl Claims {
    pub(crate) fn of(component: &[u8]) -> Self {
        let read = |name: &str| {
            let section = sections::custom_sections(component).filter(|section| section.name == name).last()?;
            Some(one_line(section.content)).filter(|text| !text.is_empty())
        };
        Self { authors: read(AUTHORS), repository: read(REPOSITORY), license: read(LICENSE) }
    }

    /// The component with these claims. Where one is absent, the component keeps its own.
    pub fn write_into(&self, mut component: Vec<u8>) -> Vec<u8> {
        for (name, text) in [(AUTHORS, &self.authors), (REPOSITORY, &self.repository), (LICENSE, &self.license)] {
            if let Some(text) = text {
                component = sections::without(&component, name);
                sections::append(&mut component, name, text.as_bytes());
            }
        }
        component
    }
}

/// A short line with no runs of spaces, which could wrap the text into a forged line of a terminal.
pub fn one_line(content: impl AsRef<[u8]>) -> String {
    let content = content.as_ref();
    let start = String::from_utf8_lossy(content.get(..MAX_CHARACTERS * 8).unwrap_or(content));
    let words = start.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = Vec::from_iter(words).join(" ");
    let mut shown: String = line.chars().take(MAX_CHARACTERS).collect();
    if shown.len() < line.len() {
        shown.push('…');
    }
    shown
}
