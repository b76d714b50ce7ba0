"""Calls a service with gRPC's client. Its arguments are the host, the port, and a CA's file if there is TLS."""

import os
import sys
from pathlib import Path
from queue import Queue

import grpc

host, port, *authority = sys.argv[1:]
target = f"127.0.0.1:{port}"
if authority:
    credentials = grpc.ssl_channel_credentials(Path(authority[0]).read_bytes())
    channel = grpc.secure_channel(target, credentials, [("grpc.ssl_target_name_override", host)])
else:
    channel = grpc.insecure_channel(target, [("grpc.default_authority", host)])
shout = channel.stream_stream("/Echo/Shout")
key = [("authorization", f"Bearer {os.environ['KEY']}")]


def code_of(messages: list[bytes], metadata: list[tuple[str, str]]) -> grpc.StatusCode:
    return shout(iter(messages), metadata=metadata, timeout=60).code()


assert code_of([b"a"], []) == grpc.StatusCode.UNAUTHENTICATED

# Each message is sent only once the last has been answered, so nothing on the way may buffer either side.
outbox: Queue[bytes | None] = Queue()
call = shout(iter(outbox.get, None), metadata=key, timeout=60)
for message in [b"a", b"b" * 1_000_000, b"c"]:
    outbox.put(message)
    assert next(call) == message.upper()
    assert code_of([b"fail"], key) == grpc.StatusCode.OUT_OF_RANGE
outbox.put(None)
assert list(call) == []
assert dict(call.trailing_metadata()) == {"saw-key": "False"}
