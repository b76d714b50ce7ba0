"""The op `plugin-name`: greets someone from a container."""

from berth_sdk import Fields, manifest
from berth_sdk.operation import ContainerSpec, Job, Needs, Op, OperationPlugin

IMAGE = "busybox"

Manifest = manifest(
    "plugin-name",
    "0.1.0",
    "Say here, in one line, what it is for",
    operations=["plugin-name"],
)


def read(op: Op, needs: Needs | None = None) -> str:
    args = Fields(op, ["name"], needs)
    name = args.text("name")
    if any(character < " " for character in name):
        args.problem("name", "the name has a control character", "remove it")
    return name


class Operation(OperationPlugin):
    def check(self, op: Op, needs: Needs) -> None:
        read(op, needs)
        needs.image("", IMAGE, None)

    def run(self, op: Op, job: Job) -> int:
        spec = ContainerSpec(IMAGE)
        spec.set_command(["echo", f"hello, {read(op)}"])
        return job.start("main", spec).wait()
