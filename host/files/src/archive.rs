//! A tree as a tar archive, whose first entry is the tree's top.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};

use tar::{EntryType, Header};

use crate::paths::name_as_text;
use crate::screen::Screen;
use crate::{Entry, EntryKind, Ration, Rationed, Sink, Summary};

/// The `tar` crate holds an entry's long names and PAX records in memory, however large they claim to be.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 512;
const BUFFER_BYTES: usize = 256 << 10;
/// The name of the entry that carries [`Summary::fault`]. It is a global header, so no job's file can pass for it.
const FAULT_ENTRY: &str = "berth-fault";
const MAX_FAULT_BYTES: u64 = 4096;

fn broke_off() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the transfer broke off")
}

/// An entry's name without the `./` and `/` that engines put around it.
fn tidy(name: &[u8]) -> String {
    let name = name_as_text(name);
    let name = name.strip_prefix("./").unwrap_or(&name).trim_matches('/');
    if name == "." { String::new() } else { name.into() }
}

fn below<'a>(top: &str, name: &'a str) -> Option<&'a str> {
    match name.strip_prefix(top)? {
        rest if rest.is_empty() || top.is_empty() => Some(rest),
        rest => rest.strip_prefix('/'),
    }
}

/// Passes an archive's entries to `sink`. The name of its top is dropped, since the receiver chooses that. Blocks.
pub fn read_archive(input: impl Read, sink: &mut dyn Sink) -> io::Result<Summary> {
    let ration = Ration::default();
    let input = BufReader::with_capacity(BUFFER_BYTES, input);
    let mut archive = tar::Archive::new(Rationed { input, ration: &ration });
    let mut screen = Screen::new(sink);
    let mut top = None;
    let mut entries = archive.entries()?;
    loop {
        ration.left.set(MAX_HEADER_BYTES);
        let Some(mut entry) = entries.next().transpose()? else { break };
        ration.left.set(u64::MAX);
        let name = tidy(&entry.path_bytes());
        if entry.header().entry_type() == EntryType::XGlobalHeader && name == FAULT_ENTRY {
            screen.summary.fault = Some(io::read_to_string(entry.by_ref().take(MAX_FAULT_BYTES))?);
            continue;
        }
        let top = top.get_or_insert_with(|| name.clone());
        match below(top, &name) {
            Some(path) => add(&mut screen, top, path, &mut entry)?,
            None => screen.leave_out(&name, "lies outside")?,
        }
        // A file that was left out is still to be read.
        io::copy(&mut entry, &mut io::sink())?;
    }
    // The crate takes a stream that breaks off between entries for a whole one. Only that has a second empty block.
    ration.left.set(MAX_HEADER_BYTES);
    if io::copy(&mut archive.into_inner(), &mut io::sink())? < BLOCK_BYTES || top.is_none() {
        return Err(broke_off());
    }
    Ok(screen.summary)
}

fn add(screen: &mut Screen<'_>, top: &str, path: &str, entry: &mut tar::Entry<'_, impl Read>) -> io::Result<()> {
    let mode = entry.header().mode()?;
    let modified = entry.header().mtime().unwrap_or(0);
    let link = entry.link_name_bytes().unwrap_or_default().into_owned();
    let original = tidy(&link);
    let kind = match entry.header().entry_type() {
        EntryType::Directory => EntryKind::Folder,
        EntryType::Regular => EntryKind::File { size: entry.size(), content: entry },
        EntryType::Symlink => EntryKind::SymbolicLink { target: &name_as_text(&link) },
        EntryType::Link => EntryKind::HardLink { target: below(top, &original).unwrap_or("/") },
        // Its holes would take no time to send, and years to read.
        EntryType::GNUSparse => return Err(io::Error::other("the archive has a sparse entry")),
        _ => return screen.leave_out(path, "is a device, a pipe or a socket"),
    };
    screen.add(Entry { path, kind, mode, modified })
}

/// Writes a tree as an archive. One that is dropped before [`Self::finish`] has no end, so its reader fails.
pub struct ArchiveWriter<W: Write> {
    output: tar::Builder<Unended<W>>,
    top: String,
    owner: (u32, u32),
}

/// An output that can be shut, since the `tar` crate ends an archive whenever its builder is dropped.
struct Unended<W: Write>(Option<BufWriter<W>>);

impl<W: Write> Write for Unended<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().ok_or_else(broke_off)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().ok_or_else(broke_off)?.flush()
    }
}

impl<W: Write> ArchiveWriter<W> {
    /// `top` names the first entry. If it is empty, the archive has only what is within the top folder.
    pub fn new(output: W, top: &str) -> Self {
        let output = Unended(Some(BufWriter::with_capacity(BUFFER_BYTES, output)));
        Self { output: tar::Builder::new(output), top: top.into(), owner: (0, 0) }
    }

    /// Gives every entry to this user and group, in place of root.
    pub fn owned_by(mut self, user: u32, group: u32) -> Self {
        self.owner = (user, group);
        self
    }

    /// Tells the reader why the files that it has got are not those that it asked for. An error would not reach it,
    /// since the status of an HTTP reply has been sent by then.
    pub fn add_fault(&mut self, fault: &str) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::XGlobalHeader);
        header.set_size(fault.len() as u64);
        self.output.append_data(&mut header, FAULT_ENTRY, fault.as_bytes())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.output.finish()?;
        self.output.get_mut().flush()
    }

    fn name_of(&self, path: &str) -> String {
        format!("{}/{path}", self.top).trim_matches('/').into()
    }
}

impl<W: Write> Drop for ArchiveWriter<W> {
    fn drop(&mut self) {
        self.output.get_mut().0 = None;
    }
}

impl<W: Write> Sink for ArchiveWriter<W> {
    fn add(&mut self, Entry { path, kind, mode, modified }: Entry<'_>) -> io::Result<()> {
        let name = self.name_of(path);
        let mut header = Header::new_gnu();
        header.set_mode(mode);
        header.set_mtime(modified);
        header.set_uid(self.owner.0.into());
        header.set_gid(self.owner.1.into());
        header.set_size(0);
        match kind {
            EntryKind::Folder if name.is_empty() => Ok(()),
            EntryKind::Folder => {
                header.set_entry_type(EntryType::Directory);
                self.output.append_data(&mut header, name, io::empty())
            }
            EntryKind::File { size, content } => {
                header.set_entry_type(EntryType::Regular);
                header.set_size(size);
                self.output.append_data(&mut header, name, content)
            }
            EntryKind::SymbolicLink { target } => {
                header.set_entry_type(EntryType::Symlink);
                self.output.append_link(&mut header, name, target)
            }
            EntryKind::HardLink { target } => {
                header.set_entry_type(EntryType::Link);
                let target = self.name_of(target);
                self.output.append_link(&mut header, name, target)
            }
        }
    }
}
