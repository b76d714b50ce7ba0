"""Checks a JSON value against a shape written as a Python literal.

A type matches its values (`float` takes integers too), `None` null, a set its members, a range its integers, a pattern
whole strings, `[shape]` a list, a tuple any of its shapes, and `{str: shape}` a map. Any other dict is an object with
those fields and no others; a name that ends in `!` is required.
"""

import re
from typing import Any

POSITIVE = range(1, 2**63)
NATURAL = range(2**63)
TEXT = re.compile(".+", re.DOTALL)


def mismatches(value: Any, shape: Any, at: str = "body") -> list[str]:
    if isinstance(shape, tuple):
        results = [mismatches(value, choice, at) for choice in shape]
        return results[0] if all(results) else []
    if isinstance(shape, list) and isinstance(value, list):
        return [found for i, item in enumerate(value) for found in mismatches(item, shape[0], f"{at}[{i}]")]
    if isinstance(shape, dict) and isinstance(value, dict):
        fields = dict.fromkeys(value, shape[str]) if str in shape else {k.rstrip("!"): v for k, v in shape.items()}
        required = [name[:-1] for name in shape if name is not str and name.endswith("!")]
        problems = [f"{at}.{name} is missing" for name in required if name not in value]
        for name, item in value.items():
            problems += (
                mismatches(item, fields[name], f"{at}.{name}") if name in fields else [f"{at}.{name} is unknown"]
            )
        return problems
    return [] if fits(value, shape) else [f"{at} cannot be {value!r:.60}"]


def fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, set | frozenset):
        return isinstance(value, str) and value in shape
    if isinstance(shape, range):
        return type(value) is int and value in shape
    if isinstance(shape, re.Pattern):
        return isinstance(value, str) and bool(shape.fullmatch(value))
    if shape is None:
        return value is None
    return shape is object or type(value) is shape or (shape is float and type(value) is int)
