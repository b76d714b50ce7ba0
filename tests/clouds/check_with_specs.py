"""Checks recorded requests, and the RunPod double's replies, against the vendors' OpenAPI documents.

Usage: python -m clouds.check_with_specs SPEC_FOLDER < requests.json
"""

import json
import re
import sys
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator

from .wire import Json, parsed

FILES = {"runpod": "runpod-v2.openapi.json", "vast": "vast.openapi.json"}
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
STRINGS = {"type": "array", "items": STRING}
BODY = "requestBody content application/json schema properties"


def query(name: str, schema: Json) -> Json:
    return {"name": name, "in": "query", "schema": schema}


# Where a document is wrong or older than the service: the keys that lead to the place, and what belongs there.
# A final "+" adds to a list. Besides these, Vast takes a final slash that its document leaves out.
CORRECTIONS: dict[str, list[tuple[str, Any]]] = {
    "runpod": [
        # Paging and these fields of a create came later.
        ("paths /v2/pods get parameters +", query("cursor", STRING)),
        ("paths /v2/pods get parameters +", query("limit", {**INTEGER, "minimum": 1, "maximum": 1000})),
        ("components schemas BaseContainerConfig properties cmd", STRINGS),
        ("components schemas BaseContainerConfig properties entrypoint", STRINGS),
        ("components schemas CreateGpuConfig allOf 1 properties minVcpuCountPerGpu", INTEGER),
        ("components schemas CreateGpuConfig allOf 1 properties minRamPerGpu", INTEGER),
        # A pod can come back with no GPU, though none can be asked for that way.
        ("components schemas GpuConfig properties count minimum", 0),
        ("components schemas CreateGpuConfig allOf 1 properties count", {"minimum": 1}),
    ],
    "vast": [
        # The guides and the SDK send `env` as an object, a single `order` pair, "on-demand" and `owner`.
        (f"paths /api/v0/asks/{{id}} put {BODY} env", {"type": "object", "additionalProperties": STRING}),
        (f"paths /api/v0/bundles post {BODY} order minItems", 1),
        (f"paths /api/v0/bundles post {BODY} type enum +", "on-demand"),
        ("paths /api/v0/instances/{id} get parameters +", query("owner", {"const": "me"})),
    ],
}


class Spec:
    def __init__(self, vendor: str, folder: Path) -> None:
        self.vendor = vendor
        self.document = json.loads((folder / FILES[vendor]).read_text())
        for place, value in CORRECTIONS[vendor]:
            *keys, last = place.split()
            if last == "+":
                self.at(keys).append(value)
            else:
                self.at(keys)[last] = value
        self.validator = Draft202012Validator(self.document)

    def at(self, keys: list[str]) -> Any:
        return reduce(lambda node, key: node[int(key) if isinstance(node, list) else key], keys, self.document)

    def resolved(self, node: Json) -> Json:
        return self.resolved(self.at(node["$ref"].split("/")[1:])) if "$ref" in node else node

    def errors(self, what: str, value: Any, schema: Json) -> Iterator[str]:
        for error in self.validator.evolve(schema=schema).iter_errors(value):
            yield f"{what}{error.json_path[1:]}: {error.message}"

    def parameter(self, parameter: Json, text: str) -> Iterator[str]:
        kind = self.resolved(parameter["schema"]).get("type", "string")
        value = text if kind == "string" else text.split(",") if kind == "array" else parsed(text)
        return self.errors(parameter["name"], value, parameter["schema"])

    def operation(self, record: Json) -> tuple[Json, list[Json], dict[str, str]] | None:
        """The operation that a request calls, its parameters, and the values in its path."""
        path = record["path"].removesuffix("/") if self.vendor == "vast" else record["path"]
        for template, item in self.document["paths"].items():
            match = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path)
            if match and (operation := item.get(record["method"].lower())):
                parameters = [*item.get("parameters", []), *operation.get("parameters", [])]
                return operation, [self.resolved(parameter) for parameter in parameters], match.groupdict()
        return None

    def check(self, record: Json, with_reply: bool) -> Iterator[str]:
        if not (found := self.operation(record)):
            yield "no such route"
            return
        operation, parameters, in_path = found
        given = {("query", name): values for name, values in record["query"].items()}
        given |= {("path", name): [unquote(value)] for name, value in in_path.items()}
        for parameter in parameters:
            values = given.pop((parameter["in"], parameter["name"]), [])
            if parameter.get("required") and not values:
                yield f"{parameter['name']} is missing"
            for value in values:
                yield from self.parameter(parameter, value)
        yield from (f"unknown parameter {name}" for _, name in given)
        if "requestBody" in operation:
            # Vast's schemas are open, but a field that they do not name is far more likely a slip than a feature.
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            closed = {"additionalProperties": False} if self.vendor == "vast" else {}
            yield from self.errors("body", record["body"], schema | closed)
        elif record["body"] is not None and (self.vendor, record["body"]) != ("vast", {}):
            yield "this call takes no body"
        if with_reply:
            yield from self.reply(operation["responses"], record["status"], record["reply"])

    def reply(self, responses: Json, status: int, reply: Any) -> Iterator[str]:
        if str(status) not in responses and status < 400:
            yield f"the reply cannot have status {status}"
        elif content := self.resolved(responses.get(str(status)) or responses["default"]).get("content"):
            yield from self.errors("reply", reply, next(iter(content.values()))["schema"])
        elif reply is not None:
            yield "the reply takes no body"


def main(folder: Path) -> int:
    specs = {vendor: Spec(vendor, folder) for vendor in FILES}
    requests = replies = mismatches = 0
    for record in json.load(sys.stdin):
        if spec := specs.get(record["vendor"]):
            with_reply = spec.vendor == "runpod" and not record["faulted"]
            requests, replies = requests + 1, replies + with_reply
            for problem in spec.check(record, with_reply):
                mismatches += 1
                print(f"{spec.vendor} {record['method']} {record['path']}: {problem}")
    print(f"checked {requests} requests and {replies} replies: {mismatches} mismatches")
    return int(mismatches > 0 or requests == 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
