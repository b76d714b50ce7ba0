"""Starts the doubles as a test would, for the checks in this folder."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any


class Doubles:
    def __init__(self, addresses: dict[str, str]) -> None:
        self.addresses = addresses

    def control(self, method: str, path: str, body: Any = None) -> Any:
        connection = HTTPConnection(self.addresses["control"].removeprefix("http://"), timeout=30)
        connection.request(method, path, None if body is None else json.dumps(body))
        with connection.getresponse() as response:
            reply = json.load(response)
        connection.close()
        assert response.status == 200, reply
        return reply

    def set(self, **settings: Any) -> None:
        self.control("POST", "/settings", settings)

    def bills(self) -> list[tuple[str, bool]]:
        """The ledger, as each entry's kind and whether it pays for a GPU."""
        return [(row["kind"], row["gpu_billed"]) for row in self.control("GET", "/ledger")]


@contextmanager
def started() -> Iterator[Doubles]:
    command, folder = [sys.executable, "-m", "clouds"], Path(__file__).parent.parent
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        yield Doubles(json.loads(server.stdout.readline()))
