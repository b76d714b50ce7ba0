"""Uses all of the Python SDK. `../ts/plugin.ts` is the same plugin, and both must pass `../cases`."""

import json
from collections.abc import Callable
from typing import Any

from berth_sdk import Fields, PluginError, clock, http, manifest, memo, random, secret, setting, url_setting
from berth_sdk.admission import AdmissionPlugin, Allow, Decision, Job, Refuse
from berth_sdk.operation import ContainerSpec, Needs, Op, OperationPlugin, Output, PortRange, global_value
from berth_sdk.operation import Job as Run
from berth_sdk.resource import Findings, Listing, ResourcePlugin, Spec, inline, must_fail, remote

Manifest = manifest(
    "everything",
    "0.1.0",
    "Uses all of the SDK",
    operations=["everything"],
    resources={"everything": {"type": "object", "properties": {"url": {"description": "What to ask first"}}}},
    admission_rules=["everything"],
    http=["https://a.example", "https://hooks.example"],
    secrets=["HOOK"],
    settings={"mirror": "Where the files are"},
    settings_schema={"type": "object", "properties": {"floor": {"type": "number", "description": "The lowest price"}}},
)


def wrong(value: object) -> Any:
    return value


def add_twice(listing: Listing) -> None:
    file = inline("a", "")
    listing.add(file)
    listing.add(file)  # mistake: moved


def raise_badly() -> None:
    raise PluginError("invalid", wrong(7))  # mistake: error


def make_mistake(name: str, needs: Needs) -> None:
    spec = ContainerSpec("busybox")
    mistakes: dict[str, Callable[[], object]] = {
        "item": lambda: spec.set_command(["sleep", wrong(1)]),  # mistake: item
        "list": lambda: spec.set_command(wrong("sleep")),  # mistake: list
        "constructor": lambda: ContainerSpec(wrong(None)),  # mistake: constructor
        "negative": lambda: needs.memory("", -1),  # mistake: negative
        "fraction": lambda: needs.gpus("", wrong(0.5)),  # mistake: fraction
        "field": lambda: needs.expose("", PortRange(80, 65536), False),  # mistake: field
        "flag": lambda: spec.mount_volume("a", "/a", wrong("false")),  # mistake: flag
        "variant": lambda: spec.set_restart(wrong("always")),  # mistake: variant
        "function": lambda: memo.set("key", wrong(1), 1000),  # mistake: function
        "helper": lambda: inline("a", wrong(1)),  # mistake: helper
        "surplus": lambda: wrong(spec).add_alias("a", "b"),  # mistake: surplus
        "error": raise_badly,
    }
    mistakes.get(name, lambda: None)()


def read(op: Op, needs: Needs | None = None) -> dict[str, Any]:
    args = Fields(op, ["mistake", "mode", "server", "retry", "steps", "tags", "headers", "old"], needs)
    server = args.object("server", ["host", "port", "path"], optional=True)
    retry = args.object("retry", ["factor"], optional=True)
    steps = [step.object(["name", "quiet"]) for step in args.items("steps")]
    if args.get("old"):
        args.warn("old", "`old` does nothing", "remove it")
    return {
        "mistake": args.text("mistake", ""),
        "mode": args.choice("mode", ["fast", "exact"], "fast"),
        "server": [server.text("host"), server.whole("port", 80, minimum=1, maximum=65535)],
        "path": http.read_path(path) if (path := server.get("path")) else "",
        "factor": retry.number("factor", 1.5),
        "steps": [[step.text("name"), step.flag("quiet")] for step in steps],
        "tags": [tag.scalar_text() for tag in tags.one_or_many()] if (tags := args.get("tags")) else [],
        "headers": http.read_headers(headers) if (headers := args.get("headers")) else {},
    }


class Operation(OperationPlugin):
    def check(self, op: Op, needs: Needs) -> None:
        make_mistake(read(op, needs)["mistake"], needs)
        needs.image(at="", reference="busybox", login=None)
        needs.volume("", "work")

    def run(self, op: Op, job: Run) -> int:  # mistake: nothing
        args = read(op)
        if args["mistake"] == "handle":
            job.wait_any([wrong(op)])  # mistake: handle
        job.print(Output.STDOUT, json.dumps([args, global_value(op)], separators=(",", ":")))
        if args["mistake"] == "nothing":
            return wrong(None)  # type: ignore[no-any-return]
        job.write_file("work", "copy", job.read_file("work", "score") or b"")
        container = job.start("main", ContainerSpec("busybox"))
        job.wait_any_for([container], 1000)
        return container.wait()


class Resolver(ResourcePlugin):
    def check(self, spec: Spec, findings: Findings) -> None:  # mistake: false
        fields = Fields(spec, ["mistake", "url", "secret"], findings)
        fields.text("url", "")
        fields.flag("secret")
        return wrong(False if fields.text("mistake", "") == "false" else None)  # type: ignore[no-any-return]

    def resolve(self, spec: Spec, cursor: str | None, listing: Listing) -> str | None:
        fields = Fields(spec, None)
        if fields.text("mistake", "") == "moved":
            add_twice(listing)
        if cursor is not None:
            listing.add(inline("kept", f"{memo.get('token')} {clock.now_ms()} {random.next_u64() >= 0}".lower()))
            return None
        if url := secret("HOOK") if fields.flag("secret") else fields.text("url", ""):
            try:
                http.get(url).ok()
            except PluginError as error:
                raise must_fail(spec, error) from None
        memo.set("token", "t0", 60_000)
        request = http.request("GET", f"{url_setting('mirror', 'https://a.example/')}/{http.encode_path('a b/c')}")
        listing.add(remote("d", request, size=3, git_blob="a" * 40, source="repo", context="ctx", archive="tar-xz"))
        return "next"


class Admission(AdmissionPlugin):
    def admit(self, job: str) -> Decision:
        given = Job.parse(job)
        if given.price_per_hour is not None and given.price_per_hour < setting("floor", 0):
            return Refuse(f"{given.owner_kind} {given.owner_name} from {given.origin}: {' '.join(given.images)}")
        return Allow()
