"""The filter language that Vast's search and its listing share."""

import operator
import re
from collections.abc import Callable
from typing import Any

from .wire import Json

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    **{"eq": operator.eq, "neq": operator.ne, "in": lambda a, b: a in b, "notin": lambda a, b: a not in b},
    **{"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le},
}


def condition(kind: type) -> Json:
    # The vendor's SDK sends the numbers of a search as strings.
    shape = (float, re.compile(r"\d+(\.\d+)?")) if kind in (int, float) else kind
    return {name: [shape] if name.endswith("in") else shape for name in OPERATORS}


def matches(row: Json, filters: Json) -> bool:
    def holds(value: Any, name: str, operand: Any) -> bool:
        if type(value) in (int, float):
            operand = list(map(float, operand)) if isinstance(operand, list) else float(operand)
        return name in ("neq", "notin") if value is None else OPERATORS[name](value, operand)

    row = row | {"geolocation": row["geolocation"][-2:]}
    return all(holds(row[column], *test) for column, tests in filters.items() for test in tests.items())


def rank(column: str, row: Json) -> tuple[bool, Any]:
    return row[column] is not None, row[column]
