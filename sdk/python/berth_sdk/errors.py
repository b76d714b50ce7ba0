"""Errors as exceptions, and their way across the boundary to the host."""

import functools
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from componentize_py_types import Err
from wit_world.imports import log, types

_KINDS: dict[str, Callable[[], types.ErrorKind]] = {
    "invalid": types.ErrorKind_Invalid,
    "unsupported": types.ErrorKind_Unsupported,
    "denied": types.ErrorKind_Denied,
    "unauthorized": types.ErrorKind_Unauthorized,
    "not-found": types.ErrorKind_NotFound,
    "rate-limited": types.ErrorKind_RateLimited,
    "unavailable": types.ErrorKind_Unavailable,
    "no-capacity": types.ErrorKind_NoCapacity,
    "no-funds": types.ErrorKind_NoFunds,
    "unknown-outcome": types.ErrorKind_UnknownOutcome,
}


class PluginError(Exception):
    """Raise it to fail a call. `kind` is one of the WIT's, such as "invalid", or a code of your own."""

    def __init__(self, kind: str, message: str, help: str | None = None, retry_after_ms: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.message, self.help, self.retry_after_ms = kind, message, help, retry_after_ms

    def to_wit(self) -> types.Error:
        kind = _KINDS[self.kind]() if self.kind in _KINDS else types.ErrorKind_Other(self.kind)
        return types.Error(kind, self.message, self.help, self.retry_after_ms)


@contextmanager
def from_host() -> Iterator[None]:
    """Raises the error of a call to the host as a `PluginError`."""
    try:
        yield
    except Err as raised:
        error: types.Error = raised.value
        names = (name for name, kind in _KINDS.items() if kind() == error.kind)
        name = error.kind.value if isinstance(error.kind, types.ErrorKind_Other) else next(names)
        raise PluginError(name, error.message, error.help, error.retry_after_ms) from None


def _describe(error: BaseException) -> str:
    """`traceback.format_exc` would import modules and read sources, and a plugin has no files."""
    frames = [
        f'  File "{frame.f_code.co_filename.rpartition("/")[2]}", line {line}, in {frame.f_code.co_name}'
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename != __file__
    ]
    return "\n".join([f"{type(error).__name__}: {error}", "Traceback (most recent call last):", *frames[-20:]])


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except PluginError as error:
            raise Err(error.to_wit()) from None
        except Err:
            raise
        except BaseException as error:
            # The call traps, and the host quotes this as the cause.
            log.write(log.Level.ERROR, _describe(error))
            raise

    return call


class Exports:
    """The base of each kind's class: the methods named in `_exported` get errors and tracebacks handled."""

    _exported: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        for name in set(cls._exported) & vars(cls).keys():
            setattr(cls, name, _guarded(vars(cls)[name]))
