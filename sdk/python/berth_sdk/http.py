"""Small HTTP exchanges, under the operator's grants."""

import json as json_module
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib import parse

from wit_world.imports import http as wit

from .errors import PluginError, from_host
from .fields import Field
from .redact import Redacted
from .wording import quote

Request = wit.Request
_KINDS = {
    401: "unauthorized",
    402: "no-funds",
    403: "unauthorized",
    404: "not-found",
    410: "not-found",
    429: "rate-limited",
}


def _message_in(reply: Any) -> str:
    match reply:
        case {"error": str(text)} | {"message": str(text)} | {"detail": str(text)}:
            return text
        case {"errors": [{"message": str(text)}, *_]}:
            return text
    return ""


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
        except (ValueError, RecursionError):
            raise PluginError("unavailable", "the server's reply is not JSON") from None

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def _complaint(self, scrub: Callable[[str], str]) -> str:
        """The message in a JSON error, or a line of plain text. `scrub` gets it before it is cut short."""
        try:
            words = _message_in(json_module.loads(self.text))
        except (ValueError, RecursionError):
            words = "" if re.search("[<?\ufffd]", self.text) else self.text
        line = words.partition("\n")[0].removesuffix("\r")
        return scrub(line)[:300].encode(errors="replace").decode()

    def error(self, reason: str | None = None) -> PluginError:
        """What this refusal stands for: its kind from the status, and its wait from `Retry-After`.

        Its message has `reason`, or else what the server says. It does not name the URL.
        """
        kind = _KINDS.get(self.status, "unavailable" if self.status == 408 or self.status >= 500 else "invalid")
        wait = self.headers.get("retry-after", "")
        can_wait = kind in ("rate-limited", "unavailable") and wait.isdecimal() and len(wait) < 10
        reason = self._complaint(str) if reason is None else reason
        message = f"the server answered {self.status}" + (f": {reason}" if reason else "")
        return PluginError(kind, message, None, int(wait) * 1000 if can_wait else None)

    def ok(self) -> Self:
        """Itself if the status is 2xx. Otherwise it raises `error()`, with the URL before it.

        The URL is shown without its login, its query, and any part of its path that may be a token. One that the call
        has read as a secret is not shown at all.
        """
        if self.is_success:
            return self
        redacted = Redacted(self.url)
        error = self.error(self._complaint(redacted.scrub))
        raise error.about(redacted.url) if redacted.url else error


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


def encode(text: str) -> str:
    """Percent-encodes a query's value, or one part of a path."""
    return parse.quote(text, safe="")


def encode_path(path: str) -> str:
    """Percent-encodes a path, and keeps its slashes."""
    return parse.quote(path)


def read_path(field: Field) -> str:
    """A path and query that a job wrote, made fit for a request line."""
    text = field.text()
    if text.startswith(("http://", "https://")):
        field.problem("this is a URL, and a path is needed", "write only the path, such as `/health`")
    return "/" + parse.quote(text.removeprefix("/"), safe="!$%&'()*+,/:;=?@[\\]^{|}")


def read_headers(field: Field) -> dict[str, str]:
    """The headers that a job wrote as an object, less those that cannot be sent, which are reported."""
    headers = {}
    for name, entry in field.entries().items():
        value = entry.scalar_text()
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
            entry.problem(f"{quote(name)} cannot name a header", "use letters, digits and `-`")
        elif re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            entry.problem("the header holds a line break or another control character", "put the value on one line")
        elif entry.is_known:
            headers[name] = value
    return headers
