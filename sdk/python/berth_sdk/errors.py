"""Errors as exceptions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from componentize_py_types import Err
from wit_world.imports import types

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

    def about(self, subject: str) -> "PluginError":
        """The same error, with what failed before its message."""
        return PluginError(self.kind, f"{subject}: {self.message}", self.help, self.retry_after_ms)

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
