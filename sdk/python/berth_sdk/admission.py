"""Admission plugins: the operator's rules for which jobs a node takes. `wit/admission.wit` has the call's promises."""

import json
from dataclasses import dataclass
from typing import Any, Self

from wit_world.exports.admission import Decision
from wit_world.exports.admission import Decision_Allow as Allow
from wit_world.exports.admission import Decision_Refuse as Refuse

__all__ = ["AdmissionPlugin", "Allow", "Decision", "Job", "Refuse"]


@dataclass
class Job:
    """A job that the node has been given."""

    owner_kind: str
    """`operator`, `user` or `stranger`."""
    owner_name: str | None
    """A user's name or a stranger's address."""
    origin: str
    """The door that it came through, such as `api` or `market`."""
    price_per_hour: float | None
    """What a market pays for an hour, in the currency that `json` names."""
    images: list[str]
    """Every image that its ops have declared, as the job wrote them."""
    json: dict[str, Any]
    """All of the job, with each op's needs."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads what the host gives to `admit`."""
        whole = json.loads(text)
        owner = whole["owner"]
        price = (whole.get("price") or {}).get("per-hour")
        images = [image for op in whole["ops"] for image in op.get("images", [])]
        return cls(owner["kind"], owner.get("name"), whole["origin"], price, images, whole)


class AdmissionPlugin:
    """Derive a class called `Admission` from it in plugin.py."""

    def admit(self, job: str) -> Decision:
        """Gives `Allow()` or `Refuse(reason)` for one job, which `Job.parse` reads. An error refuses it too."""
        raise NotImplementedError
