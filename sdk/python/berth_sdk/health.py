"""Health plugins: what the `type` of an entry in `health_checks` means."""

from collections.abc import Mapping

from wit_world.imports.probes import Connection, Findings, Port, Spec

from . import http
from .errors import from_host

__all__ = ["Connection", "Findings", "HealthPlugin", "Port", "Spec", "get"]


def get(port: Port, path: str, *, headers: Mapping[str, str] | None = None) -> http.Response:
    with from_host():
        return http.Response.of(port.send(http.request("GET", path, headers=headers)))


class HealthPlugin:
    """Derive a class called `Health` from it in plugin.py."""

    def check(self, spec: Spec, findings: Findings) -> None:
        """Reports every problem with the spec."""
        raise NotImplementedError

    def probe(self, spec: Spec, port: Port) -> None:
        """Looks once. Raises `PluginError("unavailable", reason)` if the service is not healthy now."""
        raise NotImplementedError
