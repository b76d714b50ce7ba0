//! Turns a file, as editors and shells really save it, into plain text.

/// The bytes are neither UTF-8, nor UTF-16 with a byte-order mark.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("line {line} is not valid UTF-8; save the file as UTF-8")]
pub struct TextError {
    line: usize,
}

/// Reads UTF-8, or the encoding that a byte-order mark names, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // No text has a NUL, so one shows that the file is in another encoding.
    match text.find(|character| character == '\0' || (is_malformed && character == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => Err(TextError { line: position(&text, offset).0 }),
        None => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

/// The line and column, both from 1, of a byte offset.
pub fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = text.get(..text.floor_char_boundary(offset)).unwrap_or_default();
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|c| *c != '\n').count() + 1)
}

/// A hint for a syntax error on `line`, if pasting from a web page or a chat has left something that a parser's words
/// do not name.
pub(crate) fn paste_hint(text: &str, line: usize) -> Option<String> {
    let lines = || text.lines().zip(1..).take(line);
    if let Some((_, number)) = lines().find(|(its, _)| its.starts_with("```")) {
        return Some(format!("line {number} is a Markdown fence; remove the fences"));
    }
    // YAML notices only on the next line.
    let (_, number) = lines().skip(line.saturating_sub(2)).find(|(its, _)| its.contains('\u{A0}'))?;
    Some(format!("line {number} has a no-break space, which only looks like a space; type it anew"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let saved = "{\r\n\"é😀\"\r\n}";
        let marked = format!("\u{FEFF}{saved}");
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [saved.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "{\n\"é😀\"\n}");
        }
    }

    #[test]
    fn what_a_paste_leaves_is_named() {
        let help = |text: &str| crate::document::Document::parse("job", text.as_bytes()).unwrap_err().help;
        assert!(help("a: 1\nb:\u{A0}2\nc: 3\n").starts_with("line 2 has a no-break space"));
        assert!(help("```json\n{}\n```\n").starts_with("line 1 is a Markdown fence"));
        let refusal = crate::settings::parse::<toml::Table>("a =\u{A0}1").unwrap_err();
        assert!(refusal.suggestion.unwrap().starts_with("line 1 has a no-break space"));
    }

    #[test]
    fn another_encoding_is_refused_at_its_line() {
        assert_eq!(decode(b"a\ncaf\xe9"), Err(TextError { line: 2 }));
        for bytes in [&b"\xff\xfea"[..], b"\xff\xfe\0\0a\0\0\0", b"a\0b\0"] {
            assert_eq!(decode(bytes), Err(TextError { line: 1 }));
        }
    }
}
