"""Operation plugins: what the `type` of an op means."""

import json
from typing import Any

from wit_world.imports.ops import (
    Container,
    ContainerSpec,
    Job,
    Needs,
    Op,
    Output,
    PortRange,
    RegistryLogin,
    Restart_Always,
    Restart_Never,
    Restart_OnFailure,
)

__all__ = [
    "Container",
    "ContainerSpec",
    "Job",
    "Needs",
    "Op",
    "OperationPlugin",
    "Output",
    "PortRange",
    "RegistryLogin",
    "Restart_Always",
    "Restart_Never",
    "Restart_OnFailure",
    "global_value",
]


def global_value(op: Op) -> dict[str, Any]:
    """The job's `global`, parsed."""
    return dict(json.loads(op.global_()))


class OperationPlugin:
    """Derive a class called `Operation` from it in plugin.py."""

    def check(self, op: Op, needs: Needs) -> None:
        """Reports every problem with the op, and declares what it will need."""
        raise NotImplementedError

    def run(self, op: Op, job: Job) -> int:
        """Gives the op's exit code. It may be called again, so give the same containers the same names."""
        raise NotImplementedError
