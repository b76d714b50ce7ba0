//! Lists the regular files of a tree that is not being written to a folder.

use std::collections::BTreeMap;
use std::io::{self, Read};

use berth_files::{Entry, EntryKind, Sink, WrittenFile};
use sha2::{Digest, Sha256};

/// Passes entries on, and hashes each file on its way.
pub(crate) struct Lister<'a> {
    sink: &'a mut dyn Sink,
    files: BTreeMap<String, WrittenFile>,
}

struct Hashing<'a> {
    input: &'a mut dyn Read,
    hash: Sha256,
}

impl Read for Hashing<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.hash.update(buffer.split_at(count).0);
        Ok(count)
    }
}

impl<'a> Lister<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, files: BTreeMap::new() }
    }

    /// The files, in the order of their paths.
    pub fn into_list(self) -> Vec<WrittenFile> {
        self.files.into_values().collect()
    }
}

impl Sink for Lister<'_> {
    fn add(&mut self, entry: Entry<'_>) -> io::Result<()> {
        let Entry { path, modified, .. } = entry;
        match entry.kind {
            EntryKind::File { size, content } => {
                let mut content = Hashing { input: content, hash: Sha256::new() };
                self.sink.add(Entry { kind: EntryKind::File { size, content: &mut content }, ..entry })?;
                io::copy(&mut content, &mut io::sink())?;
                let sha256 = hex::encode(content.hash.finalize());
                self.files.insert(path.into(), WrittenFile { path: path.into(), size, sha256, modified });
                Ok(())
            }
            EntryKind::HardLink { target } => {
                let file = self.files.get(target).map(|file| WrittenFile { path: path.into(), ..file.clone() });
                self.files.extend(file.map(|file| (path.into(), file)));
                self.sink.add(entry)
            }
            _ => self.sink.add(entry),
        }
    }
}
