"""Settings, secrets and the log."""

import json
from typing import Any

from wit_world.imports import log as wit_log
from wit_world.imports import secrets, settings

from .errors import PluginError, from_host


def setting(name: str, default: Any = None) -> Any:
    """The operator's value for a setting that the manifest declares."""
    text = settings.get(name)
    return default if text is None else json.loads(text)


def secret(name: str) -> str:
    """A granted secret. Fails with `denied` or, if it is not set, with `unauthorized`."""
    with from_host():
        value = secrets.get(name)
    if value is None:
        raise PluginError("unauthorized", f"the secret {name} is not set", f"run `berth secret set {name}`")
    return value


def log(message: str) -> None:
    """For the operator's `--verbose`, and for a case that fails. `print` goes there too."""
    wit_log.write(wit_log.Level.INFO, message)
