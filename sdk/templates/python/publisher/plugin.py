"""The publisher `plugin-name`: stores each file with one `PUT` below a URL."""

import re
from urllib.parse import quote

from berth_sdk import Fields, http, manifest
from berth_sdk.publisher import Findings, Part, PublisherPlugin, Spec, Upload, size_from_head

Manifest = manifest(
    "plugin-name",
    "0.1.0",
    "Say here, in one line, what it is for",
    publishers=["plugin-name"],
    # For `url` to work, ask for its origin, such as "https://files.example".
    http=[],
)


def read(spec: Spec, findings: Findings | None = None) -> str:
    fields = Fields(spec, ["url"], findings)
    url = fields.text("url")
    # The URL is shown as the destination's name, so it must hold no credential.
    if not re.fullmatch("https://[^@?#]+", url):
        fields.problem("url", "this is not the plain URL of a folder", "write https://HOST/FOLDER")
        return ""
    return url.rstrip("/")


class Publisher(PublisherPlugin):
    def check(self, spec: Spec, findings: Findings) -> None:
        findings.set_name(read(spec, findings))

    def part_request(self, spec: Spec, upload: Upload, part: Part) -> http.Request:
        # The plugin only describes the request. The host adds the file, and sends it.
        return http.request("PUT", f"{read(spec)}/{quote(upload.path())}")

    def stored_size(self, spec: Spec, path: str) -> int | None:
        return size_from_head(http.send(http.request("HEAD", f"{read(spec)}/{quote(path)}")))
