//! Gives a plugin's table in `berth.toml` the values of an earlier one, and keeps the lines that already agree.

use toml_edit::{Item, TableLike, TomlError, Value};

use super::edit::{dotted, table, with_table};
use super::previous::table_in;

pub(super) fn restore(text: &str, name: &str, wanted: &toml::Table) -> Result<String, TomlError> {
    let present = table_in(text, name).unwrap_or_default();
    with_table(text, name, |own| align(own, &present, wanted))
}

/// `present` holds the values that `written` has now.
fn align(written: &mut dyn TableLike, present: &toml::Table, wanted: &toml::Table) -> Option<()> {
    for key in present.keys().filter(|key| !wanted.contains_key(*key)) {
        written.remove(key);
    }
    for (key, value) in wanted.iter().filter(|(key, value)| present.get(*key) != Some(value)) {
        match (present.get(key), value) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(value)) => {
                align(table(written, key, dotted())?, inner, value)?;
            }
            (None, toml::Value::Table(value)) if !value.is_empty() => {
                align(table(written, key, dotted())?, &toml::Table::new(), value)?;
            }
            _ => {
                let mut new: Value = value.to_string().parse().ok()?;
                match written.get_mut(key).and_then(Item::as_value_mut) {
                    Some(old) => {
                        *new.decor_mut() = old.decor().clone();
                        *old = new;
                    }
                    None => drop(written.insert(key, Item::Value(new))),
                }
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_layout_of_a_table_can_be_given_the_values_of_any_other() {
        let layouts = [
            "[plugins.zoo]\nsource = 'a'\n",
            "[plugins.zoo]\nsource = 'b'\ngrants.secrets = ['A']\nsettings.old = 1\nsettings.deep = 'text'\n",
            "[plugins.zoo]\nsource = 'c'\n[plugins.zoo.grants]\nhttp = []\n[plugins.zoo.settings.deep]\nx = \"\\n\"\n",
            "plugins = { zoo = { source = 'd', grants = {}, settings = { deep = [{ x = 1.5 }] } } }\n",
        ];
        for (text, other) in layouts.iter().flat_map(|text| layouts.map(|other| (text, other))) {
            let wanted = table_in(other, "zoo").unwrap();
            let restored = restore(text, "zoo", &wanted).unwrap();
            let values = |table: toml::Table| {
                let mut values = serde_json::to_value(table).unwrap();
                // A table of dotted keys goes with its last key.
                values.as_object_mut().unwrap().retain(|_, value| *value != serde_json::json!({}));
                values
            };
            assert_eq!(values(table_in(&restored, "zoo").unwrap()), values(wanted), "{restored}");
        }
    }

    #[test]
    fn comments_and_other_tables_stay() {
        let text = "# ours\n[plugins.zoo]\nsource = \"new\" # why\nlimits.handles = 9 # few\n\n[logs]\n";
        let earlier = text.replace("new", "old");
        assert_eq!(restore(text, "zoo", &table_in(&earlier, "zoo").unwrap()).unwrap(), earlier);
    }
}
