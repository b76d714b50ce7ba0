"""Wording for messages about names. It is that of Berth's own messages."""

import re
from collections.abc import Sequence

_MAX_QUOTE_LENGTH = 80
_MAX_LIST_LENGTH = 24
_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r"}


def quote(text: str) -> str:
    """The text in backticks, on one line, and cut short if it is long."""
    start = text[:_MAX_QUOTE_LENGTH]
    escaped = re.sub("[\0-\x1f\x7f-\x9f]", lambda found: _ESCAPES.get(found[0], f"\\u{{{ord(found[0]):x}}}"), start)
    return f"`{escaped}{'…' if start != text else ''}`"


def _distance(first: str, second: str) -> int:
    """How many letters must be added, dropped, changed or swapped to make one text of the other."""
    rows = [list(range(len(second) + 1))]
    for i, letter in enumerate(first, 1):
        row = [i]
        for j, other in enumerate(second, 1):
            cost = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != other))
            is_swap = i > 1 and j > 1 and letter == second[j - 2] and other == first[i - 2]
            row.append(min(cost, rows[-2][j - 2] + 1) if is_swap else cost)
        rows.append(row)
    return rows[-1][-1]


def _fold(name: str) -> str:
    return re.sub("[-_]", "", name[:_MAX_QUOTE_LENGTH]).lower()


def suggest(given: str, known: Sequence[str]) -> str:
    """Help for a name that is none of the known ones: the nearest, or else the list."""
    if not known:
        return "there are none to choose from"
    wanted = _fold(given)
    distance, nearest = min((_distance(wanted, _fold(name)), name) for name in known)
    if distance <= max(len(wanted) // 3, 1):
        return f"did you mean {quote(nearest)}?"
    more = ", …" if len(known) > _MAX_LIST_LENGTH else ""
    return f"use one of {', '.join(map(quote, known[:_MAX_LIST_LENGTH]))}{more}"
