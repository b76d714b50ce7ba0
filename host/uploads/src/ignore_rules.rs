//! Decides what a folder's `.berthignore` and `.gitignore` files leave out.

use std::io;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

const OWN_FILE: &str = ".berthignore";
const GIT_FILE: &str = ".gitignore";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The rules of one folder.
struct Level {
    folder: PathBuf,
    rules: Gitignore,
    /// Whether the rules are a `.berthignore`, which takes the place of every `.gitignore`.
    is_own: bool,
}

/// The rules of the folders that lead to where a walk is, the outermost first.
#[derive(Default)]
pub(crate) struct IgnoreRules(Vec<Level>);

/// Reads a file of rules. A line that cannot be read is an error, or what it names would be sent.
fn read_rules(folder: &Path, file: &Path) -> io::Result<Gitignore> {
    let at = |place: String, cause: String| io::Error::other(format!("{}{place}: {cause}", file.display()));
    let bytes = berth_store::read_file(file, MAX_FILE_BYTES).map_err(|cause| at(String::new(), cause.to_string()))?;
    if bytes.contains(&0) {
        return Err(at(String::new(), "it has NUL bytes, as UTF-16 text does; save it as UTF-8".into()));
    }
    let mut rules = GitignoreBuilder::new(folder);
    for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).trim_start_matches('\u{FEFF}').lines()) {
        rules.add_line(None, line).map_err(|cause| at(format!(":{number}"), cause.to_string()))?;
    }
    rules.build().map_err(|cause| at(String::new(), cause.to_string()))
}

impl IgnoreRules {
    /// The rules for the folder `top`, an absolute path. Those of the folders above count as far up as its Git
    /// repository goes, unless they leave out `top` itself, which the user has asked for by name.
    pub fn of(top: &Path) -> io::Result<Self> {
        let levels_up = top.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
        let lineage = Vec::from_iter(top.ancestors().take(levels_up + 1));
        let mut rules = Self::default();
        for folder in lineage.into_iter().rev() {
            if rules.ignores(folder, true) {
                rules = Self::default();
                return rules.enter(top).map(|()| rules);
            }
            rules.enter(folder)?;
        }
        Ok(rules)
    }

    fn has_own(&self) -> bool {
        self.0.iter().any(|level| level.is_own)
    }

    fn enter(&mut self, folder: &Path) -> io::Result<()> {
        let is_own = folder.join(OWN_FILE).is_file();
        let file = folder.join(if is_own { OWN_FILE } else { GIT_FILE });
        if is_own || (!self.has_own() && file.is_file()) {
            self.0.push(Level { folder: folder.into(), rules: read_rules(folder, &file)?, is_own });
        }
        Ok(())
    }

    /// Whether the innermost rule that names `path` leaves it out. Without one, only Git's own folder is left out.
    fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let has_own = self.has_own();
        let levels = self.0.iter().rev().filter(|level| level.is_own == has_own);
        let mut verdicts = levels.map(|level| (level.is_own, level.rules.matched(path, is_folder)));
        let is_git = path.file_name().is_some_and(|name| name == ".git");
        match verdicts.find(|(_, verdict)| !verdict.is_none()) {
            // Git pays no heed to a rule such as `!*/` for its own folder.
            Some((is_own, verdict)) => verdict.is_ignore() || (is_git && !is_own),
            None => is_git,
        }
    }

    /// Whether `path` is to be sent. Paths must come in the order of a walk, each folder right before all that it holds.
    pub fn admits(&mut self, path: &Path, is_folder: bool) -> io::Result<bool> {
        while self.0.pop_if(|level| !path.starts_with(&level.folder)).is_some() {}
        let is_admitted = !self.ignores(path, is_folder);
        if is_admitted && is_folder {
            self.enter(path)?;
        }
        Ok(is_admitted)
    }
}
