//! Wording for messages about names.

const MAX_QUOTE_LENGTH: usize = 80;
const MAX_LIST_LENGTH: usize = 24;

/// `text` in backticks, on one line, and cut short if it is long.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from("`");
    for (count, character) in text.chars().enumerate() {
        if count == MAX_QUOTE_LENGTH {
            quoted.push('…');
            break;
        }
        if character.is_control() {
            quoted.extend(character.escape_default());
        } else {
            quoted.push(character);
        }
    }
    quoted + "`"
}

/// Help for a `given` name that is none of the `known` ones: the nearest, or else the list.
pub fn suggest<S: AsRef<str>>(given: &str, known: &[S]) -> String {
    let fold = |name: &str| -> String {
        name.chars()
            .take(MAX_QUOTE_LENGTH)
            .filter(|c| !matches!(c, '_' | '-'))
            .map(|c| c.to_ascii_lowercase())
            .collect()
    };
    let wanted = fold(given);
    let nearest = known.iter().map(|name| (strsim::osa_distance(&wanted, &fold(name.as_ref())), name.as_ref())).min();
    match nearest {
        Some((distance, name)) if distance <= (wanted.len() / 3).max(1) => format!("did you mean {}?", quote(name)),
        Some(_) => {
            let names: Vec<String> = known.iter().take(MAX_LIST_LENGTH).map(|name| quote(name.as_ref())).collect();
            format!("use one of {}{}", names.join(", "), if known.len() > MAX_LIST_LENGTH { ", …" } else { "" })
        }
        None => "there are none to choose from".into(),
    }
}
