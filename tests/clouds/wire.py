"""HTTP/1.1 on plain sockets: `http.server` is slower to import, and faults need the socket itself."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from typing import Any
from urllib.parse import parse_qs

Json = dict[str, Any]


def parsed(text: str | bytes) -> Any:
    """The JSON value in `text`, or None."""
    try:
        return json.loads(text)
    except ValueError:
        return None


class Request:
    def __init__(self, method: str, target: str, headers: dict[str, str], raw: bytes, peer: socket.socket) -> None:
        self.method, self.headers, self.raw, self.peer = method, headers, raw, peer
        self.path, _, query = target.partition("?")
        self.query = parse_qs(query, keep_blank_values=True)
        self.body = parsed(raw)

    def param(self, name: str, default: str = "") -> str:
        return self.query.get(name, [default])[0]

    def hung_up(self, patience: float) -> bool:
        self.peer.settimeout(patience)
        try:
            return not self.peer.recv(4096)
        except TimeoutError:
            return False
        except OSError:
            return True
        finally:
            self.peer.settimeout(None)


class Reply:
    """A string is sent as it is, None as no body, anything else as JSON."""

    def __init__(self, status: int, body: Any = None, headers: dict[str, str] | None = None) -> None:
        self.status = status
        # Encoded at once, under the lock, so that later changes of state cannot show in it.
        self.text = "" if body is None else body if isinstance(body, str) else json.dumps(body)
        kind = "text/plain" if isinstance(body, str) else "application/json"
        self.headers = {"content-type": kind} if self.text else {}
        self.headers |= {name.lower(): value for name, value in (headers or {}).items()}

    def encode(self) -> bytes:
        body = b"" if self.status == 204 else self.text.encode()
        headers = self.headers if self.status == 204 else self.headers | {"content-length": str(len(body))}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {self.status} {'OK' if self.status < 400 else 'Error'}\r\n{lines}\r\n".encode() + body


# None closes the connection without an answer.
Handler = Callable[[Request], Reply | None]


def listen(handler: Handler) -> str:
    server = socket.create_server(("127.0.0.1", 0), backlog=128)

    def accept() -> None:
        while True:
            threading.Thread(target=converse, args=(server.accept()[0], handler), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"http://127.0.0.1:{server.getsockname()[1]}"


def converse(peer: socket.socket, handler: Handler) -> None:
    with suppress(OSError), peer, peer.makefile("rb") as stream:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (request := read_request(stream, peer)) and (reply := handler(request)):
            peer.sendall(reply.encode())
            if request.headers.get("connection", "").lower() == "close":
                return


def read_request(stream: BufferedReader, peer: socket.socket) -> Request | None:
    """None at the end of the stream, and for a request that a dying client left unfinished."""
    try:
        method, target, _ = stream.readline().decode("latin-1").split()
        headers = {}
        while (line := stream.readline()) != b"\r\n":
            name, value = line.decode("latin-1").split(":", 1)
            headers[name.lower()] = value.strip()
        length = int(headers.get("content-length", 0))
        raw = stream.read(length)
        if headers.get("transfer-encoding", "").lower() == "chunked":
            while size := int(stream.readline(), 16):
                raw += stream.read(size + 2)[:-2]
            stream.readline()
    except ValueError:
        return None
    return Request(method, target, headers, raw, peer) if len(raw) >= length else None
