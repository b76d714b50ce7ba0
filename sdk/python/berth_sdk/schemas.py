"""The export `schemas`, which answers with the JSON Schemas that `manifest` was given."""

import json
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]


class Schemas:
    def __init__(self, types: Mapping[tuple[str, str], Schema], settings: Schema | None) -> None:
        """`types` has each schema by the kind and the name of its type."""
        self._types = {key: json.dumps(schema) for key, schema in types.items()}
        self._settings = None if settings is None else json.dumps(settings)
        self.is_empty = not types and settings is None

    def of_type(self, kind: str, name: str) -> str | None:
        return self._types.get((kind, name))

    def of_settings(self) -> str | None:
        return self._settings
