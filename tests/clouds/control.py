"""The control port, through which a test sets the scene and sees what the client has done."""

import re
from collections.abc import Callable
from random import Random
from typing import Any

from .faults import KINDS, Gate
from .shape import NATURAL, POSITIVE, mismatches
from .vendor import Vendor, World
from .verda import Verda
from .wire import Json, Reply, Request

VENDOR = {"runpod", "vast", "verda"}
SETTINGS = {
    **dict.fromkeys(["boot_looks", "boot_fails", "verda_token_seconds"], range(2**64)),
    **dict.fromkeys(["no_funds", "gpu_taken", "zero_gpu_resume", "sends_date"], bool),
    "page_size": POSITIVE,
    "sold_out": [str],
    "verda_gone": {"discontinued", "404", "invalid-id"},
    "vast_stopped": {"stopped", "exited"},
    "ip": str,
}
FAULT = {"vendor!": VENDOR, "method": str, "path": str, "fault!": KINDS, "times": range(-1, 2**64), "skip": NATURAL}
FAULT |= {"status": range(200, 600), "body": object, "headers": {str: (str, int)}, "looks": NATURAL}
PLANT = {"vendor!": VENDOR, "name!": str, "kind": {"machine", "disk"}, "stranger": bool, "tags": {str: str}}
CONSOLE = {"vendor!": VENDOR, "id!": (str, int), "action!": {"destroy", "stop", "start", "status"}, "status": str}


class Control:
    def __init__(self, world: World, vendors: dict[str, Vendor], gate: Gate, verda: Verda) -> None:
        self.world, self.vendors, self.gate, self.launcher = world, vendors, gate, verda.launcher
        self.routes: dict[str, tuple[Any, Callable[[Json], Any]]] = {
            "GET /ledger": (object, lambda _: [row for vendor in vendors.values() for row in vendor.ledger()]),
            "GET /requests": (object, lambda _: gate.requests),
            "GET /violations": (object, lambda _: world.violations),
            "GET /launches": (object, lambda _: verda.launcher.launches),
            "POST /faults": (FAULT, self.add_fault),
            "DELETE /faults": (object, lambda _: gate.clear()),
            "POST /settings": (SETTINGS, vars(world).update),
            "POST /verda/revoke": (object, lambda _: verda.access_tokens.clear()),
            "POST /plant": (PLANT, self.plant),
            "POST /console": (CONSOLE, self.console),
            "POST /chaos": ({"seed!": int, "rate": float}, self.chaos),
            "POST /run": ({"command": [str], "port": int}, self.run),
        }

    def serve(self, request: Request) -> Reply:
        if not (route := self.routes.get(f"{request.method} {request.path}")):
            return Reply(404, {"error": "no such route"})
        shape, handler = route
        body = request.body
        if isinstance(body, dict):
            # Null stands for a field left out, which is what typed clients send.
            body = {name: value for name, value in body.items() if value is not None}
        if problems := mismatches(body, shape):
            return Reply(400, {"error": "; ".join(problems)})
        with self.world.lock:
            try:
                result = handler(body)
            except (KeyError, ValueError, re.error) as error:
                return Reply(400, {"error": repr(error)})
            for vendor in self.vendors.values():
                vendor.settle()
            return Reply(200, {} if result is None else result)

    def add_fault(self, body: Json) -> None:
        re.compile(body.get("path", ""))
        if body["fault"].startswith("status") and "status" not in body:
            raise ValueError("this fault needs a status")
        if {"partial": "verda", "refused-contract": "vast"}.get(body["fault"], body["vendor"]) != body["vendor"]:
            raise ValueError("this fault belongs to another vendor")
        self.gate.faults.append({"times": 1, "skip": 0} | body)

    def plant(self, body: Json) -> Json:
        vendor, kind = self.vendors[body["vendor"]], body.get("kind", "machine")
        if kind == "disk" and vendor.name != "verda":
            raise ValueError("only Verda has disks of their own")
        before = vendor.resources()
        planted = vendor.plant(body["name"], kind, body.get("tags", {}))
        for resource in set(vendor.resources()).difference(before):
            resource.stranger = body.get("stranger", False)
        return {"id": planted.id}

    def console(self, body: Json) -> None:
        status = body["status"] if body["action"] == "status" else ""
        self.vendors[body["vendor"]].console(str(body["id"]), body["action"], status)

    def chaos(self, body: Json) -> None:
        self.gate.chaos = Random(body["seed"]), body.get("rate", 0.2)

    def run(self, body: Json) -> None:
        self.launcher.command = body.get("command", [])
