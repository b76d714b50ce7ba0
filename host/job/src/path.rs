//! Places inside a JSON value.

use berth_fields::child_pointer;
use serde_json::Value;

/// The way to a value during a walk. It costs nothing until its pointer is wanted.
#[derive(Clone, Copy)]
pub(crate) enum Trail<'a> {
    Root,
    Key(&'a Trail<'a>, &'a str),
    Index(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    pub(crate) fn pointer(&self) -> String {
        match self {
            Self::Root => String::new(),
            Self::Key(parent, key) => child_pointer(&parent.pointer(), key),
            Self::Index(parent, index) => format!("{}/{index}", parent.pointer()),
        }
    }
}

/// Calls `found` with each text in `value`, but for keys.
pub(crate) fn visit_texts<'a>(value: &'a Value, trail: &Trail<'_>, found: &mut impl FnMut(&'a str, &Trail<'_>)) {
    match value {
        Value::String(text) => found(text, trail),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                visit_texts(item, &Trail::Index(trail, index), found);
            }
        }
        Value::Object(object) => {
            for (key, child) in object {
                visit_texts(child, &Trail::Key(trail, key), found);
            }
        }
        _ => {}
    }
}

/// The keys and indices of a JSON Pointer.
pub(crate) fn segments(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|segment| segment.replace("~1", "/").replace("~0", "~"))
}

/// Writes a pointer into `root` as people read it: `$.ops[0].args.env["A B"]`.
pub fn json_path(root: &Value, pointer: &str) -> String {
    let mut path = String::from("$");
    let mut here = Some(root);
    for segment in segments(pointer) {
        let index = segment.parse::<usize>().ok().filter(|_| here.is_some_and(Value::is_array));
        here = here.and_then(|value| index.map_or_else(|| value.get(&segment), |index| value.get(index)));
        let is_plain = !segment.is_empty() && segment.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
        path += &match index {
            Some(index) => format!("[{index}]"),
            None if is_plain => format!(".{segment}"),
            None => format!("[{}]", Value::String(segment)),
        };
    }
    path
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn indices_and_odd_keys_are_told_apart() {
        let root = json!({"ops": [{"env": {"0": 1, "a/b": 2}}]});
        assert_eq!(json_path(&root, "/ops/0/env/0"), "$.ops[0].env.0");
        assert_eq!(json_path(&root, "/ops/0/env/a~1b"), r#"$.ops[0].env["a/b"]"#);
        assert_eq!(json_path(&root, "/ops/0/missing"), "$.ops[0].missing");
        assert_eq!(json_path(&root, ""), "$");
    }
}
