"""Settings, secrets and the log."""

import json
from typing import Any, Literal

from wit_world.imports import log as wit_log
from wit_world.imports import secrets, settings

from .errors import PluginError, from_host


def setting(name: str, default: Any = None) -> Any:
    """The operator's value for a setting that the manifest declares."""
    text = settings.get(name)
    return default if text is None else json.loads(text)


def url_setting(name: str, default: str) -> str:
    """The URL in a setting, with no slash at its end."""
    value = setting(name)
    return (value if isinstance(value, str) else default).rstrip("/")


def secret(name: str) -> str:
    """A granted secret, without the white space around it.

    Fails with `denied` or, if it is not set, with `unauthorized`.
    """
    with from_host():
        value = secrets.get(name)
    if value is None:
        raise PluginError("unauthorized", f"the secret {name} is not set", f"run `berth secret set {name}`")
    return value.strip()


def log(message: object, level: Literal["debug", "info", "warn", "error"] = "info") -> None:
    """For the operator's `--verbose`, and for a case that fails. `print` goes there too."""
    wit_log.write(wit_log.Level[level.upper()], str(message))
