//! Holds values against a schema. The validator's own messages quote values, so only its facts are passed on.

use berth_fields::quote;
use boon::{CompileError, Compiler, Draft, ErrorKind, InstanceToken, SchemeUrlLoader, ValidationError};
use serde_json::Value;

const ADDRESS: &str = "berth:///schema.json";

pub(super) struct Validator {
    schemas: boon::Schemas,
    index: boon::SchemaIndex,
}

pub(super) struct Mismatch {
    /// The keys and positions that lead to the value.
    pub path: Vec<String>,
    pub kind: MismatchKind,
}

pub(super) enum MismatchKind {
    Missing(String),
    UnknownKey(String),
    /// The value fails this keyword.
    Keyword(&'static str),
}

impl Validator {
    /// The error follows the words "the schema".
    pub fn new(schema: &Value) -> Result<Self, String> {
        let mut compiler = Compiler::new();
        compiler.set_default_draft(Draft::V2020_12);
        // The default loader reads files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let mut schemas = boon::Schemas::new();
        let unusable = |cause: CompileError| format!("cannot be used: {}", quote(&cause.to_string()));
        compiler.add_resource(ADDRESS, schema.clone()).map_err(unusable)?;
        match compiler.compile(ADDRESS, &mut schemas) {
            Ok(index) => Ok(Self { schemas, index }),
            Err(CompileError::ValidationError { src, .. }) => {
                let path = mismatches(&src).into_iter().next().map(|first| first.path.join("/")).unwrap_or_default();
                Err(format!("is not valid JSON Schema at {}", quote(&format!("/{path}"))))
            }
            Err(cause) => Err(unusable(cause)),
        }
    }

    pub fn mismatches(&self, value: &Value) -> Vec<Mismatch> {
        self.schemas.validate(value, self.index).err().map(|error| mismatches(&error)).unwrap_or_default()
    }
}

fn mismatches(error: &ValidationError<'_, '_>) -> Vec<Mismatch> {
    let kinds = match &error.kind {
        ErrorKind::Group | ErrorKind::Schema { .. } | ErrorKind::Reference { .. } | ErrorKind::AllOf
            if !error.causes.is_empty() =>
        {
            return error.causes.iter().flat_map(mismatches).collect();
        }
        ErrorKind::Required { want: keys } | ErrorKind::DependentRequired { missing: keys, .. } => {
            keys.iter().map(|key| MismatchKind::Missing(key.to_string())).collect()
        }
        ErrorKind::AdditionalProperties { got } => {
            got.iter().map(|key| MismatchKind::UnknownKey(key.to_string())).collect()
        }
        other => vec![MismatchKind::Keyword(other.keyword_path().map_or("false", |path| path.keyword))],
    };
    let step = |token: &InstanceToken<'_>| match token {
        InstanceToken::Prop(key) => key.to_string(),
        InstanceToken::Item(position) => position.to_string(),
    };
    let path = Vec::from_iter(error.instance_location.tokens.iter().map(step));
    kinds.into_iter().map(|kind| Mismatch { path: path.clone(), kind }).collect()
}
