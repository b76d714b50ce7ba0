use proptest::prelude::*;
use serde_json::json;

use super::*;

const RESULTS: &[(&str, &[&str])] = &[
    ("ONE", &["v"]),
    ("TWO", &["p", "q"]),
    ("NONE", &[]),
    ("NUM", &["80"]),
    ("OBJ", &[r#"{"K":"1","N":2}"#]),
    ("ARR", &["[80,81]"]),
    ("CH", &["[8", "0,81]"]),
    ("PAIRS", &[r#"[{"key":"K","value":"1"},{"key":"E"}]"#]),
    ("FIGURES", &["[3.10, 1e6, 12345678901234567890123, 7]"]),
    ("SCORES", &[r#"{"loss": 0.10, "all": [1e6, "1e6"]}"#]),
    ("SLY", &["%%global.job%%", "__remove-if-empty__"]),
];

fn lookup(target: Target<'_>) -> Option<Found> {
    match target {
        Target::Secret(_) => None,
        Target::Global(_) => Some(Found::Text("J".into())),
        Target::Variable("json") => Some(Found::Text(r#"{"a":1}"#.into())),
        Target::Variable("big") => Some(Found::Text("x".repeat(1 << 20))),
        Target::Variable(_) => None,
        Target::Op { path, .. } => {
            let (_, matches) = RESULTS.iter().find(|(name, _)| path == format!("results.{name}"))?;
            Some(Found::Matches(matches.iter().map(|text| (*text).to_owned()).collect()))
        }
    }
}

/// Expands `args`, in which `@` and a name from `RESULTS` stands for that result's literal.
fn expanded(args: &Value) -> Result<Value, ExpandError> {
    let as_literal =
        |text: String, (name, _): &(&str, _)| text.replace(&format!("@{name}"), &format!("%%ops.a.results.{name}%%"));
    let args = serde_json::from_str(&RESULTS.iter().fold(args.to_string(), as_literal)).unwrap();
    expand(&args, &lookup).map(Value::from)
}

#[test]
fn values_take_the_shape_of_their_place() {
    let cases = [
        (json!("@ONE"), json!("v")),
        (json!("@TWO"), json!("p q")),
        (json!("@NONE"), json!("")),
        (json!("@NUM"), json!("80")),
        (json!("x @TWO @ARR"), json!("x p q 80 81")),
        (json!(["e", "@TWO", "@NONE"]), json!(["e", "p", "q"])),
        (json!("@ARR"), json!([80, 81])),
        (json!(["@ARR"]), json!([80, 81])),
        (json!([{"__spread__": "@ARR"}]), json!([80, 81])),
        (json!([{"__spread__": "@CH", "chunked": true}]), json!([80, 81])),
        (json!([{"__spread__": "@CH"}]), json!(["[8", "0,81]"])),
        (json!({"__spread__": "@OBJ", "K": "0"}), json!({"K": "1", "N": 2})),
        (json!([{"__spread__": "@OBJ", "type": "S3"}]), json!([{"type": "S3", "K": "1", "N": 2}])),
        (json!({"__pairs__": "@PAIRS"}), json!({"K": "1", "E": ""})),
        (json!([{"__pairs__": "@PAIRS"}]), json!([{"key": "K", "value": "1"}, {"key": "E"}])),
        (json!(["__remove-if-empty__", "@ONE"]), json!(["v"])),
    ];
    for (input, expected) in cases {
        assert_eq!(expanded(&json!({"x": input})), Ok(json!({"x": expected})), "{input}");
    }
    assert_eq!(
        expanded(&json!({"x": [{"__spread__": "@NONE"}, "__remove-if-empty__"], "y": []})),
        Ok(json!({"y": []}))
    );
}

#[test]
fn numbers_in_a_result_reach_a_process_as_they_were_printed() {
    let words = json!(["3.10", "1e6", "12345678901234567890123", 7]);
    let scores = r#"{"loss":0.10,"all":[1e6,"1e6"]}"#;
    let by_key = json!({"loss": "0.10", "all": r#"[1e6,"1e6"]"#});
    let cases = [
        (json!({"cmd": "echo @FIGURES"}), json!({"cmd": "echo 3.10 1e6 12345678901234567890123 7"})),
        (json!({"cmd": "@FIGURES"}), json!({"cmd": words})),
        (json!({"cmd": ["@FIGURES"]}), json!({"cmd": words})),
        (json!({"entrypoint": [{"__spread__": "@FIGURES"}]}), json!({"entrypoint": words})),
        (json!({"cmd": ["@SCORES"]}), json!({"cmd": [scores]})),
        (json!({"env": {"A": "@FIGURES"}}), json!({"env": {"A": "[3.10,1e6,12345678901234567890123,7]"}})),
        (json!({"env": {"A": "@SCORES"}}), json!({"env": {"A": scores}})),
        (json!({"env": {"__spread__": "@SCORES"}}), json!({"env": by_key})),
        (json!({"other": "@SCORES"}), json!({"other": {"loss": 0.1, "all": [1e6, "1e6"]}})),
    ];
    for (input, expected) in cases {
        assert_eq!(expanded(&input), Ok(expected), "{input}");
    }
}

#[test]
fn the_accidents_of_the_nosana_node_are_not_copied() {
    let plain = json!({"env": {"A": "{\"a\":1}", "B": "[\"x\",\"y\"]"}, "cmd": ["e", "{\"a\":1}", "[1,\"b\"]"]});
    assert_eq!(expanded(&plain), Ok(plain));
    let cases = [
        (json!("x @OBJ"), json!(r#"x {"K":"1","N":2}"#)),
        (json!("%%global.variables.json%%"), json!(r#"{"a":1}"#)),
        (json!([{"url": "@ONE"}]), json!([{"url": "v"}])),
        (json!("%%global.job%% %%global.host%%"), json!("J J")),
        (json!(["@SLY"]), json!(["%%global.job%%", "__remove-if-empty__"])),
    ];
    for (input, expected) in cases {
        assert_eq!(expanded(&json!({"x": input})), Ok(json!({"x": expected})), "{input}");
    }
}

#[test]
fn what_cannot_expand_says_why() {
    let error = |args| expanded(&args).unwrap_err().to_string();
    assert_eq!(
        error(json!({"cmd": "a %%ops.a.results.x%%"})),
        r#"Unresolved literal: "%%ops.a.results.x%%" (opId="a", path="results.x")"#
    );
    let needs_object = "the marker at args/env/__spread__ needs exactly one match, which is a JSON object";
    assert_eq!(error(json!({"env": {"__spread__": "@NONE"}})), needs_object);
    assert_eq!(error(json!({"env": {"__spread__": "@ARR"}})), needs_object);
    assert!(error(json!({"x": [{"__spread__": "@TWO", "chunked": true}]})).contains("one JSON list"));
    assert!(error(json!({"x": "%%global.variables.big%%".repeat(5)})).contains("limit of 4 MiB"));
}

#[test]
fn a_preview_knows_only_variables() {
    let args = json!({
        "image": "a:%%global.variables.TAG%%",
        "cmd": ["__remove-if-empty__", "%%global.job%%", {"__spread__": "%%ops.a.results.x%%"}, "kept"],
        "env": {"__spread__": "%%ops.a.results.x%%"},
    });
    let (known, unresolved) = preview(args.as_object().unwrap(), &[("TAG".into(), "1".into())].into());
    assert_eq!(known["image"], "a:1");
    assert_eq!(known["cmd"], args["cmd"]);
    assert_eq!(unresolved, ["/cmd/0", "/cmd/1", "/cmd/2", "/env/__spread__"]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn text_around_a_literal_is_untouched(before in "[%a.é{\\[ ]{0,12}", after in "[%a.é{\\[ ]{0,12}") {
        let args = json!({"with": format!("{before}%%global.job%%{after}"), "without": [format!("{before}{after}")]});
        let expected = json!({"with": format!("{before}J{after}"), "without": [format!("{before}{after}")]});
        prop_assert_eq!(expanded(&args), Ok(expected));
    }
}
