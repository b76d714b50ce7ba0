"""The resource `file-browser`: an archive on a File Browser server, fetched with the operator's login and unpacked."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from berth_sdk import Fields, PluginError, http, manifest, memo, secret, setting
from berth_sdk.resource import Findings, Listing, ResourcePlugin, Spec, remote

PASSWORD = "FILE_BROWSER_PASSWORD"
FORMATS = {".zip": "zip", ".tar": "tar", ".tar.gz": "tar-gzip", ".tgz": "tar-gzip", ".tar.zst": "tar-zstd"}
# The server's tokens last two hours.
TOKEN_LIFETIME_MS = 30 * 60 * 1000
SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": "The archive, on the server", "examples": ["sets/a.tar"]},
        "sha256": {"type": "string", "description": "Its digest, in hex. With one, the archive is cached"},
    },
    "required": ["path"],
    "additionalProperties": False,
}

Manifest = manifest(
    "file-browser",
    "0.1.0",
    "Mounts an archive from a File Browser server",
    resources={"file-browser": SCHEMA},
    http=["setting:endpoint"],
    secrets=[PASSWORD],
    settings={"endpoint": "The server's URL", "username": "The account to log in to"},
)


@dataclass
class Archive:
    path: str
    format: str | None
    sha256: str


def read(spec: Spec, findings: Findings | None = None) -> Archive:
    fields = Fields(spec, ["path", "sha256"], findings)
    path, sha256 = fields.text("path").removeprefix("/"), fields.text("sha256", "")
    archive_format = next((name for ending, name in FORMATS.items() if path.endswith(ending)), None)
    if any(part in ("", ".", "..") for part in path.split("/")):
        fields.problem("path", "the path has an empty, `.` or `..` part", "give it from the top of the server")
    if archive_format is None:
        fields.problem("path", "this is not an archive", "name a file that ends in " + ", ".join(FORMATS))
    if sha256 and not re.fullmatch("[0-9a-f]{64}", sha256):
        fields.problem("sha256", "this is not a SHA-256", "give 64 hex digits, in lower case")
    return Archive(path, archive_format, sha256)


def required_setting(name: str) -> str:
    value = setting(name)
    if not isinstance(value, str):
        raise PluginError("unsupported", f"the setting `{name}` is missing", "the operator sets it in berth.toml")
    return value


def api(path: str) -> str:
    return f"{required_setting('endpoint').rstrip('/')}/api/{quote(path)}"


def token() -> str:
    if kept := memo.get("token"):
        return kept
    account = {"username": required_setting("username"), "password": secret(PASSWORD)}
    reply = http.post(api("login"), json=account)
    if reply.status in (401, 403):
        raise PluginError("unauthorized", "the server refused the login", f"check `username` and {PASSWORD}")
    fresh = reply.ok().text.strip()
    memo.set("token", fresh, TOKEN_LIFETIME_MS)
    return fresh


class Resolver(ResourcePlugin):
    def check(self, spec: Spec, findings: Findings) -> None:
        findings.set_name(f"file-browser://{read(spec, findings).path}")

    def resolve(self, spec: Spec, cursor: str | None, listing: Listing) -> str | None:
        archive = read(spec)
        about = http.get(api(f"resources/{archive.path}"), headers={"x-auth": token()}).ok().json()
        size = about.get("size") if isinstance(about, dict) else None
        if type(size) is not int or not 0 <= size < 2**63:
            raise PluginError("unavailable", "the server did not give the archive's size")
        request = http.request("GET", api(f"raw/{archive.path}"))
        # With a context, each of the host's requests passes through `authorize`, so a long download outlives a token.
        listing.add(remote("", request, size=size, sha256=archive.sha256 or None, archive=archive.format, context=""))
        return None

    def authorize(self, spec: Spec, context: str, request: http.Request) -> http.Request:
        request.headers.append(("x-auth", token()))
        return request
