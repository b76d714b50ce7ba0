//! `typed`: a third party's resource type for tests. Its files show the settings that it was given.

use berth_sdk::http::Request;
use berth_sdk::resource::{File, Findings, Listing, Resource, Spec};
use berth_sdk::{Manifest, Result, Schema, Schemas, json, parse};
use schemars::{JsonSchema, schema_for};
use serde::{Deserialize, Serialize};

struct Typed;

/// A data set of the zoo.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = json!({"dataset": "cats", "shards": [{"index": 1}]}))]
struct Fields {
    /// The data set's name.
    dataset: String,
    /// Only these shards.
    #[serde(default)]
    shards: Vec<Shard>,
    /// Whether to ask the zoo if it is there.
    #[serde(default)]
    ask: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Shard {
    /// Its number.
    index: u8,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Settings {
    /// The team that pays.
    #[schemars(pattern("^[a-z]+$"), example = &"vision")]
    team: String,
    /// How many copies to keep.
    #[schemars(range(min = 1, max = 9), extend("default" = 2))]
    copies: u8,
    /// The zoo's address.
    #[schemars(extend("default" = "https://zoo.example/v1"))]
    endpoint: String,
    /// Labels for the bill.
    labels: Option<Vec<String>>,
}

impl Resource for Typed {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("typed").resource("typed").wants_http("setting:endpoint").settings_of::<Self>()
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        // It counts on the host for its required settings.
        assert!(berth_sdk::setting("team").is_some());
        spec.check_fields(findings, parse::<Fields>).map(drop)
    }

    fn resolve(spec: &Spec, _: Option<String>, listing: &Listing) -> Result<Option<String>> {
        let fields: Fields = spec.read_fields(parse)?;
        let settings: Settings = berth_sdk::settings()?;
        if fields.ask {
            Request::get(&settings.endpoint).send()?.ok()?;
        }
        let shards = Vec::from_iter(fields.shards.iter().map(|shard| shard.index));
        let content = json!({"dataset": fields.dataset, "shards": shards, "settings": settings});
        listing.add(File::inline("given.json", content.to_string().as_bytes()));
        Ok(None)
    }
}

impl Schemas for Typed {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::new(schema_for!(Fields)))
    }

    fn of_settings() -> Option<Schema> {
        Some(Schema::new(schema_for!(Settings)))
    }
}

berth_sdk::resource_plugin!(Typed);
berth_sdk::schemas!(Typed);
