"""The cloud `plugin-name`. Its API is made up: put your vendor's in its place. `wit/provider.wit` has the rules."""

from typing import Any

from berth_sdk import PluginError, http, manifest, provider, secret
from berth_sdk.provider import Handle, Item, Offer, Order, Page, ProviderPlugin, Query, plain_id, rent

API = "https://api.cloud.example"
KEY = "CLOUD_API_KEY"

Manifest = manifest(
    "plugin-name",
    "0.1.0",
    "Say here, in one line, what it is for",
    providers=["plugin-name"],
    http=[API],
    secrets=[KEY],
)


def request(method: str, path: str, json: Any = None) -> http.Request:
    return http.request(method, API + path, headers={"authorization": f"Bearer {secret(KEY)}"}, json=json)


def about(machine: Handle, method: str, action: str = "") -> http.Response:
    return http.send(request(method, f"/machines/{plain_id(machine.id)}{action}"))


def field(reply: Any, key: str, kind: type | tuple[type, ...] = str) -> Any:
    """A reply of another shape must not pass for an empty one."""
    if not isinstance(reply, dict) or not isinstance(reply.get(key), kind) or isinstance(reply[key], bool):
        raise PluginError("unavailable", f"the reply has no `{key}`")
    return reply[key]


def all_of(key: str) -> Any:
    return field(http.send(request("GET", f"/{key}")).ok().json(), key, list)


def item(machine: Any) -> Item:
    return provider.machine(field(machine, "id"), field(machine, "name"), field(machine, "state"))


def offer(it: Any, query: Query) -> Offer:
    return provider.offer(query, field(it, "id"), field(it, "gpu"), field(it, "price", (int, float)))


class Provider(ProviderPlugin):
    def offers(self, query: Query) -> list[Offer]:
        return [] if query.needs_engine else [offer(it, query) for it in all_of("offers")]

    def create(self, order: Order) -> str:
        body = {"name": order.mark, "offer": order.offer, "image": order.image, "env": dict(order.env)}
        return rent(request("POST", "/machines", body), lambda reply: field(reply.json(), "id"))

    def read(self, machine: Handle) -> Item:
        reply = about(machine, "GET")
        return provider.machine(machine.id, machine.mark, "gone") if reply.status == 404 else item(reply.ok().json())

    def stop(self, machine: Handle) -> None:
        about(machine, "POST", "/stop").ok()

    def resume(self, machine: Handle, order: Order) -> str:
        about(machine, "POST", "/start").ok()
        return machine.id

    def terminate(self, target: Handle) -> None:
        reply = about(target, "DELETE")
        if reply.status != 404:
            reply.ok()

    def list_page(self, cursor: str | None) -> Page:
        return Page([item(it) for it in all_of("machines")], None)
