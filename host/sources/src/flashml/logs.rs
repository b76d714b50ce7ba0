//! A task's output as the coordinator keeps it. It comes from the node's own log, and never passes through `out/`.

use std::collections::VecDeque;
use std::io;

use berth_job::state::Stream;
use berth_runner::Node;
use berth_store::log::Cursor;

pub(super) const NAMES: [&str; 2] = ["logs/stdout.txt", "logs/stderr.txt"];
/// The bytes that are kept of a stream's head, and of its tail. With the mark between them that is under 4 MiB.
const HALF_BYTES: usize = (2 << 20) - 64;

#[derive(Default)]
struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: usize,
}

impl Excerpt {
    fn add(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(HALF_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.omitted += self.tail.drain(..self.tail.len().saturating_sub(HALF_BYTES)).len();
    }

    fn into_bytes(mut self) -> Vec<u8> {
        if self.omitted > 0 {
            self.head.extend(format!("\n[berth: {} bytes left out]\n", self.omitted).bytes());
        }
        self.head.extend(self.tail);
        self.head
    }
}

/// Reads excerpts of a task's standard output and standard error. Blocks.
pub(super) fn read(node: &Node, job: &str) -> io::Result<[Vec<u8>; 2]> {
    let mut cursor = Cursor::new(node.home.log(job, 0), 0);
    let [mut output, mut errors] = <[Excerpt; 2]>::default();
    while let Some(chunk) = cursor.next_chunk()? {
        if chunk.stream == Stream::Stdout { &mut output } else { &mut errors }.add(&chunk.bytes);
    }
    Ok([output, errors].map(Excerpt::into_bytes))
}

/// The end of a task's output, which is where a program names its error.
pub(super) fn last_words(node: &Node, job: &str) -> String {
    let [output, errors] = read(node, job).unwrap_or_default();
    let bytes = if errors.trim_ascii().is_empty() { output.trim_ascii() } else { errors.trim_ascii() };
    String::from_utf8_lossy(bytes.split_at(bytes.len().saturating_sub(400)).1).into()
}
