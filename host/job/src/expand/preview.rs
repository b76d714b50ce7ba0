//! An op's `args` as far as they are known before the job runs.

use std::collections::BTreeMap;

use berth_fields::MERGE_MARKERS;
use serde_json::{Map, Value};

use super::{Expander, Found, REMOVE_IF_EMPTY, splice_marker};
use crate::literal::Target;
use crate::path::Trail;

/// Fills in the job's variables, and lists the places that wait for anything else. The shape stays that of the file,
/// so a pointer into the preview is one into the file.
pub fn preview(args: &Map<String, Value>, variables: &BTreeMap<String, String>) -> (Map<String, Value>, Vec<String>) {
    let lookup = |target: Target<'_>| match target {
        Target::Variable(name) => variables.get(name).cloned().map(Found::Text),
        _ => None,
    };
    let mut preview = Preview { expander: Expander { lookup: &lookup, added_bytes: 0 }, unresolved: Vec::new() };
    let mut args = args.clone();
    preview.object(&mut args, &Trail::Root);
    (args, preview.unresolved)
}

struct Preview<'a> {
    expander: Expander<'a>,
    unresolved: Vec<String>,
}

impl Preview<'_> {
    fn object(&mut self, object: &mut Map<String, Value>, trail: &Trail<'_>) {
        for (key, value) in object {
            let trail = &Trail::Key(trail, key);
            if MERGE_MARKERS.contains(&key.as_str()) {
                self.unresolved.push(trail.pointer());
            } else {
                self.value(value, trail);
            }
        }
    }

    fn value(&mut self, value: &mut Value, trail: &Trail<'_>) {
        match value {
            Value::String(text) => match self.expander.embedded(text) {
                Ok(expanded) => *text = expanded,
                Err(_) => self.unresolved.push(trail.pointer()),
            },
            Value::Array(items) => {
                let is_top_level = matches!(trail, Trail::Key(Trail::Root, _));
                let removed = items.iter().position(|item| is_top_level && item == REMOVE_IF_EMPTY);
                for (index, item) in items.iter_mut().enumerate() {
                    let trail = &Trail::Index(trail, index);
                    if removed == Some(index) || splice_marker(item).is_some() {
                        self.unresolved.push(trail.pointer());
                    } else {
                        self.value(item, trail);
                    }
                }
            }
            Value::Object(object) => self.object(object, trail),
            _ => {}
        }
    }
}
