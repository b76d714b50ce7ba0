"""What the three doubles share: settings, machines that move on by looks, routing and refusals."""

import re
import threading
from collections.abc import Callable
from typing import Any, NoReturn
from urllib.parse import unquote

from .shape import mismatches
from .wire import Json, Reply, Request

CREATED_AT = "2026-12-01T10:00:00.000Z"
DIGITS = re.compile("[0-9]+")


class World:
    """The settings, and what all vendors write to. `lock` guards the state of everything."""

    boot_looks = 2
    page_size = 1000
    no_funds = False
    gpu_taken = False
    zero_gpu_resume = False
    boot_fails = 0
    verda_token_seconds = 3600
    verda_gone = "discontinued"
    vast_stopped = "stopped"
    ip = "192.0.2.9"
    sends_date = True

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.sold_out: list[str] = []
        self.violations: list[str] = []
        self.serial = 0

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def boot_succeeds(self) -> bool:
        fails = self.boot_fails > 0
        self.boot_fails -= fails
        return not fails


class Resource:
    """A machine or a volume. `fields` holds the parts of the vendor's record that need no logic."""

    def __init__(self, id: str, name: str, status: str, fields: Json) -> None:
        self.id, self.name, self.status, self.fields = id, name, status, fields
        self.stranger = False
        self.looks = 0
        self.step: Callable[[], None] | None = None
        self.late = 0
        self.listed = True

    def become(self, status: str, then: Callable[[], None] | None = None) -> None:
        """With `then` the status is a passing one, and `then` runs after enough looks."""
        self.status, self.step, self.looks = status, then, 0


class Refusal(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


# Method, path pattern whose groups go to the handler, handler, shapes of the query's values, shape of the body.
Route = tuple[str, str, Callable[..., Reply], Json, Any]


class Vendor:
    name: str
    bad_shape = 400
    creates: re.Pattern[str]

    def __init__(self, world: World) -> None:
        self.world = world
        self.machines: dict[str, Resource] = {}
        self.routes: list[Route] = []
        self.call = ""

    def error(self, status: int, message: str, code: str = "") -> Reply:
        raise NotImplementedError

    def admit(self, request: Request) -> None:
        """Refuses a request that lacks the right credentials."""
        raise NotImplementedError

    def ledger(self) -> list[Json]:
        raise NotImplementedError

    def plant(self, name: str, kind: str, tags: dict[str, str]) -> Resource:
        raise NotImplementedError

    def console(self, id: str, action: str, status: str) -> None:
        raise NotImplementedError

    def resources(self) -> list[Resource]:
        return list(self.machines.values())

    def violate(self, message: str) -> None:
        self.world.violations.append(f"{self.name} {self.call}: {message}")

    def refuse(self, status: int, message: str, code: str = "") -> NoReturn:
        """A refusal that a correct client can meet."""
        raise Refusal(self.error(status, message, code))

    def reject(self, status: int, message: str, code: str = "") -> NoReturn:
        """A refusal that only a wrong client can meet."""
        self.violate(message)
        self.refuse(status, message, code)

    def expect(self, value: Any, shape: Any, at: str) -> None:
        if problems := mismatches(value, shape, at):
            self.reject(self.bad_shape, "; ".join(problems))

    def answer(self, request: Request) -> Reply:
        self.call = f"{request.method} {request.path}"
        try:
            return self.route(request)
        except Refusal as refusal:
            return refusal.reply
        except Exception as error:
            # A dropped connection would pass for a fault, and the test might never notice.
            self.violate(f"the double itself failed: {error!r}")
            return self.error(500, "the double failed")

    def route(self, request: Request) -> Reply:
        for method, pattern, handler, query, body in self.routes:
            if method == request.method and (match := re.fullmatch(pattern, request.path)):
                self.admit(request)
                self.expect(request.query, {name: [shape] for name, shape in query.items()}, "query")
                if request.raw and request.body is None:
                    self.reject(self.bad_shape, "the body is not a JSON value")
                if request.raw and not request.headers.get("content-type", "").startswith("application/json"):
                    self.reject(self.bad_shape, "the body is not sent as application/json")
                self.expect(request.body, body, "body")
                return handler(request, *map(unquote, match.groups()))
        self.reject(404, "no such route")

    def settle(self) -> None:
        for resource in self.resources():
            if resource.step and resource.looks >= self.world.boot_looks:
                step, resource.step = resource.step, None
                step()

    def listable(self, first_page: bool) -> list[Resource]:
        """A late machine misses whole listings, not single pages."""
        if first_page:
            for machine in self.machines.values():
                machine.listed, machine.late = not machine.late, max(machine.late - 1, 0)
        return [machine for machine in self.machines.values() if machine.listed]

    def entry(self, kind: str, resource: Resource, gpu_billed: bool = False, status: str = "") -> Json:
        return {
            "vendor": self.name,
            "kind": kind,
            "id": resource.id,
            "name": resource.name,
            "status": status or resource.status,
            "gpu_billed": gpu_billed,
            "stranger": resource.stranger,
        }
