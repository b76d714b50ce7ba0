"""Vast.ai: the search for offers, and instances, whose state follows a wish only after some looks."""

import re
from collections import Counter
from functools import partial
from typing import Any

from .catalogue import VAST_OFFERS
from .shape import POSITIVE, TEXT
from .vast_filters import condition, matches, rank
from .vendor import DIGITS, Resource, Vendor, World
from .wire import Json, Reply, Request, parsed

KEY = "vast-test-key"
CODES = {400: "invalid_args", 401: "auth_error", 403: "forbidden", 404: "not_found", 429: "rate_limit_exceeded"}
PORT_KEY = re.compile(r"-p (\d+):(\d+)(/udp|/tcp)?")


FILTERS = {name: condition(type(value)) for name, value in VAST_OFFERS["4100"].items()}
SEARCH: Json = FILTERS | {"type": {"ondemand", "on-demand", "bid", "reserved"}, "order": [[str]], "limit": POSITIVE}
SEARCH |= {"allocated_storage": float, "disable_bundling": bool}
# Computed columns, such as the price, cannot be filtered in a listing.
COLUMNS = {name: condition(str) for name in ["label", "actual_status", "gpu_name", "verification"]}
COLUMNS["id"] = condition(int)
LISTING = {"limit": DIGITS} | dict.fromkeys(["after_token", "select_filters", "order_by", "select_cols"], str)
STATE = {"running", "stopped"}
CREATE = {
    "image!": TEXT,
    "disk": float,
    "price": (float, None),
    "env": {str: str},
    "args": [str],
    "runtype": re.compile("args|(ssh|jupyter)[a-z_ ]*"),
    "target_state": STATE,
    "client_id": {"me"},
    **dict.fromkeys(["label", "args_str", "onstart", "image_login", "user"], (str, None)),
    **dict.fromkeys(["extra", "jupyter_dir", "template_hash_id"], (str, None)),
    **dict.fromkeys(["cancel_unavail", "force", "vm", "python_utf8", "lang_utf8", "use_jupyter_lab"], bool),
}


