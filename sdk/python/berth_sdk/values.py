"""Checks a value against a WIT type, as the build describes it. The bindings would trap on a wrong one.

A message names the type that was found, and not the value, which may be a secret, unless that is a number out of range.
"""

import keyword
import sys
from typing import Any

_RANGES = {
    **{f"u{bits}": range(2**bits) for bits in (8, 16, 32, 64)},
    **{f"s{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
}
_PRIMITIVES = {
    "unit": "None",
    "bool": "True or False",
    "float": "a float",
    "string": "a str",
    "json": "a str of JSON, as from json.dumps",
    "bytes": "bytes",
}


def snake_case(name: str) -> str:
    """The bindings' name for a function or a field."""
    name = name.replace("-", "_")
    return name + "_" if keyword.iskeyword(name) else name


def pascal_case(name: str) -> str:
    """The bindings' name for a class."""
    return "".join(word.capitalize() for word in name.split("-"))


def _class_of(wit: Any, case: str = "") -> Any:
    interface = snake_case(wit["interface"])
    module = sys.modules.get(f"wit_world.imports.{interface}") or sys.modules[f"wit_world.exports.{interface}"]
    return getattr(module, pascal_case(wit["name"]) + (f"_{pascal_case(case)}" if case else ""))


def _expected(wit: Any) -> str:
    if isinstance(wit, str):
        return _PRIMITIVES.get(wit) or f"an int from {_RANGES[wit][0]} to {_RANGES[wit][-1]}"
    match wit["kind"]:
        case "list":
            return "a list"
        case "tuple":
            return f"a tuple of {len(wit['items'])} items"
        case "option":
            return f"{_expected(wit['of'])} or None"
        case "own":
            return _expected(wit["of"])
        case "variant":
            return "one of " + ", ".join(f"{_class_of(wit, case).__name__}()" for case, _ in wit["members"])
        case "enum":
            return "one of " + ", ".join(str(member) for member in _class_of(wit))
        case _:
            return f"an instance of {pascal_case(wit['name'])}"


def _found(value: Any, expected: str) -> str:
    if value is None or isinstance(value, bool):
        return str(value)
    if isinstance(value, type):
        return f"the class {value.__name__} itself"
    if isinstance(value, tuple | list):
        return f"{type(value).__name__} of length {len(value)}"
    if isinstance(value, int) and expected.startswith("an int") and value.bit_length() <= 128:
        return str(value)
    return type(value).__name__


def _primitive(value: Any, wit: str, place: str) -> Any:
    """Gives `NotImplemented` for a value of another type."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if wit in _RANGES and is_number and isinstance(value, int) and int(value) in _RANGES[wit]:
        return value
    if wit == "float" and is_number:
        return float(value)
    if wit == "bytes" and isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if wit in ("string", "json") and isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise TypeError(f"{place} must be valid Unicode, and has a lone surrogate") from None
        return value
    fits = wit == "any" or (wit == "bool" and isinstance(value, bool)) or (wit == "unit" and value is None)
    return value if fits else NotImplemented


def _compound(value: Any, wit: Any, place: str) -> Any:
    """Gives `NotImplemented` for a value of another type."""
    match wit["kind"]:
        case "option":
            return None if value is None else _convert(value, wit["of"], place)
        case "own":
            return _convert(value, wit["of"], place)
        case "list" if isinstance(value, list | tuple):
            return [conform(item, wit["of"], f"{place}[{index}]") for index, item in enumerate(value)]
        case "tuple" if isinstance(value, list | tuple) and len(value) == len(wit["items"]):
            return tuple(conform(item, wit["items"][index], f"{place}[{index}]") for index, item in enumerate(value))
        case "record":
            fields = {snake_case(name): field for name, field in wit["members"]}
            if all(hasattr(value, name) for name in fields):
                return _class_of(wit)(*(conform(getattr(value, it), fields[it], f"{place}.{it}") for it in fields))
        case "variant":
            for name, payload in wit["members"]:
                case = _class_of(wit, name)
                if isinstance(value, case):
                    return case() if payload == "unit" else case(conform(value.value, payload, f"{place}.value"))
        case "enum" if isinstance(value, _class_of(wit)):
            return value
        case "resource" if isinstance(value, _class_of(wit)):
            if getattr(value, "handle", None) is None or not value.finalizer.alive:
                raise TypeError(f"{place} can no longer be used: it was closed, or given to the host")
            return value
    return NotImplemented


def _convert(value: Any, wit: Any, place: str) -> Any:
    return _primitive(value, wit, place) if isinstance(wit, str) else _compound(value, wit, place)


def conform(value: Any, wit: Any, place: str) -> Any:
    """The value in the form that the bindings take. Raises a `TypeError` that starts with `place` if it is wrong."""
    converted = _convert(value, wit, place)
    if converted is NotImplemented:
        expected = _expected(wit)
        raise TypeError(f"{place} must be {expected}, not {_found(value, expected)}")
    return converted
