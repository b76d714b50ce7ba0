"""The resource `plugin-name`: a file with a greeting, and a download if the job names one."""

from berth_sdk import Fields, http, manifest
from berth_sdk.resource import File, Findings, Listing, ResourcePlugin, Spec, remote

# Editors and `berth plugin docs` show this. What a job may say is still up to `check`.
SCHEMA = {
    "type": "object",
    "properties": {
        "greeting": {"type": "string", "description": "What greeting.txt says", "examples": ["hello, world"]},
        "url": {"type": "string", "description": "A file to download too"},
    },
    "required": ["greeting"],
    "additionalProperties": False,
}

Manifest = manifest(
    "plugin-name",
    "0.1.0",
    "Say here, in one line, what it is for",
    resources={"plugin-name": SCHEMA},
    # For `url` to work, ask for its origin, such as "https://files.example".
    http=[],
)


def read(spec: Spec, findings: Findings | None = None) -> tuple[str, str]:
    fields = Fields(spec, ["greeting", "url"], findings)
    return fields.text("greeting"), fields.text("url", "")


class Resolver(ResourcePlugin):
    def check(self, spec: Spec, findings: Findings) -> None:
        read(spec, findings)

    def resolve(self, spec: Spec, cursor: str | None, listing: Listing) -> str | None:
        greeting, url = read(spec)
        listing.add(File.inline("greeting.txt", f"{greeting}\n".encode()))
        if url:
            # The plugin only describes the file. The host fetches it.
            headers = http.send(http.request("HEAD", url)).ok().headers
            length = headers.get("content-length", "")
            size = int(length) if length.isdecimal() else None
            listing.add(remote("download", http.request("GET", url), size=size, etag=headers.get("etag")))
        return None
