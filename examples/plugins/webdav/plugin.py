"""The publisher `webdav`: stores a job's outputs on a WebDAV server, with the operator's login.

Some servers show a file while it is being written. So each goes to a hidden name, and is moved into place when whole.
"""

import json
from base64 import b64encode
from urllib.parse import quote

from berth_sdk import Fields, PluginError, http, manifest, random, secret, setting
from berth_sdk.publisher import CHECKSUMS, Findings, Part, Plan, PublisherPlugin, Spec, Upload, size_from_head
from wit_world.imports import http as wit_http

PASSWORD = "WEBDAV_PASSWORD"
SCHEME = "webdav://"

Manifest = manifest(
    "webdav",
    "0.1.0",
    "Publishes outputs to a WebDAV server",
    publishers=["webdav"],
    http=["setting:endpoint"],
    secrets=[PASSWORD],
    settings={"endpoint": "The URL of the folder that jobs may write below", "username": "The account to log in to"},
)


def read_folder(spec: Spec, findings: Findings | None = None) -> str:
    fields = Fields(spec, ["folder"], findings)
    folder = fields.text("folder").strip("/")
    if any(part in ("", ".", "..") for part in folder.split("/")):
        fields.problem("folder", "the folder has an empty, `.` or `..` part", "give its path below the endpoint")
    return folder


def required_setting(name: str) -> str:
    value = setting(name)
    if not isinstance(value, str):
        raise PluginError("unsupported", f"the setting `{name}` is missing", "the operator sets it in berth.toml")
    return value


def url_of(path: str) -> str:
    return f"{required_setting('endpoint').rstrip('/')}/{quote(path)}"


def signed(method: str, path: str, headers: dict[str, str] | None = None) -> http.Request:
    login = b64encode(f"{required_setting('username')}:{secret(PASSWORD)}".encode()).decode()
    return http.request(method, url_of(path), headers={"authorization": f"Basic {login}", **(headers or {})})


def accepted(reply: http.Response) -> http.Response:
    """The reply if its status is 2xx. Otherwise it raises what the status means in WebDAV."""
    if reply.status == 401:
        raise PluginError("unauthorized", "the server refused the login", f"check `username` and {PASSWORD}")
    if reply.status == 409:
        raise PluginError("not-found", "the server lacks the file's folder", "check that `endpoint` names a folder")
    if reply.status == 423:
        raise PluginError("unavailable", "another client has locked the file or its folder")
    return reply.ok()


def make_folder(path: str) -> None:
    """Makes a folder, and those above it that are missing."""
    missing = [path]
    while True:
        reply = http.send(signed("MKCOL", f"{missing[-1]}/"))
        parent = missing[-1].rpartition("/")[0]
        if reply.status != 409 or not parent:
            break
        missing.append(parent)
    check_made(reply)
    for folder in reversed(missing[:-1]):
        check_made(http.send(signed("MKCOL", f"{folder}/")))


def check_made(reply: http.Response) -> None:
    # The status 405 says that the folder is there already.
    if reply.status != 405:
        accepted(reply)


def final_path(spec: Spec, upload: Upload) -> str:
    return f"{read_folder(spec)}/{upload.path()}"


def hidden_path(spec: Spec, upload: Upload) -> str:
    return f"{final_path(spec, upload).rpartition('/')[0]}/{upload.state()}"


class Publisher(PublisherPlugin):
    def from_short_form(self, text: str) -> str | None:
        return json.dumps({"type": "webdav", "folder": text.removeprefix(SCHEME)}) if text.startswith(SCHEME) else None

    def check(self, spec: Spec, findings: Findings) -> None:
        findings.set_name(SCHEME + read_folder(spec, findings))

    def begin(self, spec: Spec, upload: Upload, plan: Plan) -> None:
        make_folder(final_path(spec, upload).rpartition("/")[0])
        plan.set_state(f".berth-{random.next_u64():016x}")
        plan.set_checksum(CHECKSUMS["md5"]())

    def part_request(self, spec: Spec, upload: Upload, part: Part) -> http.Request:
        return signed("PUT", hidden_path(spec, upload), {"content-md5": b64encode(part.checksum()).decode()})

    def accept(self, spec: Spec, upload: Upload, part: Part, response: wit_http.Response) -> str:
        accepted(http.Response.of(response))
        return ""

    def finish(self, spec: Spec, upload: Upload, receipts: list[str]) -> None:
        # If an earlier call has moved the file, this fails with `not-found`, and the host sends the file again.
        headers = {"destination": url_of(final_path(spec, upload)), "overwrite": "T"}
        reply = accepted(http.send(signed("MOVE", hidden_path(spec, upload), headers)))
        if reply.status not in (201, 204):
            raise PluginError("unavailable", f"the server answered {reply.status}, and did not confirm the move")

    def abort(self, spec: Spec, upload: Upload) -> None:
        reply = http.send(signed("DELETE", hidden_path(spec, upload)))
        if reply.status != 404:
            accepted(reply)

    def stored_size(self, spec: Spec, path: str) -> int | None:
        return size_from_head(http.send(signed("HEAD", f"{read_folder(spec)}/{path}")))
