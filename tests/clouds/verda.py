"""Verda's virtual machines. One that is shut down bills in full, so a pause is a delete that keeps the disk."""

import re

from .catalogue import VERDA_IMAGES, VERDA_STOCK, VERDA_TYPES
from .launch import Launcher
from .shape import POSITIVE, TEXT
from .vendor import CREATED_AT, Refusal, Resource, World
from .verda_account import UUID
from .verda_volumes import VerdaVolumes, tag_rows
from .wire import Json, Reply, Request, parsed

GONE = {"discontinued", "notfound"}
BOOTING = {"new", "ordered", "validating", "pending", "provisioning"}
TAGS = [{"key!": re.compile(".{1,63}"), "value": re.compile(".{0,127}")}]
EVICTION = {"keep_detached", "move_to_trash", "delete_permanently"}
VOLUME = {"name!": TEXT, "size!": POSITIVE, "tags": TAGS, "on_spot_discontinue": (EVICTION, None)}
CREATE = {
    "instance_type!": set(VERDA_TYPES),
    "location_code!": set(VERDA_STOCK),
    "image!": str,
    "hostname!": re.compile("(?=.*[A-Za-z])[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"),
    "description": str,
    "ssh_key_ids": [UUID],
    "startup_script_id": (UUID, None),
    "tags": TAGS,
    "os_volume": (VOLUME, None),
    "volumes": [VOLUME | {"type": str}],
    "existing_volumes": [UUID],
    "contract": {"PAY_AS_YOU_GO", "SPOT", "LONG_TERM"},
    "pricing": {"FIXED_PRICE", "DYNAMIC_PRICE"},
    "is_spot": bool,
    "coupon": (str, None),
}
ACTION = {
    "action!": {"delete", "discontinue", "hibernate", "shutdown", "force_shutdown", "start", "boot"},
    "id!": (UUID, [UUID]),
    "volume_ids": ([UUID], None),
    "delete_permanently": bool,
}


def targets(body: Json) -> list[str]:
    return body["id"] if isinstance(body.get("id"), list) else [body.get("id", "")]


def outcome(id: str, action: str, failure: Reply | None = None) -> Json:
    row = {"instanceId": id, "action": action, "status": "error" if failure else "success"}
    return {**row, "error": parsed(failure.text)["message"], "statusCode": failure.status} if failure else row


