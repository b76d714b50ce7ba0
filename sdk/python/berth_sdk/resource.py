"""Resource plugins: what the `type` of an entry in `resources` means."""

from collections.abc import Callable

from wit_world.imports import http as wit_http
from wit_world.imports import resources, types
from wit_world.imports.resources import File, Findings, Listing, Spec

from . import http
from .errors import Exports

__all__ = ["ARCHIVES", "File", "Findings", "Listing", "ResourcePlugin", "Spec", "remote"]

ARCHIVES: dict[str, Callable[[], resources.Archive]] = {
    "zip": resources.Archive_Zip,
    "tar": resources.Archive_Tar,
    "tar-gzip": resources.Archive_TarGzip,
    "tar-zstd": resources.Archive_TarZstd,
    "gzip": resources.Archive_Gzip,
    "zstd": resources.Archive_Zstd,
}


def remote(
    path: str,
    request: http.Request,
    *,
    size: int | None = None,
    sha256: str | None = None,
    etag: str | None = None,
    archive: str | None = None,
    strip: int | None = None,
) -> File:
    """A file for the host to fetch. With a size and a digest or ETag, it is fetched in parallel and cached."""
    file = File.remote(path, request)
    if size is not None:
        file.set_size(size)
    if sha256 is not None:
        file.set_digest(resources.Digest_Sha256(sha256))
    if etag is not None:
        file.set_etag(etag)
    if archive is not None:
        file.set_archive(ARCHIVES[archive]())
    if strip is not None:
        file.set_strip(strip)
    return file


class ResourcePlugin(Exports):
    """Derive a class called `Resolver` from it in plugin.py."""

    _exported = ("from_short_form", "check", "resolve", "authorize", "explain")

    def from_short_form(self, text: str) -> str | None:
        """The spec as JSON, with its `type`, that text on the command line stands for."""
        return None

    def check(self, spec: Spec, findings: Findings) -> None:
        """Reports every problem with the spec, and names it."""
        raise NotImplementedError

    def resolve(self, spec: Spec, cursor: str | None, listing: Listing) -> str | None:
        """Adds one page of files, and gives the cursor of the next page if there is one."""
        raise NotImplementedError

    def authorize(self, spec: Spec, context: str, request: http.Request) -> http.Request:
        """Completes one request for a file that was given a context."""
        return request

    def explain(self, spec: Spec, context: str, response: wit_http.Response) -> types.Error:
        """Says what a server's refusal of a file means."""
        return http.Response.of(response).error().to_wit()
