"""Fails if the JSON Schemas or the sample berth.toml have drifted from a built Berth.

Usage: python tests/schemas/check.py PATH_TO_BERTH [FOLDER_OF_MORE_JOBS...]

Berth answers a name that is near none of its own with all that it knows at that place. So each object and each enum of
the job's schema is given such a name, and the answer is compared with the schema's list.
"""

import json
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match

ROOT = Path(__file__).resolve().parents[2]
ODD = "zzzzzzzzzzzzzzzz"
# Stands for a key of the author's choice. The sample's own plugin has this name.
FREE = "example"
# The host takes these keys out before a plugin sees the spec, so the plugin's answer lacks them.
ENVELOPES = {"resources": "host/runner/src/artifacts/plan.rs", "health_checks": "host/runner/src/health/plan.rs"}
# Lines of the sample that exclude each other: `ingress.token` and `[tunnel]`.
SAMPLE_CUTS = [r"^token =.*", r"^\[tunnel\]\n(.+\n)+"]
LITERAL = "%%ops.first.results.out%%"


def job_with(**args: Any) -> dict[str, Any]:
    first = {"type": "container/run", "id": "first", "args": {"image": "ubuntu"}, "results": {"out": ".+"}}
    return {"ops": [first, {"type": "container/run", "id": "second", "args": {"image": "ubuntu", **args}}]}


LOOSE_JOBS = [
    job_with(gpu=LITERAL, private=LITERAL, volumes=LITERAL, restart_policy=LITERAL, work_dir=LITERAL),
    job_with(gpu=None, cmd=None, env={"A": None, "B": 1}, authentication={"docker": None}),
    job_with(__spread__=LITERAL, env={"__pairs__": LITERAL}, volumes=[{"name": "data", "__spread__": LITERAL}]),
    job_with(cmd=["echo", {"__spread__": LITERAL, "chunked": True}], resources=[LITERAL, "__remove-if-empty__"]),
    job_with(expose=[0, "8000-8010", {"port": 80, "health_checks": [{"type": "tcp", "continuous": LITERAL}]}]),
    job_with(resources=[{"type": LITERAL, "anything": 1}, {"type": "Ollama", "model": "llama3", "other": None}]),
    job_with(outputs=[{"path": "/a", "to": LITERAL}, {"path": "/b", "to": {"type": "S3", "url": LITERAL}}]),
    job_with(image=None) | {"global": {"image": "ubuntu"}},
    job_with() | {"x-base": {"anything": [1]}},
    {"ops": [job_with()["ops"][0] | {"results": {"none": {"regex": ".", "logType": []}, "absent": None}}]},
]
# Berth takes these only with more plugins.
FOREIGN_JOBS = [
    {"ops": [{"type": "other/op", "id": "a", "args": {"anything": 1}}]},
    job_with(resources=[{"type": "other", "anything": 1}]),
    job_with(outputs=[{"path": "/a", "to": {"type": "other", "anything": 1}}]),
    job_with(expose={"port": 80, "health_checks": [{"type": "other", "anything": 1}]}),
]
WRONG_JOBS = [
    {},
    {"ops": [{"type": "container/run", "id": "a", "args": {}}]},
    job_with(imag="ubuntu"),
    job_with(**{"x-base": 1}),
    job_with(gpu="yes"),
    job_with(expose=70000),
    job_with(volumes=[{"name": "data"}]),
    job_with(outputs=[{"path": "/a", "to": {"type": "S3", "url": "s3://bucket/key", "region": "x"}}]),
    job_with(resources=[{"type": "S3", "url": "s3://bucket/key"}]),
    job_with(resources=[{"type": "HF", "repo": "a/b", "target": "/model", "branch": "main"}]),
    job_with(expose={"port": 80, "health_checks": [{"type": "http", "path": "/"}]}),
]
WRONG_CONFIGS = [
    "containers.pid = 1",
    "containers.memory = 'plenty'",
    "workers.patience = true",
    "serve.slots = 0",
    "serve.key = 'api.key'",
    "tunnel.server = 'frp.example.org'",
]


@dataclass(frozen=True)
class Step:
    key: str | None  # None leads into a list.
    type: str | None = None  # What the object's `type` must be for the schema to apply.


