"""Provider plugins: a cloud that `berth worker` can rent machines from. `wit/provider.wit` has each call's promises."""

import re
from collections.abc import Callable, Mapping

from wit_world.imports import machines
from wit_world.imports.machines import Handle, Item, Offer, Order, Page, Query

from . import http
from .errors import PluginError
from .wording import quote

__all__ = [
    "HOURS_IN_A_MONTH",
    "Handle",
    "Item",
    "Offer",
    "Order",
    "Page",
    "ProviderPlugin",
    "Query",
    "machine",
    "offer",
    "plain_id",
    "rent",
    "send_unrepeatable",
]

HOURS_IN_A_MONTH = 730.0
"""Turns a price for a month into one for an hour."""

_STATUSES: dict[str, Callable[[], machines.Status]] = {
    "starting": machines.Status_Starting,
    "running": machines.Status_Running,
    "stopping": machines.Status_Stopping,
    "stopped": machines.Status_Stopped,
    "failed": machines.Status_Failed,
    "gone": machines.Status_Gone,
}


def offer(query: Query, id: str, gpu: str, price: float) -> Offer:
    """An offer of as many GPUs as the query wants, whose other figures are 0."""
    return Offer(id, gpu, query.gpu_count, 0, "", price, 0.0, "{}")


def machine(id: str, mark: str, status: str, urls: Mapping[int, str] | None = None) -> Item:
    """`status` is one of the WIT's, such as "running", or else the vendor's own word."""
    state = _STATUSES[status]() if status in _STATUSES else machines.Status_Other(status)
    return Item(Handle(id, mark), machines.ItemKind_Machine(), state, "", None, list((urls or {}).items()), "{}")


def plain_id(id: str) -> str:
    """The id, if it is fit for a path or a host name: 1 to 128 letters, digits, `-` and `_`."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", id):
        raise PluginError("invalid", f"{quote(id)} is not an id")
    return id


def send_unrepeatable(unsent: http.Request) -> http.Response:
    """Sends a request that makes something. If no reply comes, the outcome is unknown."""
    try:
        return http.send(unsent)
    except PluginError as error:
        if error.kind == "denied":
            raise
        raise PluginError("unknown-outcome", error.message, error.help) from None


def rent(unsent: http.Request, read_id: Callable[[http.Response], str]) -> str:
    """Sends the request that makes a machine. Anything but an id or a clear refusal is `unknown-outcome`."""
    reply = send_unrepeatable(unsent)
    try:
        return read_id(reply.ok())
    except PluginError as error:
        if error.kind == "denied" or (400 <= reply.status < 500 and reply.status != 408):
            raise
        raise PluginError("unknown-outcome", error.message) from None


class ProviderPlugin:
    """Derive a class called `Provider` from it in plugin.py."""

    def offers(self, query: Query) -> list[Offer]:
        """What can be rented now."""
        raise NotImplementedError

    def create(self, order: Order) -> str:
        """Rents one machine, and returns its id. Send the request with `rent`."""
        raise NotImplementedError

    def read(self, machine: Handle) -> Item:
        """The machine as it is now."""
        raise NotImplementedError

    def stop(self, machine: Handle) -> None:
        """Asks that the GPU's charge end and the disk stay."""
        raise NotImplementedError

    def resume(self, machine: Handle, order: Order) -> str:
        """Asks that a stopped machine run again, and returns its id."""
        raise NotImplementedError

    def terminate(self, target: Handle) -> None:
        """Asks that it go for good. One that is gone already is a success."""
        raise NotImplementedError

    def list_page(self, cursor: str | None) -> Page:
        """One page of everything in the account."""
        raise NotImplementedError
