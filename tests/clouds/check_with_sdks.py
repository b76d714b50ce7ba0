"""Drives each double through a machine's whole life with its vendor's own SDK.

An SDK talks to the real service by default, so each check gives it the double's address before anything else.
"""

import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from .client import Doubles, started
from .runpod import KEY as RUNPOD_KEY
from .vast import KEY as VAST_KEY
from .verda_account import CLIENT_ID, CLIENT_SECRET

IMAGE = "example/worker:1"
RUNNING, PAUSED = [("machine", True)], [("machine", False)]


def until(reached: Callable[[], Any]) -> None:
    assert any(reached() for _ in range(5)), "the state never came"


def refusal(call: Callable[[], Any], kind: type[Exception]) -> Any:
    try:
        call()
    except kind as error:
        return error
    raise AssertionError("the call was not refused")


def check_runpod(doubles: Doubles) -> None:
    os.environ["RUNPOD_API_BASE_URL"] = doubles.addresses["runpod"]
    os.environ["RUNPOD_API_KEY"] = RUNPOD_KEY
    import runpod
    from runpod.error import AuthenticationError, QueryError

    def create() -> Any:
        place = {"gpu_type_id": "NVIDIA A40", "data_center_id": "EU-RO-1", "allowed_cuda_versions": ["13.0"]}
        return runpod.create_pod("w-1", IMAGE, volume_in_gb=100, ports="7777/http", env={"TOKEN": "t"}, **place)

    runpod.api_key = RUNPOD_KEY
    assert "NVIDIA A40" in [gpu["id"] for gpu in runpod.get_gpus()]
    assert runpod.get_gpu("NVIDIA A40")["availability"] == "HIGH"
    id = create()["id"]
    until(lambda: runpod.get_pod(id)["status"] == "RUNNING")
    assert [(pod["id"], pod["cost"], pod["env"]) for pod in runpod.get_pods()] == [(id, 0.4, {"TOKEN": "t"})]
    assert doubles.bills() == RUNNING
    assert runpod.stop_pod(id)["cost"] == 0 and doubles.bills() == PAUSED
    assert refusal(lambda: runpod.stop_pod(id), QueryError).status_code == 409
    runpod.resume_pod(id)
    until(lambda: runpod.get_pod(id)["status"] == "RUNNING")
    assert doubles.bills() == RUNNING
    runpod.terminate_pod(id)
    assert runpod.get_pod(id) is None
    doubles.set(sold_out=["NVIDIA A40@EU-RO-1"])
    assert "no longer any instances" in str(refusal(create, QueryError))
    refusal(lambda: runpod.get_pods(api_key="wrong"), AuthenticationError)


def check_vast(doubles: Doubles) -> None:
    address = os.environ["VAST_URL"] = doubles.addresses["vast"]
    from vastai import VastAI

    def create() -> Any:
        return vast.create_instance(4100, IMAGE, 100, "-e TOKEN=t -p 7777:7777", label="w-1", runtype="args")

    vast = VastAI(api_key=VAST_KEY, server_url=address, retry=1)
    offers = vast.search_offers("gpu_name=RTX_4090 num_gpus=1 geolocation in [SE,DE]", order="dph_total", limit=3)
    assert [offer["id"] for offer in offers] == [4100, 4101, 4102]
    id = create()["new_contract"]
    until(lambda: vast.show_instance(id)["actual_status"] == "running")
    row = vast.show_instance(id)
    assert row["extra_env"]["TOKEN"] == "t" and row["ports"]["7777/tcp"][0]["HostPort"].isdigit()
    assert "no_such_ask" in refusal(create, OSError).response.text
    others = [int(doubles.control("POST", "/plant", {"vendor": "vast", "name": "other"})["id"]) for _ in range(30)]
    assert [row["id"] for row in vast.show_instances()] == [id, *others]
    assert all(vast.destroy_instance(other)["success"] for other in others)
    assert vast.stop_instance(id)["success"] and doubles.bills() == RUNNING
    until(lambda: vast.show_instance(id)["actual_status"] == "stopped")
    assert doubles.bills() == PAUSED
    vast.start_instance(id)
    until(lambda: vast.show_instance(id)["actual_status"] == "running")
    assert doubles.bills() == RUNNING
    assert vast.destroy_instance(id)["success"] and vast.show_instance(id) is None
    stranger = VastAI(api_key="wrong", server_url=address, retry=1)
    assert refusal(stranger.show_instances, OSError).response.json()["error"] == "auth_error"


