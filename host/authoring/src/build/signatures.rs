//! Describes a world's functions and their types as JSON, from which the Python and JavaScript SDKs check each value
//! that a plugin hands to the host. Their bindings alone would trap on a wrong value, or silently convert it.
//!
//! The JSON holds only objects, lists and ASCII text, so it is also a Python expression. A type is a primitive's WIT
//! name, `json`, `unit`, `any`, or an object whose `kind` says which other keys it has.

#![expect(clippy::indexing_slicing, reason = "each id comes from the `Resolve` that it indexes")]

use berth_job::Diagnostic;
use serde_json::{Value, json};
use wit_parser::{Function, FunctionKind, Handle, Resolve, Type, TypeDefKind, TypeId, TypeOwner, WorldItem};

use crate::Project;
use crate::files::Result;

/// The world that a plugin is built for, when its SDK checks values and exports schemas for it.
pub(super) struct CheckedWorld {
    pub name: String,
    pub signatures: Value,
}

impl CheckedWorld {
    pub fn prepare(project: &Project) -> Result<Self> {
        let wit = project.folder.join("wit");
        // A plugin keeps the WIT that it was written for, which may be older than schemas.
        let name = project.prepare_world_with(wit.join("schemas.wit").exists())?;
        let mut resolve = Resolve::default();
        let world = resolve.push_dir(&wit).and_then(|(package, _)| resolve.select_world(&[package], Some(&name)));
        let world = &resolve.worlds[world.map_err(|cause| {
            let help = "delete wit/ and sdk/, and the next build writes those of this Berth";
            Diagnostic::invalid(format!("{}: {}", wit.display(), resolve.render_error(&cause)), help)
        })?];
        let signatures = json!({
            "imports": Vec::from_iter(world.imports.values().filter_map(|item| interface(&resolve, item))),
            "exports": Vec::from_iter(world.exports.values().filter_map(|item| interface(&resolve, item))),
        });
        Ok(Self { name, signatures })
    }
}

/// Only Berth's own interfaces are described.
fn interface(resolve: &Resolve, item: &WorldItem) -> Option<Value> {
    let WorldItem::Interface { id, .. } = *item else { return None };
    let interface = &resolve.interfaces[id];
    Some(json!({
        "id": resolve.id_of(id).filter(|id| id.starts_with("berth:plugin/"))?,
        "name": interface.name.as_ref()?,
        "resources": Vec::from_iter(interface.types.iter().filter_map(|(name, id)| {
            (resolve.types[*id].kind == TypeDefKind::Resource).then_some(name)
        })),
        "functions": Vec::from_iter(interface.functions.values().map(|each| function(resolve, each))),
    }))
}

fn function(resolve: &Resolve, function: &Function) -> Value {
    let kind = match function.kind {
        FunctionKind::Constructor(_) => "constructor",
        FunctionKind::Method(_) => "method",
        FunctionKind::Static(_) => "static",
        _ => "function",
    };
    json!({
        "kind": kind,
        "resource": function.kind.resource().and_then(|id| resolve.types[id].name.as_deref()).unwrap_or_default(),
        "name": function.item_name(),
        "params": Vec::from_iter(function.params.iter().map(|param| named(resolve, &param.name, Some(param.ty)))),
        "result": type_of(resolve, function.result),
    })
}

fn named(resolve: &Resolve, name: &str, ty: Option<Type>) -> Value {
    json!([name, type_of(resolve, ty)])
}

fn type_of(resolve: &Resolve, ty: Option<Type>) -> Value {
    let Some(ty) = ty else { return "unit".into() };
    match ty {
        Type::Id(id) => defined_type(resolve, id),
        Type::Bool => "bool".into(),
        Type::U8 => "u8".into(),
        Type::U16 => "u16".into(),
        Type::U32 => "u32".into(),
        Type::U64 => "u64".into(),
        Type::S8 => "s8".into(),
        Type::S16 => "s16".into(),
        Type::S32 => "s32".into(),
        Type::S64 => "s64".into(),
        Type::F32 | Type::F64 => "float".into(),
        Type::String => "string".into(),
        Type::Char | Type::ErrorContext => "any".into(),
    }
}

fn defined_type(resolve: &Resolve, id: TypeId) -> Value {
    let definition = &resolve.types[id];
    let name = definition.name.as_deref().unwrap_or_default();
    let interface = match definition.owner {
        TypeOwner::Interface(owner) => resolve.interfaces[owner].name.as_deref().unwrap_or_default(),
        _ => "",
    };
    let of = |ty: &Type| type_of(resolve, Some(*ty));
    let with_members = |kind: &str, members: Vec<Value>| json!({"kind": kind, "interface": interface, "name": name, "members": members});
    match &definition.kind {
        TypeDefKind::Type(Type::String) if name == "json" => "json".into(),
        TypeDefKind::Type(aliased) => of(aliased),
        TypeDefKind::List(Type::U8) => "bytes".into(),
        TypeDefKind::List(item) => json!({"kind": "list", "of": of(item)}),
        TypeDefKind::Option(item) => json!({"kind": "option", "of": of(item)}),
        TypeDefKind::Tuple(tuple) => json!({"kind": "tuple", "items": Vec::from_iter(tuple.types.iter().map(of))}),
        TypeDefKind::Result(result) => {
            json!({"kind": "result", "ok": type_of(resolve, result.ok), "err": type_of(resolve, result.err)})
        }
        TypeDefKind::Record(record) => {
            with_members("record", record.fields.iter().map(|it| named(resolve, &it.name, Some(it.ty))).collect())
        }
        TypeDefKind::Variant(variant) => {
            with_members("variant", variant.cases.iter().map(|it| named(resolve, &it.name, it.ty)).collect())
        }
        TypeDefKind::Enum(choice) => {
            with_members("enum", choice.cases.iter().map(|it| named(resolve, &it.name, None)).collect())
        }
        TypeDefKind::Resource => with_members("resource", Vec::new()),
        TypeDefKind::Handle(Handle::Own(resource)) => json!({"kind": "own", "of": defined_type(resolve, *resource)}),
        TypeDefKind::Handle(Handle::Borrow(resource)) => defined_type(resolve, *resource),
        _ => "any".into(),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    /// The SDKs check nothing of a value whose type is `any`.
    #[test]
    fn every_type_of_the_contract_is_one_that_the_sdks_check() {
        let mut resolve = Resolve::default();
        resolve.push_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../wit")).unwrap();
        for (_, interface) in &resolve.interfaces {
            for each in interface.functions.values() {
                let described = function(&resolve, each).to_string();
                assert!(!described.contains("\"any\""), "{described}");
                assert!(!described.contains(r#""kind":"option","of":{"kind":"option""#), "{described}");
            }
        }
    }
}
