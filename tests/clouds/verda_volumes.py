"""Verda's volumes, which outlive their machines and go on billing."""

from .vendor import CREATED_AT, Resource, World
from .verda_account import UUID, VerdaAccount
from .wire import Json, Reply, Request


def tag_rows(tags: list[Json]) -> list[Json]:
    return [{"id": f"tag_{n}", "key": tag["key"].lower(), "value": tag.get("value", "")} for n, tag in enumerate(tags)]


class VerdaVolumes(VerdaAccount):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        # One in the trash has the status "deleted"; one deleted for good leaves only its id, in `purged`.
        self.volumes: dict[str, Resource] = {}
        self.purged: set[str] = set()
        action = {"action!": {"delete"}, "id!": (UUID, [UUID]), "is_permanent": bool}
        self.routes += [
            ("GET", "/v1/volumes", self.list_volumes, {"status": str}, None),
            ("GET", "/v1/volumes/trash", lambda _: self.volumes_in("deleted"), {}, None),
            ("GET", "/v1/volumes/([^/]*)", self.read_volume, {}, None),
            ("DELETE", "/v1/volumes/([^/]*)", self.delete_volumes, {}, ({"is_permanent": bool}, None)),
            ("PUT", "/v1/volumes", self.delete_volumes, {}, action),
        ]

    def resources(self) -> list[Resource]:
        return [*super().resources(), *self.volumes.values()]

    def make_volume(self, wanted: Json, location: str, image: str | None) -> Resource:
        size = wanted.get("size", 50)
        fields = {"size": size, "type": "NVMe", "is_os_volume": bool(image), "location": location, "image": image}
        fields |= {"instance_id": None, "tags": tag_rows(wanted.get("tags", [])), "created_at": CREATED_AT}
        fields |= {"base_hourly_cost": round(size * 0.2 / 730, 6), "monthly_price": size / 5, "currency": "usd"}
        volume = Resource(self.new_id(), wanted["name"], "detached", fields)
        self.volumes[volume.id] = volume
        return volume

    def attached(self, machine: Resource) -> list[Resource]:
        return [volume for volume in self.volumes.values() if volume.fields["instance_id"] == machine.id]

    def detach(self, volume: Resource) -> None:
        volume.fields["instance_id"] = None
        volume.become("detaching", lambda: volume.become("detached"))

    def discard(self, volume: Resource, for_good: bool) -> None:
        volume.fields |= {"instance_id": None, "deleted_at": CREATED_AT}
        volume.become("deleted")
        if for_good:
            self.purged.add(self.volumes.pop(volume.id).id)

    def look_at_volume(self, volume: Resource) -> Json:
        volume.looks += 1
        fields = {name: value for name, value in volume.fields.items() if name != "image"}
        return fields | {"id": volume.id, "name": volume.name, "status": volume.status}

    def volumes_in(self, status: str) -> Reply:
        volumes = [v for v in self.volumes.values() if (v.status == status if status else v.status != "deleted")]
        return Reply(200, [self.look_at_volume(volume) for volume in volumes])

    def list_volumes(self, request: Request) -> Reply:
        return self.volumes_in(request.param("status"))

    def read_volume(self, _: Request, id: str) -> Reply:
        self.expect(id, UUID, "the volume's id")
        return Reply(200, self.look_at_volume(self.volumes.get(id) or self.refuse(404, "Volume not found")))

    def delete_volumes(self, request: Request, id: str = "") -> Reply:
        body = request.body or {}
        ids, for_good = body.get("id", id), body.get("is_permanent", False)
        doomed = {}
        for each in ids if isinstance(ids, list) else [ids]:
            self.expect(each, UUID, "the volume's id")
            if each not in self.purged:
                volume = self.volumes.get(each) or self.refuse(404, "Volume not found")
                if volume.fields["instance_id"]:
                    self.refuse(400, "Can't delete a volume that is attached to an instance")
                if for_good or volume.status != "deleted":
                    doomed[each] = volume
        for volume in doomed.values():
            self.discard(volume, for_good)
        return Reply(202 if doomed else 204)

    def ledger(self) -> list[Json]:
        loose = [volume for volume in self.volumes.values() if not volume.fields["instance_id"]]
        disks = [self.entry("disk", v, status="trash" if v.status == "deleted" else "detached") for v in loose]
        return disks + super().ledger()
