"""Operation plugins: what the `type` of an op means."""

from wit_world.imports.ops import Container, ContainerSpec, Job, Needs, Op, Output

from .errors import Exports

__all__ = ["Container", "ContainerSpec", "Job", "Needs", "Op", "OperationPlugin", "Output"]


class OperationPlugin(Exports):
    """Derive a class called `Operation` from it in plugin.py."""

    _exported = ("check", "run")

    def check(self, op: Op, needs: Needs) -> None:
        """Reports every problem with the op, and declares what it will need."""
        raise NotImplementedError

    def run(self, op: Op, job: Job) -> int:
        """Gives the op's exit code. It may be called again, so give the same containers the same names."""
        raise NotImplementedError
