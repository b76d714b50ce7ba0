"""Reads a job's input key by key, and keeps every problem with its place."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from wit_world.imports import types

from .errors import PluginError
from .wording import quote, suggest

# These keys merge values, not known until the op starts, into the object that holds them.
_MERGE_MARKERS = ("__spread__", "__pairs__")
_FOUND = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "an object"}
_MAX_WHOLE = 2**63 - 1


class Input(Protocol):
    def unresolved(self) -> list[str]: ...


class Report(Protocol):
    def problem(self, problem: types.Problem) -> None: ...


class _Reader:
    """Where the problems of one input go."""

    def __init__(self, unresolved: list[str], report: Report | None) -> None:
        self.unresolved = set(unresolved)
        self._report = report
        self._settled: set[str] = set()
        for at in unresolved:
            self._settle(at)

    def _settle(self, at: str) -> None:
        """What holds a wrong or unknown value cannot be judged either."""
        while at:
            self._settled.add(at)
            at = at.rpartition("/")[0]

    def is_settled(self, at: str) -> bool:
        return at in self._settled

    def error(self, at: str, message: str, help: str | None) -> None:
        if self._report is None:
            raise PluginError("invalid", f"{at}: {message}", help)
        self._settle(at)
        self._report.problem(types.Problem(types.Severity.ERROR, at, message, help))

    def warn(self, at: str, message: str, help: str | None) -> None:
        if self._report is not None:
            self._report.problem(types.Problem(types.Severity.WARNING, at, message, help))


class Field:
    """A value and its place. One that is wrong or not known yet reads as an empty one, so reading simply goes on."""

    def __init__(self, reader: _Reader, at: str, value: Any, is_known: bool = True) -> None:
        self._reader = reader
        self.at = at
        """The JSON Pointer to this place."""
        self.value = value
        """The value, unchecked."""
        self.is_known = is_known and at not in reader.unresolved
        """False if the value is not known until the op starts, or has been found to be missing or wrong."""

    def _child(self, key: str, value: Any) -> "Field":
        return Field(self._reader, f"{self.at}/{key.replace('~', '~0').replace('/', '~1')}", value, self.is_known)

    def _fail(self, message: str, help: str) -> None:
        if self.is_known:
            self._reader.error(self.at, message, help)
        self.is_known = False

    def _is(self, expected: str, *kinds: type) -> bool:
        """The value may be a secret, so a problem names only its type."""
        if type(self.value) not in kinds:
            help = f"write {expected} here"
            if isinstance(self.value, int | float) and expected == "text":
                help = "put the value in quotes"
            elif isinstance(self.value, str) and expected not in ("a list", "an object"):
                help += ", without quotes"
            self._fail(f"expected {expected}, found {_FOUND.get(type(self.value), 'null')}", help)
        return self.is_known

    def problem(self, message: str, help: str | None = None) -> None:
        """Reports an error, unless the value or a part of it has one already or is not known yet."""
        if self.is_known and not self._reader.is_settled(self.at):
            self._reader.error(self.at, message, help)

    def warn(self, message: str, help: str | None = None) -> None:
        """Tells the job's author of something that does not refuse the job."""
        if self.is_known:
            self._reader.warn(self.at, message, help)

    def text(self) -> str:
        return str(self.value) if self._is("text", str) else ""

    def scalar_text(self) -> str:
        """Text, or a number or boolean written out."""
        return json.dumps(self.value) if self.is_known and isinstance(self.value, int | float) else self.text()

    def choice[T: str](self, choices: Sequence[T]) -> T:
        """One of the choices. A wrong value reads as the first."""
        text = self.text()
        if text not in choices:
            self._fail(f"{quote(text)} is not allowed here", suggest(text, choices))
        return next((each for each in choices if each == text), choices[0])

    def flag(self) -> bool:
        return self._is("true or false", bool) and bool(self.value)

    def number(self) -> float:
        return float(self.value) if self._is("a number", int, float) else 0.0

    def whole(self, minimum: int = -_MAX_WHOLE, maximum: int = _MAX_WHOLE) -> int:
        """A whole number within the bounds. A wrong value reads as the one that is nearest to 0."""
        if self._is("a number", int, float) and self.value % 1 == 0 and minimum <= self.value <= maximum:
            return int(self.value)
        self._fail(f"{self.value} is out of range", f"use a whole number from {minimum} to {maximum}")
        return max(minimum, min(0, maximum))

    def items(self) -> "list[Field]":
        """The items of a list, less those that are not known yet."""
        items = enumerate(self.value) if self._is("a list", list) else ()
        return [item for index, value in items if (item := self._child(str(index), value)).is_known]

    def one_or_many(self) -> "list[Field]":
        """The items of a list, or any other value as the only item."""
        return [self] if self.is_known and not isinstance(self.value, list) else self.items()

    def entries(self) -> "dict[str, Field]":
        """The entries of an object whose keys are free, less those that are not known yet."""
        entries = self.value.items() if self._is("an object", dict) else ()
        return {key: entry for key, value in entries if (entry := self._child(key, value)).is_known}

    def object(self, known: Sequence[str] | None = None) -> "Fields":
        """An object that may hold only the `known` keys; without them, any."""
        fields = Fields.__new__(Fields)
        fields._open(self, known)
        return fields