@dataclass(frozen=True)
class Place:
    """An object or an enum in a schema, and the way to it from the top of a document."""

    steps: tuple[Step, ...]
    type: str | None
    schema: dict[str, Any]

    @property
    def keys(self) -> list[str]:
        return [step.key for step in self.steps if step.key]

    def __str__(self) -> str:
        return (".".join(self.keys) or "the top level") + (f" ({self.type})" if self.type else "")

    def names(self) -> set[str] | None:
        """None if the schema allows any."""
        if "enum" in self.schema:
            return set(self.schema["enum"])
        is_closed = self.schema.get("additionalProperties") in (False, {"type": "null"})
        return set(self.schema.get("properties", ())) if is_closed else None

    def probe(self) -> Any:
        """A document that has the odd name here."""
        value: Any = ODD if "enum" in self.schema else {ODD: 1} | ({"type": self.type} if self.type else {})
        for step in reversed(self.steps):
            value = {step.key: value} | ({"type": step.type} if step.type else {}) if step.key else [value]
            if step.key == "health_checks":
                value["port"] = 80  # Without one, the checks are not read.
        return value


def places(root: dict[str, Any]) -> Iterator[Place]:
    def walk(schema: Any, steps: tuple[Step, ...], kind: str | None) -> Iterator[Place]:
        if not isinstance(schema, dict):
            return
        if "$ref" in schema:
            schema = root["definitions"][schema["$ref"].removeprefix("#/definitions/")]
        is_object = "properties" in schema and "object" in schema.get("type", ())
        if is_object or "enum" in schema or schema.get("additionalProperties") is False:
            yield Place(steps, kind, schema)
        for key, child in [(FREE, schema.get("additionalProperties")), *schema.get("properties", {}).items()]:
            yield from walk(child, (*steps, Step(key, kind)), None)
        yield from walk(schema.get("items"), (*steps, Step(None)), None)
        for branch in [*schema.get("allOf", ()), *schema.get("anyOf", ()), schema.get("else")]:
            yield from walk(branch, steps, kind)
        if "then" in schema:
            yield from walk(schema["then"], steps, schema["if"]["properties"]["type"]["const"])

    return walk(root, (), None)


class Berth:
    """Every call uses one node's folder, so that the plugins are compiled once."""

    def __init__(self, program: str, folder: Path) -> None:
        self.program, self.folder = program, folder

    def ask(self, *words: str | Path, config: str = "") -> Any:
        (self.folder / "berth.toml").write_text(config)
        command = [self.program, "--config", self.folder, "--docker", "/nonexistent.sock", "--json", *words]
        done = subprocess.run(command, capture_output=True, timeout=300)
        if not done.stdout:
            sys.exit(f"berth {words[0]} printed nothing: {done.stderr.decode()}")
        return json.loads(done.stdout)

    def errors_in_files(self, files: list[Path]) -> list[list[Any]]:
        verdicts = self.ask("validate", *files)["files"]
        return [[it for it in verdict["problems"] if it["severity"] == "error"] for verdict in verdicts]

    def errors_in_jobs(self, jobs: list[Any]) -> list[list[Any]]:
        files = [self.folder / f"{index}.json" for index in range(len(jobs))]
        for file, job in zip(files, jobs, strict=True):
            file.write_text(json.dumps(job))
        return self.errors_in_files(files)

    def errors_in_config(self, text: str) -> list[Any]:
        reply = self.ask("plugin", "list", config=text)
        return [reply["error"]] if isinstance(reply, dict) else []


def listed(errors: list[Any]) -> set[str] | None:
    """The names that Berth offers in place of the odd one, or None if it does not mind that."""
    for error in errors:
        if re.search(f"unknown key `{ODD}`|`{ODD}` is not allowed", error["message"]):
            said = f"{error['message']} {error['help']}"
            if "…" in said:
                sys.exit(f"Berth cut its list short; raise MAX_LIST_LENGTH in sdk/fields/src/suggest.rs: {said}")
            return set(re.findall("`([^`]+)`", said)) - {ODD}
    return None


def envelope(place: Place) -> set[str]:
    if place.type and place.keys[-1:] == ["to"]:
        return {"type"}
    source = ENVELOPES.get(place.keys[-1]) if place.type and place.keys else None
    lists = re.findall(r"const ENVELOPE: .* = (\[.*\]);", (ROOT / source).read_text()) if source else []
    return {key for text in lists for key in json.loads(text)}


def compare(what: object, of_schema: set[str] | None, of_berth: set[str] | None) -> Iterator[str]:
    if of_schema is not None and of_berth is not None:
        yield from (f"{what}: the schema lacks `{name}`" for name in sorted(of_berth - of_schema))
        yield from (f"{what}: Berth does not know `{name}`" for name in sorted(of_schema - of_berth))
    elif of_schema != of_berth:
        yield f"{what}: only {'Berth' if of_schema is None else 'the schema'} refuses unknown names"


