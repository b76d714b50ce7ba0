"""A job's server for the tests: it answers OpenAI's calls for one model on port 80, and gRPC calls on port 81."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import grpc

MODEL = os.environ["MODEL"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status: int, media_type: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
        # It closes without saying so, as a server does whose idle time has just run out.
        self.close_connection = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "Authorization" in self.headers and "bsk_" in self.headers["Authorization"]:
            self.reply(500, "text/plain", "the job has seen a key")
        elif self.path == "/v1/audio/transcriptions":
            self.reply(200, "application/json", json.dumps({"text": f"{MODEL} heard {body.count(b'~')}"}))
        elif self.path != "/v1/chat/completions" or json.loads(body)["model"] != MODEL:
            self.reply(400, "text/plain", "the request is not for this server")
        else:
            words = [MODEL, " read ", str(len(json.loads(body)["messages"][0]["content"]))]
            events = [json.dumps({"choices": [{"index": 0, "delta": {"content": word}}]}) for word in words]
            self.reply(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]))


def shout(requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
    context.set_trailing_metadata([("saw-key", str("authorization" in dict(context.invocation_metadata())))])
    for request in requests:
        if request == b"fail":
            context.abort(grpc.StatusCode.OUT_OF_RANGE, "as asked")
        yield request.upper()


server = grpc.server(ThreadPoolExecutor())
handlers = {"Shout": grpc.stream_stream_rpc_method_handler(shout)}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Echo", handlers)])
server.add_insecure_port("0.0.0.0:81")
server.start()
ThreadingHTTPServer(("", 80), Handler).serve_forever()