class Fields:
    """The `args` of an op, the fields of a spec, or an object inside them, which may hold only the `known` keys.

    In `check`, pass its `needs` or `findings` as `report`: each problem goes there, and a wrong or unknown value reads
    as an empty one. Without `report`, the first problem raises. A key with no default is required; `null` is absent.
    """

    def __init__(self, source: Input, known: Sequence[str] | None, report: Report | None = None) -> None:
        read = getattr(source, "args", None) or source.fields  # type: ignore[attr-defined]
        self._open(Field(_Reader(source.unresolved(), report), "", json.loads(read())), known)

    def _open(self, field: Field, known: Sequence[str] | None) -> None:
        self.values: dict[str, Any] = field.value if field._is("an object", dict) else {}
        self._field = field
        markers = [key for key in _MERGE_MARKERS if key in self.values and not field._child(key, None).is_known]
        self._may_grow = bool(markers)
        self._fields: dict[str, Field] = {}
        for key in self.values:
            if known is not None and key not in known and key not in markers:
                field._reader.error(field._child(key, None).at, f"unknown key {quote(key)}", suggest(key, known))

    def may_have(self, key: str) -> bool:
        """Whether the key has a value, or may still get one when the op starts."""
        return self.values.get(key) is not None or self._may_grow or not self._field.is_known

    def _at(self, key: str) -> Field:
        """The same field each time, so that a problem is reported once."""
        if key not in self._fields:
            self._fields[key] = self._field._child(key, self.values.get(key))
        return self._fields[key]

    def get(self, key: str) -> Field | None:
        """The value of a key, unless it is absent or not known yet."""
        field = self._at(key)
        return field if field.is_known and field.value is not None else None

    def require(self, key: str) -> Field:
        """The value of a key that must be there."""
        field = self._at(key)
        if not self.may_have(key):
            field._fail(f"`{key}` is missing", f"add `{key}` here")
        elif field.value is None:
            field.is_known = False
        return field

    def _read[T](self, key: str, default: T | None, read: Callable[[Field], T]) -> T:
        return default if default is not None and self.values.get(key) is None else read(self.require(key))

    def problem(self, key: str, message: str, help: str | None = None) -> None:
        """Passes over a key that has a problem already, or whose value is not known until the op starts."""
        self._at(key).problem(message, help)

    def warn(self, key: str, message: str, help: str | None = None) -> None:
        self._at(key).warn(message, help)

    def text(self, key: str, default: str | None = None) -> str:
        return self._read(key, default, Field.text)

    def choice[T: str](self, key: str, choices: Sequence[T], default: T | None = None) -> T:
        return self._read(key, default, lambda field: field.choice(choices))

    def number(self, key: str, default: float | None = None) -> float:
        return self._read(key, default, Field.number)

    def whole(
        self, key: str, default: int | None = None, *, minimum: int = -_MAX_WHOLE, maximum: int = _MAX_WHOLE
    ) -> int:
        return self._read(key, default, lambda field: field.whole(minimum, maximum))

    def flag(self, key: str, default: bool = False) -> bool:
        return self._read(key, default, Field.flag)

    def texts(self, key: str, default: list[str] | None = None) -> list[str]:
        return self._read(key, default, lambda field: [item.text() for item in field.items()])

    def object(self, key: str, known: Sequence[str] | None = None, *, optional: bool = False) -> "Fields":
        """The object at a key. An optional one that is absent has no problems, and gives each of its defaults."""
        if optional and self.values.get(key) is None:
            return Field(self._field._reader, self._at(key).at, None, is_known=False).object()
        return self.require(key).object(known)

    def items(self, key: str) -> list[Field]:
        """The items of the list at a key; absent means none."""
        return self._read(key, [], Field.items)

    def entries(self, key: str) -> dict[str, Field]:
        """The entries of the object at a key; absent means none."""
        return self._read(key, {}, Field.entries)
