"""The gate in front of the vendors: it records every request, and spoils those that a fault or chaos picks."""

import re
import time
from random import Random

from .vendor import Resource, Vendor, World
from .verda import outcome, targets
from .wire import Json, Reply, Request, parsed

ACTING = {"status-after", "drop-after", "hold-after", "late", "refused-contract"}
KINDS = ACTING | {"status", "drop", "hold", "html", "garbage", "partial"}
PROXY_PAGE = "<html><head><title>502 Bad Gateway</title></head><body><h1>502 Bad Gateway</h1></body></html>"


def random_fault(random: Random, vendor: Vendor, request: Request) -> Json:
    call = f"{request.method} {request.path}"
    creates = bool(vendor.creates.fullmatch(call))
    later_page = "cursor" in request.query or "after_token" in request.query or request.param("page", "1") != "1"
    # A 503 to Verda's create would mean no capacity.
    failure = 500 if creates and vendor.name == "verda" else random.choice([500, 503])
    menu: list[tuple[int, Json]] = [
        (30 if later_page else 10, {"fault": "status", "status": failure}),
        (30 if creates else 8, {"fault": "status-after", "status": random.choice([500, 502, 504])}),
        (10, {"fault": "status", "status": 429}),
        (8, {"fault": "drop"}),
        (15 if creates else 8, {"fault": "drop-after"}),
        (6, {"fault": "html"}),
        (1, {"fault": "hold", "abandon": True}),
        (1, {"fault": "hold-after"}),
        (15 * (call == "PUT /v1/instances"), {"fault": "partial"}),
        (20 * later_page, {"fault": "garbage"}),
        (15 * creates, {"fault": "late", "looks": random.randint(1, 2)}),
    ]
    return random.choices([fault for _, fault in menu], [weight for weight, _ in menu])[0]


def spoiled(fault: Json, vendor: Vendor, request: Request, real: Reply | None, made: Resource | None) -> Reply | None:
    match fault["fault"]:
        case "status" | "status-after":
            status = fault["status"]
            reply = Reply(status, fault["body"]) if "body" in fault else vendor.error(status, "Something went wrong")
            usual = {"Retry-After": "0"} if status == 429 and vendor.name != "vast" else {}
            reply.headers |= {name.lower(): str(value) for name, value in fault.get("headers", usual).items()}
            return reply
        case "late":
            if made:
                made.late = fault.get("looks", 1)
            return vendor.error(502, "Bad gateway")
        case "html":
            return Reply(502, PROXY_PAGE, {"content-type": "text/html"})
        case "garbage":
            return Reply(200, {"unexpected": True})
        case "partial":
            body = request.body if isinstance(request.body, dict) else {}
            failure = vendor.error(500, "The action could not be carried out")
            return Reply(207, [outcome(id, body.get("action", ""), failure) for id in targets(body)])
        case "refused-contract" if made:
            vendor.console(made.id, "stop", "")
            return Reply(200, {"success": False, "new_contract": int(made.id)})
        case "drop" | "drop-after":
            return None
    return real


class Gate:
    def __init__(self, world: World) -> None:
        self.world = world
        self.requests: list[Json] = []
        self.faults: list[Json] = []
        self.chaos: tuple[Random, float] | None = None
        self.clearings = 0

    def clear(self) -> None:
        self.faults, self.chaos = [], None
        self.clearings += 1

    def pick(self, vendor: Vendor, request: Request) -> Json | None:
        """The oldest fault that is due. A request that one fault takes is not seen by those after it."""
        for fault in self.faults:
            aimed = fault["vendor"] == vendor.name and fault.get("method", request.method) == request.method
            if aimed and fault["times"] and re.search(fault.get("path", ""), request.path):
                if not fault["skip"]:
                    fault["times"] -= 1
                    return fault
                fault["skip"] -= 1
        if self.chaos and self.chaos[0].random() < self.chaos[1]:
            return random_fault(self.chaos[0], vendor, request)
        return None

    def act(self, vendor: Vendor, request: Request, fault: Json | None) -> Reply | None:
        before = set(vendor.machines)
        reply = vendor.answer(request) if not fault or fault["fault"] in ACTING else None
        made = next((machine for id, machine in vendor.machines.items() if id not in before), None)
        answer = spoiled(fault, vendor, request, reply, made) if fault else reply
        if answer and self.world.sends_date:
            answer.headers.setdefault("date", time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime()))
        vendor.settle()
        return answer

    def serve(self, vendor: Vendor, request: Request) -> Reply | None:
        with self.world.lock:
            fault, clearings = self.pick(vendor, request), self.clearings
            record: Json = {"vendor": vendor.name, "method": request.method, "path": request.path}
            record |= {"query": request.query, "body": request.body, "status": 0, "reply": None, "faulted": bool(fault)}
            self.requests.append(record)
            reply = self.act(vendor, request, fault)
            if not fault or not fault["fault"].startswith("hold"):
                return noted(record, reply)
        while clearings == self.clearings:
            if request.hung_up(0.02):
                return None
        # What chaos held is never carried out: the test has turned chaos off to see a state that stays still.
        if request.hung_up(0.001) or fault.get("abandon"):
            return None
        with self.world.lock:
            return noted(record, reply or self.act(vendor, request, None))


def noted(record: Json, reply: Reply | None) -> Reply | None:
    if reply:
        record |= {"status": reply.status, "reply": parsed(reply.text)}
    return reply
