"""The part of Verda that is neither machine nor disk: tokens, the catalogue, scripts and SSH keys."""

import re
from functools import partial

from .catalogue import VERDA_IMAGES, VERDA_STOCK, VERDA_TYPES, uuid
from .shape import TEXT
from .vendor import DIGITS, Resource, Vendor, World
from .wire import Json, Reply, Request

CLIENT_ID, CLIENT_SECRET = "verda-test-id", "verda-test-secret"
SCRIPT_QUOTA = 100
UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
CODES = {400: "invalid_request", 401: "unauthorized_request", 402: "insufficient_funds", 403: "forbidden_action"}
CODES |= {404: "not_found", 429: "rate_limit_exceeded", 503: "service_unavailable"}
GRANTS = (
    {"grant_type!": {"client_credentials"}, "client_id!": str, "client_secret!": str},
    {"grant_type!": {"refresh_token"}, "refresh_token!": str},
)


class VerdaAccount(Vendor):
    name = "verda"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.access_tokens: set[str] = set()
        self.refresh_tokens: set[str] = set()
        self.scripts: dict[str, Resource] = {}
        self.keys: dict[str, Resource] = {}
        stock = {"location_code": str} | dict.fromkeys(["is_spot", "isSpot"], frozenset({"true", "false"}))
        keys = "/v1/ssh-?keys"
        self.routes = [
            ("POST", "/v1/oauth2/token", self.token, {}, GRANTS),
            ("GET", "/v1/balance", self.balance, {}, None),
            ("GET", "/v1/instance-types", self.types, {"currency": {"usd", "eur"}}, None),
            ("GET", "/v1/instance-availability", self.availability, stock, None),
            ("GET", "/v1/instance-availability/([^/]+)", self.availability, stock, None),
            ("GET", "/v1/images", self.images, {"instance_type": str}, None),
            ("GET", "/v1/scripts", self.list_scripts, {"page": DIGITS, "pageSize": DIGITS}, None),
            ("POST", "/v1/scripts", self.add_script, {}, {"name!": TEXT, "script!": TEXT}),
            ("GET", "/v1/scripts/([^/]*)", partial(self.fetch, self.scripts), {}, None),
            ("DELETE", "/v1/scripts/([^/]*)", partial(self.remove, self.scripts), {}, (None, {})),
            ("DELETE", "/v1/scripts", partial(self.remove, self.scripts), {}, {"scripts!": [UUID]}),
            ("GET", keys, lambda _: Reply(200, [key.fields for key in self.keys.values()]), {}, None),
            ("POST", keys, partial(self.add, self.keys), {}, {"name!": TEXT, "key!": TEXT}),
            ("GET", keys + "/([^/]*)", partial(self.fetch, self.keys), {}, None),
            ("DELETE", keys + "/([^/]*)", partial(self.remove, self.keys), {}, (None, {})),
            ("DELETE", keys, partial(self.remove, self.keys), {}, {"keys!": [UUID]}),
        ]

    def error(self, status: int, message: str, code: str = "") -> Reply:
        return Reply(status, {"code": code or CODES.get(status, "server_error"), "message": message})

    def admit(self, request: Request) -> None:
        agent = request.headers.get("user-agent")
        if not agent:
            self.reject(403, "a User-Agent header is required")
        if "/sshkeys" in request.path and not agent.startswith(("datacrunch-python", "verda-python")):
            self.violate("/sshkeys is deprecated in favour of /ssh-keys")
        public = request.path in ("/v1/oauth2/token", "/v1/instance-types")
        if not public and request.headers.get("authorization") not in {f"Bearer {t}" for t in self.access_tokens}:
            self.refuse(401, "Access token is missing or invalid")

    def new_id(self) -> str:
        return uuid(self.world.next_serial())

    def token(self, request: Request) -> Reply:
        body = request.body
        known = (body.get("client_id"), body.get("client_secret")) == (CLIENT_ID, CLIENT_SECRET)
        if not known and body.get("refresh_token") not in self.refresh_tokens:
            self.refuse(401, "Invalid credentials")
        access, refresh = (f"verda-{kind}-{len(self.refresh_tokens)}" for kind in ("access", "refresh"))
        self.access_tokens.add(access)
        self.refresh_tokens.add(refresh)
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "scope": "cloud-api-v1"}
        return Reply(200, {**tokens, "expires_in": self.world.verda_token_seconds})

    def balance(self, _: Request) -> Reply:
        return Reply(200, {"amount": 0 if self.world.no_funds else 100.0, "currency": "usd"})

    def types(self, request: Request) -> Reply:
        return Reply(200, [row | {"currency": request.param("currency", "usd")} for row in VERDA_TYPES.values()])

    def availability(self, request: Request, kind: str = "") -> Reply:
        stock = {at: kinds for at, kinds in VERDA_STOCK.items() if request.param("location_code", at) == at}
        if kind:
            return Reply(200, any(kind in kinds for kinds in stock.values()))
        return Reply(200, [{"location_code": at, "availabilities": kinds} for at, kinds in stock.items()])

    def images(self, request: Request) -> Reply:
        if "instance_type" not in request.query:
            return Reply(200, VERDA_IMAGES)
        kind = VERDA_TYPES.get(request.param("instance_type")) or self.reject(400, "unknown instance type")
        return Reply(200, [image for image in VERDA_IMAGES if image["image_type"] in kind["supported_os"]])

    def list_scripts(self, request: Request) -> Reply:
        page, size = int(request.param("page", "1")), int(request.param("pageSize", "10"))
        if page < 1 or not 1 <= size <= 100:
            self.reject(400, "page starts at 1, and pageSize is 1 to 100")
        size = min(size, self.world.page_size)
        rows = [script.fields for script in self.scripts.values()]
        headers = {"X-Page": str(page), "X-Page-Size": str(size), "X-Total-Count": str(len(rows))}
        return Reply(200, rows[(page - 1) * size : page * size], headers)

    def add_script(self, request: Request) -> Reply:
        if len(self.scripts) >= SCRIPT_QUOTA:
            self.refuse(400, f"Startup script limit of {SCRIPT_QUOTA} reached")
        return self.add(self.scripts, request)

    def add(self, store: dict[str, Resource], request: Request) -> Reply:
        id = self.new_id()
        fields = {"id": id} | request.body | ({"fingerprint": f"SHA256:{id[-12:]}"} if store is self.keys else {})
        store[id] = Resource(id, request.body["name"], "stored", fields)
        return Reply(201, id)

    def fetch(self, store: dict[str, Resource], _: Request, id: str) -> Reply:
        self.expect(id, UUID, "the id")
        # The vendor's SDK takes the first element of this reply.
        return Reply(200, [store[id].fields]) if id in store else self.error(404, "Not found")

    def remove(self, store: dict[str, Resource], request: Request, *ids: str) -> Reply:
        for id in ids or next(iter(request.body.values())):
            self.expect(id, UUID, "the id")
            store.pop(id, None)
        return Reply(200)

    def ledger(self) -> list[Json]:
        stores = {"script": self.scripts, "key": self.keys}
        return [self.entry(kind, item) for kind, store in stores.items() for item in store.values()]