def check_verda(doubles: Doubles) -> None:
    from verda import VerdaClient
    from verda.exceptions import APIException

    def create(image: str, **more: Any) -> Any:
        more |= {"ssh_key_ids": [key.id], "startup_script_id": script.id, "location": "FIN-03"}
        return verda.instances.create("1H100.80S.30V", image, "w-1", "worker", **more)

    def reach(id: str, status: str) -> None:
        until(lambda: verda.instances.get_by_id(id).status == status)

    address = doubles.addresses["verda"] + "/v1"
    # A token that has expired already makes the SDK use its refresh token before each call.
    doubles.set(verda_token_seconds=0)
    verda = VerdaClient(CLIENT_ID, CLIENT_SECRET, base_url=address)
    assert verda.balance.get().amount > 0
    assert {kind.instance_type: kind.price_per_hour for kind in verda.instance_types.get()}["1H100.80S.30V"] == 2.3
    assert verda.instances.is_available("1H100.80S.30V", location_code="FIN-03")
    assert len(verda.instances.get_availabilities(is_spot=False)) == 3
    image = verda.images.get("1V100.6V")[-1].image_type
    assert image == "ubuntu-22.04-cuda-12.4-docker"
    key, script = verda.ssh_keys.create("k", "ssh-ed25519 AAAA"), verda.startup_scripts.create("s", "true")
    assert verda.startup_scripts.get_by_id(script.id).script == "true" and len(verda.ssh_keys.get()) == 1
    extras = [("script", False), ("key", False)]
    id = create(image, os_volume={"name": "w-1-os", "size": 100}).id
    assert "provisioning" in refusal(lambda: verda.instances.action(id, "delete"), APIException).message
    reach(id, "running")
    (machine,) = verda.instances.get()
    disk = machine.os_volume_id
    assert machine.ip == "192.0.2.9" and doubles.bills() == RUNNING + extras
    verda.instances.action(id, "shutdown")
    reach(id, "offline")
    assert doubles.bills() == RUNNING + extras
    verda.instances.action(id, "delete", volume_ids=[])
    reach(id, "discontinued")
    until(lambda: verda.volumes.get_by_id(disk).status == "detached")
    assert doubles.bills() == [("disk", False), *extras]
    id = create(disk).id
    reach(id, "running")
    verda.instances.action(id, "delete")
    reach(id, "discontinued")
    assert [volume.id for volume in verda.volumes.get_in_trash()] == [disk] and not verda.volumes.get()
    verda.volumes.delete_by_id(disk, is_permanent=True)
    doubles.set(sold_out=["1H100.80S.30V@FIN-03"])
    assert refusal(lambda: create(image), APIException).code == "service_unavailable"
    verda.startup_scripts.delete_by_id(script.id)
    verda.ssh_keys.delete([key.id])
    refusal(lambda: VerdaClient(CLIENT_ID, "wrong", base_url=address), APIException)


def main() -> int:
    # The SDKs honour proxy variables, and a proxy has no business with loopback.
    os.environ["no_proxy"] = "127.0.0.1"
    failed = False
    for vendor, check in {"runpod": check_runpod, "vast": check_vast, "verda": check_verda}.items():
        with started() as doubles:
            try:
                check(doubles)
                assert not doubles.bills() and not doubles.control("GET", "/violations")
                print(f"{vendor}: ok, {len(doubles.control('GET', '/requests'))} requests")
            except Exception:
                traceback.print_exc()
                print(f"{vendor}: FAILED, bills {doubles.bills()}, violations {doubles.control('GET', '/violations')}")
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
