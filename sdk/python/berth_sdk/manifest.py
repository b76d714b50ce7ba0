"""A plugin's description of itself."""

from collections.abc import Mapping, Sequence

from wit_world import exports
from wit_world.exports import manifest as wit

from .schemas import Schema, Schemas
from .values import conform

Types = Sequence[str] | Mapping[str, Schema | None]
"""The names of the types of one kind, or the JSON Schema of each by its name."""

_KINDS: dict[str, wit.Kind] = {
    "operation": wit.Kind_Operation(),
    "resource": wit.Kind_Resource(),
    "health": wit.Kind_Health(),
    "provider": wit.Kind_Provider(),
}


def _text(value: object, name: str) -> str:
    return str(conform(value, "string", f"manifest: {name}"))


def _texts(values: Types, name: str) -> list[str]:
    # A lone str would pass for a list of its letters.
    items = values if isinstance(values, str) else list(values)
    return list(conform(items, {"kind": "list", "of": "string"}, f"manifest: {name}"))


def manifest(
    name: str,
    version: str,
    summary: str,
    *,
    operations: Types = (),
    resources: Types = (),
    health_checks: Types = (),
    providers: Types = (),
    publishers: Types = (),
    notifiers: Types = (),
    admission_rules: Types = (),
    http: Sequence[str] = (),
    secrets: Sequence[str] = (),
    settings: Mapping[str, str] | None = None,
    settings_schema: Schema | None = None,
) -> type[exports.Manifest]:
    """The class to call `Manifest` in plugin.py. `http` and `secrets` are the grants that the plugin asks for.

    `settings` has a description for each name. The `properties` of `settings_schema` are declared as settings too.
    """
    provides = []
    type_schemas: dict[tuple[str, str], Schema] = {}
    for kind, argument, types in [
        ("operation", "operations", operations),
        ("resource", "resources", resources),
        ("health", "health_checks", health_checks),
        ("provider", "providers", providers),
        ("publisher", "publishers", publishers),
        ("notifier", "notifiers", notifiers),
        ("admission", "admission_rules", admission_rules),
    ]:
        provides += [wit.Provided(_KINDS.get(kind, wit.Kind_Other(kind)), each) for each in _texts(types, argument)]
        if isinstance(types, Mapping):
            type_schemas |= {(kind, each): schema for each, schema in types.items() if schema is not None}

    grants: list[wit.Grant] = [*map(wit.Grant_Http, _texts(http, "http"))]
    grants += map(wit.Grant_Secret, _texts(secrets, "secrets"))
    properties = (settings_schema or {}).get("properties", {})
    described = {key: schema.get("description", "") for key, schema in properties.items()} | dict(settings or {})
    declared = [
        wit.Setting(_text(key, "a setting's name"), _text(described[key], f"settings[{key!r}]")) for key in described
    ]
    description = wit.Description(
        _text(name, "name"), _text(version, "version"), _text(summary, "summary"), provides, grants, declared
    )

    class Manifest(exports.Manifest):
        schemas = Schemas(type_schemas, settings_schema)

        def describe(self) -> wit.Description:
            return description

    return Manifest