def complaint(schema: dict[str, Any], document: Any) -> str | None:
    error = best_match(Draft7Validator(schema).iter_errors(document))
    return f"{error.json_path}: {error.message}" if error else None


def check_job_names(berth: Berth, schema: dict[str, Any], plugins: list[Any]) -> Iterator[str]:
    found = list(places(schema))
    for place, errors in zip(found, berth.errors_in_jobs([place.probe() for place in found]), strict=True):
        known = listed(errors)
        yield from compare(f"job, {place}", place.names(), None if known is None else known | envelope(place))
    described = {step.type for place in found for step in (*place.steps, Step(None, place.type)) if step.type}
    bundled = {it["name"] for plugin in plugins for it in plugin["types"] if it["kind"] not in ("provider", "notifier")}
    yield from compare("job, bundled types", described, bundled)


def check_jobs(berth: Berth, schema: dict[str, Any], more: list[Path]) -> Iterator[str]:
    folders = {ROOT / "examples": "*.json", ROOT / "tests/golden": "*.job.json"} | dict.fromkeys(more, "**/*.json")
    for folder, pattern in folders.items():
        files = sorted(folder.glob(pattern))
        verdicts = berth.errors_in_files(files) if files else []
        accepted = [file for file, errors in zip(files, verdicts, strict=True) if not errors]
        print(f"{folder}: Berth accepts {len(accepted)} of {len(files)} jobs")
        if not accepted:
            yield f"{folder} has no job that Berth accepts"
        for file in accepted:
            if why := complaint(schema, json.loads(file.read_bytes())):
                yield f"{file}: only the schema refuses it: {why}"
    cases = [(job, True) for job in LOOSE_JOBS] + [(job, False) for job in WRONG_JOBS]
    for (job, is_right), errors in zip(cases, berth.errors_in_jobs([job for job, _ in cases]), strict=True):
        yield from expect(json.dumps(job), is_right, {"Berth": errors, "the schema": complaint(schema, job)})
    for job in FOREIGN_JOBS:
        yield from expect(json.dumps(job), True, {"the schema": complaint(schema, job)})


def expect(what: str, is_right: bool, objections: dict[str, Any]) -> Iterator[str]:
    for judge, objection in objections.items():
        if bool(objection) == is_right:
            yield f"{judge} refuses {what}: {objection}" if objection else f"{judge} accepts {what}"


def check_config(berth: Berth, schema: dict[str, Any]) -> Iterator[str]:
    for text in WRONG_CONFIGS:
        objections = {"Berth": berth.errors_in_config(text), "the schema": complaint(schema, tomllib.loads(text))}
        yield from expect(text, False, objections)


def check_sample(berth: Berth, schema: dict[str, Any]) -> Iterator[str]:
    shipped = (ROOT / "packaging/berth.toml").read_text()
    if any(tomllib.loads(shipped).values()):
        yield "the sample has a key that is not commented out"
    # Prose has one space after its `#`.
    whole = re.sub(r"^#(?! \S)", "", shipped, flags=re.MULTILINE)
    for text in [shipped, *(re.sub(cut, "", whole, flags=re.MULTILINE) for cut in SAMPLE_CUTS)]:
        objections = {"Berth": berth.errors_in_config(text), "the schema": complaint(schema, tomllib.loads(text))}
        yield from expect("the sample", True, objections)
    for place in places(schema):
        table = tomllib.loads(whole)
        for key in place.keys:
            table = table.get(key, {})
        for key, of_key in place.schema.get("properties", {}).items() if place.names() else ():
            if key not in table:
                yield f"the sample lacks `{key}` in {place}"
            # A table that is empty by default has examples in the sample.
            elif of_key.get("default", {}) not in ({}, table[key]):
                yield f"the sample's `{key}` in {place} is not at the schema's default"


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    job, config = (json.loads((ROOT / f"schemas/{name}.schema.json").read_text()) for name in ("job", "berth"))
    for schema in (job, config):
        Draft7Validator.check_schema(schema)
    with tempfile.TemporaryDirectory() as folder:
        berth = Berth(sys.argv[1], Path(folder))
        plugins = berth.ask("plugin", "list")
        faults = [
            *check_job_names(berth, job, plugins),
            *check_jobs(berth, job, [Path(more) for more in sys.argv[2:]]),
            *check_config(berth, config),
            *check_sample(berth, config),
        ]
    print("\n".join(dict.fromkeys(faults)) or "the schemas and the sample agree with Berth")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
