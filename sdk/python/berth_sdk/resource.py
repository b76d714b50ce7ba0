"""Resource plugins: what the `type` of an entry in `resources` means."""

from collections.abc import Callable

from wit_world.imports import http as wit_http
from wit_world.imports import resources, types
from wit_world.imports.resources import File, Findings, Listing, Spec

from . import http
from .errors import PluginError

__all__ = ["ARCHIVES", "File", "Findings", "Listing", "ResourcePlugin", "Spec", "inline", "must_fail", "remote"]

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
    git_blob: str | None = None,
    etag: str | None = None,
    source: str | None = None,
    context: str | None = None,
    archive: str | None = None,
    strip: int | None = None,
) -> File:
    """A file for the host to fetch. With a size and a digest or ETag, it is fetched in parallel and cached.

    `source` names what vouches for the digest or ETag, such as a repository. With a `context`, the host calls
    `authorize` before each request for the file. `archive` is a format of the WIT, such as "tar-gzip" or "tar-xz".
    """
    file = File.remote(path, request)
    if size is not None:
        file.set_size(size)
    if sha256 is not None:
        file.set_digest(resources.Digest_Sha256(sha256))
    if git_blob is not None:
        file.set_digest(resources.Digest_GitBlob(git_blob))
    if etag is not None:
        file.set_etag(etag)
    if source is not None:
        file.set_source(source)
    if context is not None:
        file.set_context(context)
    if archive is not None:
        file.set_archive(ARCHIVES[archive]() if archive in ARCHIVES else resources.Archive_Other(archive))
    if strip is not None:
        file.set_strip(strip)
    return file


def inline(path: str, content: str | bytes) -> File:
    """For small content that the plugin has in hand."""
    return File.inline(path, content.encode() if isinstance(content, str) else content)


def must_fail(spec: Spec, error: PluginError) -> PluginError:
    """Keeps a `not-found` that only hides the files, such as a missing bucket, from emptying an optional resource."""
    if error.kind == "not-found" and spec.is_optional():
        return PluginError("invalid", error.message, error.help, error.retry_after_ms)
    return error


class ResourcePlugin:
    """Derive a class called `Resolver` from it in plugin.py."""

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