class Verda(VerdaVolumes):
    creates = re.compile("POST /v1/instances")

    def __init__(self, world: World, launcher: Launcher) -> None:
        super().__init__(world)
        self.launcher = launcher
        self.routes += [
            ("GET", "/v1/instances", self.listing, {"status": str, "tag": TEXT}, None),
            ("GET", "/v1/instances/([^/]*)", lambda _, id: Reply(200, self.look(self.find(id))), {}, None),
            ("POST", "/v1/instances", self.create, {}, CREATE),
            ("PUT", "/v1/instances", self.act, {}, ACTION),
        ]

    def create(self, request: Request) -> Reply:
        body = request.body
        kind, location = body["instance_type"], body["location_code"]
        resumes = body["image"] in self.volumes or body["image"] in self.purged
        image = next((row for row in VERDA_IMAGES if body["image"] in (row["id"], row["image_type"])), None)
        for broken, rule in [
            (not image and not resumes, "unknown image"),
            (image and image["is_cluster"], "that image is for clusters"),
            (image and image["image_type"] not in VERDA_TYPES[kind]["supported_os"], f"{kind} cannot run that image"),
            (resumes and body.get("os_volume"), "os_volume cannot go with a volume as the image"),
            (set(body.get("ssh_key_ids", [])) - self.keys.keys(), "unknown SSH key"),
            (body.get("startup_script_id") not in (None, *self.scripts), "unknown startup script"),
            (len(body.get("tags", [])) > 10, "more than 10 tags"),
        ]:
            if broken:
                self.reject(400, rule)
        kept = [self.free_volume(id, location) for id in [body["image"]] * resumes + body.get("existing_volumes", [])]
        if resumes and not kept[0].fields["is_os_volume"]:
            self.reject(400, "that volume holds no operating system")
        if self.world.no_funds:
            self.refuse(402, "Insufficient funds")
        if self.world.gpu_taken or kind not in VERDA_STOCK[location] or f"{kind}@{location}" in self.world.sold_out:
            self.refuse(503, "Not enough resources to deploy this instance type in this location")
        if image:
            wanted = body.get("os_volume") or {"name": f"OS-{body['hostname']}"}
            kept.insert(0, self.make_volume(wanted, location, image["image_type"]))
        machine = self.make(body, kept + [self.make_volume(row, location, None) for row in body.get("volumes", [])])
        machine.become("provisioning", lambda: self.booted(machine))
        return Reply(202, machine.id)

    def free_volume(self, id: str, location: str) -> Resource:
        volume = self.volumes.get(id) or self.refuse(404, "Volume not found")
        if volume.fields["location"] != location:
            self.reject(400, "the volume is in another location")
        if volume.status != "detached":
            # Another client may have taken it, but nothing excuses not waiting for it.
            (self.reject if volume.status == "detaching" else self.refuse)(400, f"The volume is {volume.status}")
        return volume

    def make(self, body: Json, volumes: list[Resource]) -> Resource:
        kind, image = VERDA_TYPES[body["instance_type"]], volumes[0].fields["image"]
        spot = body.get("is_spot", False) or body.get("contract") == "SPOT"
        fields = {name: kind[name] for name in ["instance_type", "cpu", "gpu", "gpu_memory", "memory", "storage"]}
        fields |= {"hostname": body["hostname"], "description": body.get("description", ""), "ip": self.world.ip}
        fields |= {"location": body["location_code"], "image": image, "os_name": image, "created_at": CREATED_AT}
        fields |= {"price_per_hour": float(kind["spot_price" if spot else "price_per_hour"]), "is_spot": spot}
        fields |= {"contract": "SPOT" if spot else body.get("contract", "PAY_AS_YOU_GO"), "pricing": "FIXED_PRICE"}
        fields |= {"ssh_key_ids": body.get("ssh_key_ids", []), "startup_script_id": body.get("startup_script_id")}
        fields |= {"os_volume_id": volumes[0].id, "volume_ids": [volume.id for volume in volumes]}
        fields |= {"tags": tag_rows(body.get("tags", [])), "jupyter_token": "j"}
        machine = Resource(self.new_id(), body["hostname"], "running", fields)
        self.machines[machine.id] = machine
        for volume in volumes:
            volume.fields["instance_id"] = machine.id
            volume.become("attached")
        return machine

    def booted(self, machine: Resource) -> None:
        self.enter(machine, "running" if self.world.boot_succeeds() else "installation_failed")

    def enter(self, machine: Resource, status: str) -> None:
        machine.become(status)
        if status == "running":
            script = self.scripts.get(machine.fields["startup_script_id"])
            self.launcher.start(machine.id, machine.fields["os_volume_id"], script.fields["script"] if script else "")
        elif status in GONE or status == "offline":
            self.launcher.end(machine.id)
        if status in GONE:
            for volume in self.attached(machine):
                self.detach(volume)

    def find(self, id: str) -> Resource:
        self.expect(id, UUID, "the instance's id")
        machine = self.machines.get(id)
        if machine and (machine.status != "discontinued" or self.world.verda_gone == "discontinued"):
            return machine
        if self.world.verda_gone == "invalid-id":
            self.refuse(400, "Invalid instance id")
        self.refuse(404, "Instance not found")

    def look(self, machine: Resource) -> Json:
        machine.looks += 1
        unknown_yet: Json = {"ip": None, "os_volume_id": None, "volume_ids": []} if machine.status in BOOTING else {}
        return machine.fields | {"id": machine.id, "status": machine.status} | unknown_yet

    def listing(self, request: Request) -> Reply:
        def wanted(machine: Resource) -> bool:
            tags = {form for tag in machine.fields["tags"] for form in (tag["key"], f"{tag['key']}={tag['value']}")}
            status = request.param("status")
            shown = machine.status == status if status else machine.status not in GONE
            return shown and tags.issuperset(request.query.get("tag", []))

        return Reply(200, [self.look(machine) for machine in self.listable(True) if wanted(machine)])

    def act(self, request: Request) -> Reply:
        body, ids = request.body, targets(request.body)
        rows, refusals, changed = [], [], False
        for id in ids:
            try:
                machine = self.find(id)
                power = body["action"] in ("shutdown", "force_shutdown", "start", "boot")
                changed |= self.switch(machine, body["action"]) if power else self.delete(machine, body)
                rows.append(outcome(id, body["action"]))
            except Refusal as refusal:
                refusals.append(refusal.reply)
                rows.append(outcome(id, body["action"], refusal.reply))
        if refusals:
            return refusals[0] if len(refusals) == len(ids) else Reply(207, rows)
        return Reply(202, rows) if changed else Reply(204)

    def switch(self, machine: Resource, action: str) -> bool:
        goal = "offline" if action.endswith("shutdown") else "running"
        if machine.status not in ("running", "offline"):
            self.refuse(400, f"Can't {action} a {machine.status} instance")
        if machine.status != goal and not machine.step:
            machine.become(machine.status, lambda: self.enter(machine, goal))
        return machine.status != goal

    def delete(self, machine: Resource, body: Json) -> bool:
        if machine.status in BOOTING or machine.status in GONE:
            word = "discontinued" if machine.status in GONE else "provisioning"
            self.refuse(400, f"Can't discontinue a {word} instance")
        if machine.status == "deleting" and machine.step:
            return False
        named = [] if body["action"] == "hibernate" else body.get("volume_ids")
        allowed = {id for each in targets(body) if (m := self.machines.get(each)) for id in m.fields["volume_ids"]}
        if set(named or []) - allowed:
            self.reject(400, "volume_ids names a volume of another machine")
        doomed = [machine.fields["os_volume_id"]] if named is None else named
        for_good = bool(named) and body.get("delete_permanently", False)
        machine.become("deleting", lambda: self.finish(machine, doomed, for_good))
        return True

    def finish(self, machine: Resource, doomed: list[str], for_good: bool) -> None:
        for volume in self.attached(machine):
            if volume.id in doomed:
                self.discard(volume, for_good)
        self.enter(machine, "discontinued")

    def ledger(self) -> list[Json]:
        return [
            self.entry("machine", m, True) for m in self.machines.values() if m.status not in GONE
        ] + super().ledger()

    def plant(self, name: str, kind: str, tags: dict[str, str]) -> Resource:
        rows = [{"key": key, "value": value} for key, value in tags.items()]
        wanted = {"name": name if kind == "disk" else f"{name}-os", "size": 100, "tags": rows}
        volume = self.make_volume(wanted, "FIN-03", "ubuntu-24.04-cuda-13.0-open-docker")
        body = {"instance_type": "1H100.80S.30V", "location_code": "FIN-03", "hostname": name, "tags": rows}
        return volume if kind == "disk" else self.make(body, [volume])

    def console(self, id: str, action: str, status: str) -> None:
        if id in self.volumes and action == "destroy":
            self.discard(self.volumes[id], True)
        elif id in self.volumes and action == "status":
            self.volumes[id].become(status)
        elif action == "destroy":
            self.finish(self.machines[id], self.machines[id].fields["volume_ids"], True)
        else:
            self.enter(self.machines[id], {"stop": "offline", "start": "running"}.get(action, status))
