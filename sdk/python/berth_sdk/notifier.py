"""Notifier plugins: what the `type` of a `[[notify]]` table means. `wit/notifier.wit` has each call's promises."""

import json
from dataclasses import dataclass
from typing import Any, Self

from wit_world.imports.notifications import Findings, Spec

__all__ = ["Event", "Findings", "NotifierPlugin", "Spec"]


@dataclass
class Event:
    """Something that has happened on a node."""

    id: str
    """The same in every try of this event."""
    type: str
    """Such as `job.failed`."""
    is_error: bool
    node: str
    """The node's name."""
    summary: str
    """One line for people. It may hold a stranger's text."""
    json: dict[str, Any]
    """All of the event, with its `data`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads what the host gives to `notify`."""
        whole = json.loads(text)
        is_error = whole["severity"] == "error"
        return cls(whole["id"], whole["type"], is_error, whole["node"]["name"], whole["summary"], whole)

    @property
    def line(self) -> str:
        """The node's name and the summary, as a message for people."""
        return f"{self.node}: {self.summary}"


class NotifierPlugin:
    """Derive a class called `Notifier` from it in plugin.py."""

    def check(self, spec: Spec, findings: Findings) -> None:
        """Reports every problem with the table."""
        raise NotImplementedError

    def notify(self, spec: Spec, event: str) -> None:
        """Sends one event, which `Event.parse` reads. The host repeats the call until it succeeds."""
        raise NotImplementedError
