"""Serves the doubles until standard input ends, so that they cannot outlive the test that started them."""

import json
import signal
import sys
from functools import partial

from .control import Control
from .faults import Gate
from .launch import Launcher
from .runpod import RunPod
from .vast import Vast
from .vendor import Vendor, World
from .verda import Verda
from .wire import listen


def main() -> None:
    world = World()
    launcher = Launcher(world)
    verda = Verda(world, launcher)
    vendors: dict[str, Vendor] = {vendor.name: vendor for vendor in (RunPod(world), Vast(world), verda)}
    gate = Gate(world)
    addresses = {name: listen(partial(gate.serve, vendor)) for name, vendor in vendors.items()}
    addresses["control"] = listen(Control(world, vendors, gate, verda).serve)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        print(json.dumps(addresses), flush=True)
        sys.stdin.buffer.read()
    finally:
        # Never released: a late request must not start a child after the last one was ended.
        world.lock.acquire()
        launcher.close()


main()
