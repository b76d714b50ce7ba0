"""Tells the host why a call is about to trap. The host quotes the last logged error as the cause."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

from wit_world.imports import log

_MAX_FRAMES = 20
# The host cuts a longer report short, which would lose the traceback.
_MAX_MESSAGE_LENGTH = 1000


def _is_hidden(module: str) -> bool:
    return module.partition(".")[0] in ("berth_sdk", "wit_world", "contextlib")


def _frame(path: str, line: int, name: str) -> str:
    # The build mounts each folder of sources at a number, such as /0.
    return f'  File "{path.split("/", 2)[-1]}", line {line}, in {name}'


def definition(owner: type, method: Callable[..., Any]) -> str:
    """Where the author defined an exported method, or else the class that inherits it from the SDK."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code is not None and not _is_hidden(method.__module__):
        return _frame(code.co_filename, code.co_firstlineno, code.co_name)
    path = getattr(inspect.getmodule(owner), "__file__", None) or "plugin.py"
    return _frame(path, getattr(owner, "__firstlineno__", 1), owner.__name__)


def report(error: BaseException, defined_at: str) -> None:
    """Logs the error with the author's frames. With none, as for a wrong result, it names `defined_at`.

    `traceback.format_exc` would import modules and read sources, and a plugin has no files.
    """
    frames = [
        _frame(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _is_hidden(frame.f_globals.get("__name__", ""))
    ]
    summary = f"{type(error).__name__}: {error}"[:_MAX_MESSAGE_LENGTH]
    if isinstance(error, ModuleNotFoundError):
        summary += "; import it at the top of the file, since a built plugin cannot load modules"
    text = "\n".join([summary, "Traceback (most recent call last):", *(frames[-_MAX_FRAMES:] or [defined_at])])
    log.write(log.Level.ERROR, text.encode(errors="replace").decode())