class Vast(Vendor):
    name = "vast"
    creates = re.compile("PUT /api/v0/asks/.*")

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.rented: dict[str, str] = {}
        self.queued: set[str] = set()
        self.tokens: dict[str, list[str]] = {}
        one = "/api/v0/instances/([^/]+)/?"
        self.routes = [
            ("POST", "/api/v0/bundles/?", self.search, {}, SEARCH),
            ("PUT", "/api/v0/asks/([^/]+)/?", self.create, {}, CREATE),
            ("GET", "/api/v0/instances/?", self.retired, {"owner": str}, None),
            ("GET", "/api/v1/instances/?", self.listing, LISTING, None),
            ("GET", one, self.read, {"owner": {"me"}}, None),
            ("PUT", one, self.change, {}, {"state": STATE, "label": str}),
            ("DELETE", one, self.delete, {}, (None, {})),
            ("GET", "/api/v0/users/current/?", self.user, {}, None),
        ]

    def error(self, status: int, message: str, code: str = "") -> Reply:
        if status == 429:
            return Reply(429, {"detail": "API requests too frequent endpoint threshold=1.0"})
        return Reply(status, {"success": False, "error": code or CODES.get(status, "server_error"), "msg": message})

    def admit(self, request: Request) -> None:
        if request.headers.get("authorization") != f"Bearer {KEY}":
            self.refuse(404, "Invalid user key", "auth_error")

    def retired(self, _: Request) -> Reply:
        self.reject(410, "this listing has moved to /api/v1/instances/", "deprecated_endpoint")

    def user(self, _: Request) -> Reply:
        return Reply(200, {"id": 1, "email": "test@example.com", "balance": 0.0 if self.world.no_funds else 100.0})

    def ordered(self, rows: list[Json], order: list[list[str]], columns: Json) -> list[Json]:
        for pair in reversed(order):
            if len(pair) != 2 or pair[0] not in columns or pair[1] not in ("asc", "desc"):
                self.reject(400, f"cannot order by {pair}")
            rows.sort(key=partial(rank, pair[0]), reverse=pair[1] == "desc")
        return rows

    def search(self, request: Request) -> Reply:
        filters = {name: tests for name, tests in request.body.items() if name in FILTERS}
        rows = [row for id, row in VAST_OFFERS.items() if id not in self.rented.values() and matches(row, filters)]
        rows = self.ordered(rows, request.body.get("order", []), FILTERS)
        return Reply(200, {"offers": rows[: request.body.get("limit", 64)]})

    def create(self, request: Request, offer: str) -> Reply:
        body = request.body
        self.expect(offer, DIGITS, "the offer's id")
        for key in body.get("env", {}):
            if key.startswith("-p"):
                self.expect(key, PORT_KEY, "a port in env")
        if re.search(r"(^| )-p ?\d+:\d+", " ".join([*body.get("args", []), body.get("args_str") or ""])):
            self.violate("-p in args goes to the entrypoint and maps no port")
        if len(body.get("onstart") or "") > 4048:
            self.reject(400, "onstart is too long")
        if self.world.no_funds:
            self.refuse(400, "Your account lacks credit; see the billing page.", "insufficient_credit")
        # The service has two ways to say that an offer is taken.
        if offer in self.world.sold_out:
            self.refuse(410, f"Instance type {offer} is no longer available.", "no_such_ask")
        if offer not in VAST_OFFERS or offer in self.rented.values():
            self.refuse(404, f"error 404/3603: no_such_ask Instance type {offer} is not available.", "invalid_args")
        if body.get("disk", 8) > VAST_OFFERS[offer]["disk_space"]:
            self.reject(400, "the offer has less disk than that")
        machine = self.make(offer, body)
        self.rented[machine.id] = offer
        if body.get("target_state") == "stopped":
            self.put(machine, "stopped")
        else:
            machine.become("loading", lambda: self.booted(machine))
        return Reply(200, {"success": True, "new_contract": int(machine.id)})

    def make(self, offer: str, body: Json) -> Resource:
        id, env = 7000 + self.world.next_serial(), body.get("env", {})
        mapped = [match for key in env if (match := PORT_KEY.fullmatch(key))]
        ports = {
            match[2] + (match[3] or "/tcp"): [{"HostIp": "0.0.0.0", "HostPort": str(41021 + n)}]
            for n, match in enumerate(mapped)
        }
        fields = VAST_OFFERS[offer] | {"id": id, "label": body.get("label"), "disk_space": body.get("disk", 8)}
        fields |= {"image_uuid": body["image"], "image_args": body.get("args", []), "start_date": 1796119200.5}
        fields |= {"image_runtype": body.get("runtype", "ssh"), "extra_env": list(env.items()), "ports": ports}
        fields["public_ipaddr"] = self.world.ip
        machine = self.machines[str(id)] = Resource(str(id), body.get("label") or "", "", fields)
        self.put(machine, "running")
        return machine

    def put(self, machine: Resource, state: str) -> None:
        """Reaches a state at once, which cancels any standing wish."""
        self.queued.discard(machine.id)
        machine.fields |= {"intended_status": state, "cur_state": state, "next_state": state, "status_msg": None}
        machine.become(self.world.vast_stopped if state == "stopped" else state)

    def booted(self, machine: Resource) -> None:
        self.put(machine, "running")
        if not self.world.boot_succeeds():
            machine.become("exited")
            machine.fields["status_msg"] = "Error response from daemon: OCI runtime create failed"

    def settle(self) -> None:
        if not self.world.gpu_taken:
            for id in sorted(self.queued):
                self.booted(self.machines[id])
        super().settle()

    def show(self, machine: Resource) -> Json:
        unseen = machine.status == "loading" and machine.step and not machine.looks
        row = machine.fields | {"actual_status": None if unseen else machine.status}
        return row if machine.status == "running" else row | {"ports": None}

    def look(self, machine: Resource) -> Json:
        row = self.show(machine)
        machine.looks += 1
        return row

    def find(self, id: str) -> Resource:
        self.expect(id, DIGITS, "the instance's id")
        return self.machines.get(id) or self.refuse(404, f"Instance {id} not found.")

    def read(self, _: Request, id: str) -> Reply:
        self.expect(id, DIGITS, "the instance's id")
        return Reply(200, {"instances": self.look(self.machines[id]) if id in self.machines else None})

    def listing(self, request: Request) -> Reply:
        def argument(name: str, default: str, shape: Any) -> Any:
            self.expect(value := parsed(request.param(name, default)), shape, name)
            return value

        limit = argument("limit", "25", range(26)) or 5
        filters, columns = argument("select_filters", "{}", COLUMNS), argument("select_cols", '["*"]', [str])
        order = [[by["col"], by.get("dir", "asc")] for by in argument("order_by", "[]", [{"col!": str, "dir": str}])]
        sent = self.tokens.get(request.param("after_token"), [])
        if "after_token" in request.query and not sent:
            self.reject(400, "invalid after_token", "invalid_token")
        rows = [row for row in map(self.show, self.listable(not sent)) if matches(row, filters)]
        ids = [str(row["id"]) for row in self.ordered(rows, order, COLUMNS) if str(row["id"]) not in sent]
        page, token = ids[: min(limit, self.world.page_size)], None
        if len(page) < len(ids):
            # These characters come back changed unless the client encodes them.
            token = f"t+{len(self.tokens)}/=="
            self.tokens[token] = sent + page
        shown = [self.look(self.machines[id]) for id in page]
        if "*" not in columns:
            shown = [{column: row.get(column) for column in columns} for row in shown]
        counts = {"instances_found": len(page), "total_instances": len(rows)}
        labels = Counter(row["label"] or "" for row in rows)
        return Reply(200, {"success": True, **counts, "label_counts": labels, "next_token": token, "instances": shown})

    def change(self, request: Request, id: str) -> Reply:
        machine = self.find(id)
        if "label" in request.body:
            machine.name = machine.fields["label"] = request.body["label"]
        state = request.body.get("state")
        if state and state != machine.fields["intended_status"]:
            machine.fields |= {"intended_status": state, "next_state": state}
            if state == machine.fields["cur_state"] and machine.status != "loading":
                self.put(machine, state)
            elif state == "stopped":
                machine.become(machine.status, lambda: self.put(machine, "stopped"))
            elif self.world.gpu_taken:
                machine.become(machine.status)
                self.queued.add(id)
            else:
                machine.become(machine.status, lambda: self.booted(machine))
        return Reply(200, {"success": True})

    def delete(self, _: Request, id: str) -> Reply:
        self.console(self.find(id).id, "destroy", "")
        return Reply(200, {"success": True, "msg": "Instance destroyed successfully"})

    def ledger(self) -> list[Json]:
        def billed(machine: Resource) -> bool:
            return "running" in (machine.fields["cur_state"], machine.fields["intended_status"])

        return [self.entry("machine", m, billed(m), "queued" * (m.id in self.queued)) for m in self.machines.values()]

    def plant(self, name: str, kind: str, tags: dict[str, str]) -> Resource:
        # It takes no offer off the market, so planting changes no later search.
        return self.make("4100", {"label": name, "image": "example/other:1"})

    def console(self, id: str, action: str, status: str) -> None:
        machine = self.machines[id]
        self.queued.discard(id)
        if action == "destroy":
            del self.machines[id]
            self.rented.pop(id, None)
        elif (word := {"stop": "stopped", "start": "running"}.get(action, status)) in STATE:
            self.put(machine, word)
        else:
            machine.become(word)
