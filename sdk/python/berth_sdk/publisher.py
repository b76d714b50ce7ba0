"""Publisher plugins: what the `to` of an entry in `outputs` means. `wit/publisher.wit` has each call's promises."""

from collections.abc import Callable

from wit_world.imports import http as wit_http
from wit_world.imports import uploads
from wit_world.imports.uploads import Findings, Part, Plan, Spec, Upload

from . import http
from .errors import PluginError

__all__ = ["CHECKSUMS", "Findings", "Part", "Plan", "PublisherPlugin", "Spec", "Upload", "size_from_head"]

CHECKSUMS: dict[str, Callable[[], uploads.Algorithm]] = {
    "md5": uploads.Algorithm_Md5,
    "sha256": uploads.Algorithm_Sha256,
}


def size_from_head(response: http.Response) -> int | None:
    """Reads the reply to a `HEAD` as `stored_size` must: a refusal that will last means `None`."""
    if response.status in (408, 429, 500) or response.status >= 502:
        raise response.error()
    length = response.headers.get("content-length", "")
    return int(length) if response.status == 200 and length.isdecimal() and len(length) < 20 else None


class PublisherPlugin:
    """Derive a class called `Publisher` from it in plugin.py.

    A store that takes a file in one request, and shows it only when it is whole, needs only `check` and `part_request`.
    """

    def from_short_form(self, text: str) -> str | None:
        """The spec as JSON, with its `type`, that a `to` written as text stands for."""
        return None

    def check(self, spec: Spec, findings: Findings) -> None:
        """Reports every problem with the spec, and names it."""
        raise NotImplementedError

    def begin(self, spec: Spec, upload: Upload, plan: Plan) -> None:
        """Plans how one file is sent. A plugin that sets a state must have `finish` and `abort`."""

    def part_request(self, spec: Spec, upload: Upload, part: Part) -> http.Request:
        """The signed request for one part. The host adds the body, and sends it."""
        raise NotImplementedError

    def accept(self, spec: Spec, upload: Upload, part: Part, response: wit_http.Response) -> str:
        """Judges the server's reply to a part, and gives its receipt. By default that is the ETag of a 2xx reply."""
        reply = http.Response.of(response)
        # The host names the file and the destination.
        if not reply.is_success:
            raise reply.error()
        return reply.headers.get("etag", "")

    def finish(self, spec: Spec, upload: Upload, receipts: list[str]) -> None:
        """Makes the file of an upload with a state visible. It may be called again after it has succeeded."""
        raise PluginError("unsupported", "the plugin sets a state, and has no `finish`")

    def abort(self, spec: Spec, upload: Upload) -> None:
        """Removes what an upload with a state has left. It succeeds if nothing is left."""
        raise PluginError("unsupported", "the plugin sets a state, and has no `abort`")

    def stored_size(self, spec: Spec, path: str) -> int | None:
        """The size of the file at `path`; `None` if there is none, or if the store cannot tell."""
        return None
