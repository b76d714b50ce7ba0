"""Small HTTP exchanges, under the operator's grants."""

import json as json_module
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from wit_world.imports import http as wit

from .errors import PluginError, from_host

Request = wit.Request
_KINDS = {
    401: "unauthorized",
    402: "no-funds",
    403: "unauthorized",
    404: "not-found",
    410: "not-found",
    429: "rate-limited",
}


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes
    url: str

    @classmethod
    def of(cls, response: wit.Response) -> Self:
        return cls(response.status, dict(response.headers), response.body, response.url)

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        try:
            return json_module.loads(self.text)
        except ValueError:
            raise PluginError("unavailable", "the server's reply is not JSON") from None

    def error(self) -> PluginError:
        """What this refusal stands for: its kind from the status, and its wait from `Retry-After`."""
        kind = _KINDS.get(self.status, "unavailable" if self.status == 408 or self.status >= 500 else "invalid")
        wait = self.headers.get("retry-after", "")
        can_wait = kind in ("rate-limited", "unavailable") and wait.isdecimal() and len(wait) < 10
        return PluginError(kind, f"the server answered {self.status}", None, int(wait) * 1000 if can_wait else None)

    def ok(self) -> Self:
        """Itself if the status is 2xx. Otherwise it raises `error()`."""
        if not 200 <= self.status < 300:
            raise self.error()
        return self


def request(
    method: str, url: str, *, headers: Mapping[str, str] | None = None, body: bytes = b"", json: Any = None
) -> Request:
    """A request that is not sent yet, as for a file."""
    if json is not None:
        headers, body = {"content-type": "application/json", **(headers or {})}, json_module.dumps(json).encode()
    return Request(method, url, list((headers or {}).items()), body)


def send(unsent: Request) -> Response:
    """Follows redirects. Any status is a response."""
    with from_host():
        return Response.of(wit.send(unsent))


def get(url: str, *, headers: Mapping[str, str] | None = None) -> Response:
    return send(request("GET", url, headers=headers))


def post(url: str, *, headers: Mapping[str, str] | None = None, body: bytes = b"", json: Any = None) -> Response:
    return send(request("POST", url, headers=headers, body=body, json=json))
