"""Reads a job's input key by key."""

import json
from collections.abc import Sequence
from typing import Any, Protocol

from wit_world.imports import types

from .errors import PluginError

_MERGE_MARKERS = {"__spread__", "__pairs__"}


class Input(Protocol):
    def unresolved(self) -> list[str]: ...


class Report(Protocol):
    def problem(self, problem: types.Problem) -> None: ...


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


class Fields:
    """The `args` of an op, or the fields of a spec, which may hold only the `known` keys.

    In `check`, pass its `needs` or `findings` as `report`: each problem goes there, and a wrong or unknown value reads
    as an empty one. Without `report`, the first problem raises. A key with no default is required.
    """

    def __init__(self, source: Input, known: Sequence[str], report: Report | None = None) -> None:
        read = getattr(source, "args", None) or source.fields  # type: ignore[attr-defined]
        self.values: dict[str, Any] = json.loads(read())
        self._report = report
        self._settled = {"/".join(at.split("/")[:2]) for at in source.unresolved()}
        self._may_grow = any(_pointer(marker) in self._settled for marker in _MERGE_MARKERS)
        for key in self.values:
            if key not in known and key not in _MERGE_MARKERS:
                self.problem(key, f"unknown key `{key[:80]}`", "the keys are: " + ", ".join(known))

    def problem(self, key: str, message: str, help: str | None = None) -> None:
        """Passes over a key that has a problem already, or whose value is not known until the op starts."""
        if self._report is None:
            raise PluginError("invalid", f"{_pointer(key)}: {message}", help)
        if _pointer(key) not in self._settled:
            self._settled.add(_pointer(key))
            self._report.problem(types.Problem(types.Severity.ERROR, _pointer(key), message, help))

    def _get[T](self, key: str, default: T | None, empty: T, expected: str) -> T:
        value = self.values.get(key)
        if _pointer(key) in self._settled:
            return empty
        if value is None and default is not None:
            return default
        if type(value) is type(empty):
            return value
        if value is None and self._may_grow:
            self._settled.add(_pointer(key))
        self.problem(key, f"`{key}` is missing" if value is None else f"expected {expected}", f"give it {expected}")
        return empty

    def text(self, key: str, default: str | None = None) -> str:
        return self._get(key, default, "", "text")

    def whole(self, key: str, default: int | None = None) -> int:
        return self._get(key, default, 0, "a whole number")

    def flag(self, key: str, default: bool = False) -> bool:
        return self._get(key, default, False, "true or false")

    def texts(self, key: str, default: list[str] | None = None) -> list[str]:
        items: list[str] = self._get(key, default, [], "a list of texts")
        if all(isinstance(item, str) for item in items):
            return items
        self.problem(key, "expected a list of texts", "put each item in quotes")
        return []
