"""The health check `plugin-name`: the service's front page holds a text."""

from berth_sdk import Fields, PluginError, manifest
from berth_sdk.health import Findings, HealthPlugin, Port, Spec, get

Manifest = manifest(
    "plugin-name",
    "0.1.0",
    "Say here, in one line, what it is for",
    health_checks=["plugin-name"],
)


def read(spec: Spec, findings: Findings | None = None) -> str:
    return Fields(spec, ["contains"], findings).text("contains")


class Health(HealthPlugin):
    def check(self, spec: Spec, findings: Findings) -> None:
        read(spec, findings)

    def probe(self, spec: Spec, port: Port) -> None:
        wanted = read(spec)
        if wanted not in get(port, "/").text:
            raise PluginError("unavailable", f"the page does not say `{wanted}`")
