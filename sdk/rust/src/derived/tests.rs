use std::collections::BTreeMap;

use berth_fields::Reader;
use serde::Deserialize;
use serde_json::{Value, json};

use super::parse;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    Fast,
    Exact { digits: u8 },
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Size {
    Named(String),
    Sides { width: u32, height: u32 },
}

#[derive(Debug, PartialEq, Deserialize)]
struct Shard {
    url: String,
    weight: Option<f64>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Args {
    name: String,
    #[serde(default)]
    times: u16,
    mode: Option<Mode>,
    size: Option<Size>,
    pair: Option<(u8, String)>,
    #[serde(default)]
    shards: Vec<Shard>,
    #[serde(default)]
    labels: BTreeMap<String, bool>,
}

fn read(input: &Value, unresolved: &[&str]) -> (Option<Args>, Vec<String>) {
    let reader = Reader::skipping(unresolved.iter().map(ToString::to_string));
    let args = parse(reader.root(input));
    let lines = reader.take_problems().into_iter().map(|it| format!("{}: {}; {}", it.at, it.message, it.help.unwrap()));
    (args, lines.collect())
}

#[test]
fn a_right_input_is_read_and_null_is_absent() {
    let input = json!({"name": "a", "times": 3.0, "mode": {"exact": {"digits": 2}}, "labels": null, "pair": [1, "b"]});
    let (args, problems) = read(&input, &[]);
    let args = args.unwrap();
    assert_eq!((args.times, args.mode, args.pair), (3, Some(Mode::Exact { digits: 2 }), Some((1, "b".into()))));
    assert_eq!(problems, [""; 0]);
}

#[test]
fn every_problem_has_its_place_once_and_no_value() {
    let input = json!({
        "nmae": "hunter2", "times": 70000, "mode": "fsat", "labels": {"a/b": "hunter2"}, "pair": [1, "b", 2],
        "shards": [{"url": 1}, {"url": "u"}, {"wieght": 1}],
    });
    let (args, problems) = read(&input, &[]);
    assert_eq!(args, None);
    assert_eq!(
        problems,
        [
            "/nmae: unknown key `nmae`; did you mean `name`?",
            "/times: expected a whole number from 0 to 65535; write a whole number from 0 to 65535 here",
            "/mode: this is none of the choices; did you mean `fast`?",
            "/labels/a~1b: expected true or false, found text; write true or false here, without quotes",
            "/pair: expected a list of 2; write a list of 2 here",
            "/shards/0/url: expected text, found a number; put the value in quotes",
            "/shards/2/wieght: unknown key `wieght`; did you mean `weight`?",
            "/shards/2/url: `url` is missing; add `url` here",
            "/name: `name` is missing; add `name` here",
        ]
    );
}

#[test]
fn a_literal_is_passed_over_wherever_it_is() {
    let whole = json!({
        "name": "a", "times": 1, "mode": {"exact": {"digits": 2}}, "size": {"width": 1, "height": 2},
        "pair": [1, "b"], "shards": [{"url": "u", "weight": 1}], "labels": {"a": true},
    });
    let places =
        "/name /times /mode /mode/exact /mode/exact/digits /size/width /pair/0 /shards/0 /shards/0/url /labels/a";
    for at in places.split(' ') {
        let mut input = whole.clone();
        *input.pointer_mut(at).unwrap() = json!("%%ops.a.results.b%%");
        assert_eq!(read(&input, &[at]).1, [""; 0], "{at}");
        input["labels"]["wrong"] = json!(1);
        assert_eq!(read(&input, &[at]).1.len(), 1, "{at}");
    }
    assert_eq!(read(&json!({"__spread__": "%%ops.a.results.b%%"}), &["/__spread__"]), (None, Vec::new()));
}

#[test]
fn no_input_is_refused_without_a_problem() {
    let odd = [json!(null), json!(-1), json!(1e300), json!("x"), json!([]), json!([null]), json!({}), json!({"a": {}})];
    for key in ["name", "times", "mode", "size", "pair", "shards", "labels"] {
        for value in &odd {
            let (args, problems) = read(&json!({"name": "a", key: value}), &[]);
            assert_eq!(args.is_none(), !problems.is_empty(), "{key} = {value}");
        }
    }
}
