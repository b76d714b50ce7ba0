use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{Schema, TypeSchema, job_schema};
use crate::{Kind, Manifest, PluginConfig};

fn refusal(schema: &Value) -> String {
    Schema::parse(&schema.to_string()).unwrap_err()
}

fn with_property(property: Value) -> Value {
    json!({"type": "object", "properties": {"a": property}})
}

fn manifest(schema: &Value) -> Result<Manifest, String> {
    let settings = ["a", "b"].map(|name| (name.into(), String::new())).into();
    let mut manifest = Manifest { settings, wants_http: vec!["setting:a".into()], ..Manifest::default() };
    manifest.set_settings_schema(&schema.to_string()).map(|()| manifest)
}

fn faults(schema: &Value, table: &str) -> Vec<String> {
    let config: PluginConfig = toml::from_str(table).unwrap();
    manifest(schema).unwrap().setting_faults(&config).into_iter().map(|fault| fault.message).collect()
}

#[test]
fn a_hostile_schema_is_refused_with_its_cause() {
    let twice = |level: usize| {
        (level.to_string(), json!({"allOf": vec![json!({"$ref": format!("#/$defs/{}", level + 1)}); 8]}))
    };
    let bomb: serde_json::Map<_, _> = (0..8).map(twice).chain([("8".into(), json!({}))]).collect();
    let long = json!({"description": "x".repeat(30_000)});
    for (schema, cause) in [
        (json!({"$ref": "https://schemas.example/a.json"}), "points outside it"),
        (json!({"$ref": "file:///a.json"}), "points outside it"),
        (json!({"$ref": "#/nowhere"}), "no JSON Pointer"),
        (with_property(json!({"$ref": "#"})), "leads back to itself"),
        (json!({"$dynamicRef": "#a"}), "does not take"),
        (json!({"$ref": "#/$defs/0", "$defs": bomb}), "more than 2000 parts"),
        (json!({"allOf": vec![json!({"$ref": "#/$defs/a"}); 10], "$defs": {"a": long}}), "larger than 256 KiB"),
        (json!({"description": "x".repeat(70_000)}), "larger than 64 KiB"),
        ((0..30).fold(json!({}), |inner, _| json!({"not": inner})), "24 schemas deep"),
        (json!({"const": (0..60).fold(json!(1), |inner, _| json!([inner]))}), "48 levels deep"),
        (with_property(json!({"pattern": "((a{100}){100}){100}"})), "has the pattern"),
        (json!({"patternProperties": {"(?=a)": {}}}), "has the pattern"),
        (with_property(json!({"type": "text"})), "not valid JSON Schema at `/properties/a/type`"),
        (json!({"type": "string"}), "does not describe an object"),
    ] {
        let said = refusal(&schema);
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_reference_keeps_the_keywords_beside_it() {
    let schema = json!({
        "properties": {"a": {"$ref": "#/$defs/n%20m", "default": 2}, "b": {"$ref": "#/$defs/n%20m", "maximum": 5}},
        "$defs": {"n m": {"type": "integer", "minimum": 1}},
    });
    assert_eq!(faults(&schema, "settings = { b = 3 }"), [""; 0]);
    assert_eq!(faults(&schema, "settings = { a = 0 }"), ["`a` must be a whole number of 1 or more"]);
    assert_eq!([0, 6].map(|b| faults(&schema, &format!("settings.b = {b}")).len()), [1, 1]);
}

#[test]
fn a_fault_names_its_place_and_never_the_value() {
    let inner = json!({"type": "object", "required": ["id"], "properties": {"id": {"enum": ["x", "y"]}}});
    let schema =
        json!({"required": ["b"], "properties": {"a": {"items": inner}, "b": {"type": "string", "pattern": "^k"}}});
    assert_eq!(
        faults(&schema, "settings.a = [{ id = 'hunter2' }, {}]"),
        ["`a.0.id` must be \"x\" or \"y\"", "`a.1` lacks `id`", "`b` is missing (text that matches `^k`)"]
    );
    assert_eq!(
        faults(&schema, "settings-from-env.b = 'PATH'"),
        ["`b` must be text that matches `^k` (it comes from the variable `PATH`)"]
    );
}

#[test]
fn text_is_read_as_json_only_where_the_schema_takes_no_text() {
    let read = |property, text| manifest(&with_property(property)).unwrap().read_setting("a", text);
    assert_eq!(read(json!({"type": ["integer", "null"]}), "3"), json!(3));
    assert_eq!(read(json!({"anyOf": [{"enum": [1, 3]}, {"type": "null"}]}), "3"), json!(3));
    assert_eq!(read(json!({"type": "array"}), "[\"x\"]"), json!(["x"]));
    assert_eq!(read(json!({"type": "integer"}), "three"), json!("three"));
    assert_eq!(read(json!({"type": "string"}), "3"), json!("3"));
    assert_eq!(read(json!({}), "3"), json!("3"));
}

#[test]
fn a_default_url_is_asked_for_and_grants_nothing_by_itself() {
    let manifest = manifest(&with_property(json!({"default": "https://zoo.example/v1"}))).unwrap();
    assert_eq!(manifest.wants_http, ["setting:a", "https://zoo.example"]);
    let config: PluginConfig = toml::from_str("grants.http = ['setting:a']").unwrap();
    assert_eq!(manifest.settings_under(&config)["a"], "https://zoo.example/v1");
    assert_eq!(config.http_patterns(), []);
}

#[test]
fn a_schema_of_settings_agrees_with_itself_and_the_manifest() {
    for (schema, cause) in [
        (json!({"required": ["c"]}), "has `c`, which the manifest does not declare"),
        (with_property(json!({"type": "integer", "default": "x"})), "does not take its own default for `a`"),
        (with_property(json!({"default": "https://*.example"})), "not the URL of one host"),
    ] {
        let said = manifest(&schema).unwrap_err();
        assert!(said.contains(cause), "{said}");
    }
}

fn any_schema() -> impl Strategy<Value = Value> {
    let keywords = "type properties items anyOf oneOf allOf required default enum pattern $ref $defs a examples \
        additionalProperties minimum x-berth-kind not";
    let keyword = prop::sample::select(Vec::from_iter(keywords.split(' ').map(String::from)));
    let words = ["object", "string", "array", "integer", "a", "#", "#/$defs/a", "resource", "(", "\\c"];
    let leaves = words.map(Value::from).into_iter().chain([json!(1), json!(true), json!(false), json!(null)]);
    prop::sample::select(Vec::from_iter(leaves)).prop_recursive(5, 24, 3, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec((keyword.clone(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(200) })]

    #[test]
    fn whatever_is_taken_can_be_shown_and_makes_a_valid_schema_of_a_job(property in any_schema()) {
        if let Ok(schema) = Schema::parse(&with_property(property).to_string()) {
            prop_assert_eq!(&schema.keys()[0].path, "a");
            prop_assert!(schema.example().is_object());
            let job = job_schema(&[TypeSchema { kind: Kind::Resource, name: "a".into(), schema: Ok(Some(schema)) }]);
            let mut compiler = boon::Compiler::new();
            compiler.add_resource("berth:///job.json", job).unwrap();
            prop_assert!(compiler.compile("berth:///job.json", &mut boon::Schemas::new()).is_ok());
        }
    }
}
