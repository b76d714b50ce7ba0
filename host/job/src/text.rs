//! Turns a file, as editors and shells really save it, into plain text.

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum TextError {
    #[error("line {line} is not valid UTF-8; save the file as UTF-8")]
    NotUtf8 { line: usize },
    #[error("the file looks like UTF-16 but is damaged; save it as UTF-8")]
    BrokenUtf16,
    #[error("the file is UTF-32; save it as UTF-8")]
    Utf32,
}

/// Reads UTF-8 or UTF-16, drops a byte-order mark, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => return Err(TextError::Utf32),
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|cause| {
            let valid = bytes.iter().take(cause.utf8_error().valid_up_to());
            TextError::NotUtf8 { line: valid.filter(|byte| **byte == b'\n').count() + 1 }
        })?,
    };
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, TextError> {
    let (pairs, []) = bytes.as_chunks::<2>() else { return Err(TextError::BrokenUtf16) };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().map_err(|_| TextError::BrokenUtf16)
}

/// The line and column, both from 1, of a byte offset.
pub fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = text.get(..text.floor_char_boundary(offset)).unwrap_or_default();
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|c| *c != '\n').count() + 1)
}

/// For a syntax error on `line`: what pasting from a web page or a chat leaves, which a parser's words do not name.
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
        for text in [saved, &marked] {
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).unwrap(), "{\n\"é😀\"\n}");
            }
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
    fn other_encodings_are_named() {
        assert_eq!(decode(b"a\ncaf\xe9"), Err(TextError::NotUtf8 { line: 2 }));
        assert_eq!(decode(b"\xff\xfea"), Err(TextError::BrokenUtf16));
        assert_eq!(decode(b"\xff\xfe\0\0a\0\0\0"), Err(TextError::Utf32));
    }
}
