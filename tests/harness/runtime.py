"""Runs a function's real binary for one event, and stands between it and the emulator to lose a reply."""

import http.client
import json
import os
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from harness.command import Json
from harness.machine import BINARIES, ONE_ROOT, REPOSITORY

Reply = tuple[int, dict[str, str], bytes]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in {**headers, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving(handler: type[Handler]) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def relay(url: str, method: str, path: str, body: bytes, headers: dict[str, str]) -> Reply:
    upstream = http.client.HTTPConnection(url.removeprefix("http://"))
    upstream.request(method, path, body, headers)
    response = upstream.getresponse()
    content = response.read()
    upstream.close()
    kept = {name.lower(): value for name, value in response.getheaders() if name.lower() != "transfer-encoding"}
    return response.status, kept, content


def sample_event(path: str, bucket: str) -> Json:
    text = (REPOSITORY / "events" / f"{path}.json").read_text()
    return dict(json.loads(text.replace("tidemark-123456789012-us-east-1", bucket)))


def lambda_variables(binary: str, address: str) -> dict[str, str]:
    given = {"FUNCTION_NAME": binary, "FUNCTION_MEMORY_SIZE": "256", "FUNCTION_VERSION": "1", "RUNTIME_API": address}
    return {f"AWS_LAMBDA_{key}": value for key, value in given.items()}


def invoke(binary: str, event: Json, variables: dict[str, str], seconds: float = 120) -> tuple[Json, str]:
    """Returns the function's reply or error, and its log."""
    events, replies, done = [event], queue.Queue[Json](), threading.Event()

    class RuntimeApi(Handler):
        def do_GET(self) -> None:
            if not events:
                done.wait()
                return
            headers = {
                "lambda-runtime-aws-request-id": "request",
                "lambda-runtime-deadline-ms": str(int((time.time() + seconds) * 1000)),
                "lambda-runtime-invoked-function-arn": "arn:aws:lambda:us-east-1:000000000000:function:test",
            }
            self.reply(200, headers, json.dumps(events.pop()).encode())

        def do_POST(self) -> None:
            reply = json.loads(self.body())
            self.reply(202, {}, b"")
            replies.put(reply)

    with serving(RuntimeApi) as address:
        environment = os.environ | ONE_ROOT | variables | lambda_variables(binary, address)
        process = subprocess.Popen(BINARIES / binary, env=environment, stdout=subprocess.PIPE, text=True)
        try:
            reply = replies.get(timeout=seconds + 30)
        finally:
            process.kill()
            done.set()
        return reply, process.communicate()[0]


@contextmanager
def meddling(
    endpoint: str,
    meddle: Callable[[str, bytes], bool | Json | None],
    dropped_header: str = "",
    before: Callable[[Handler], None] = lambda _: None,
) -> Iterator[str]:
    """A proxy that shows `meddle` each request's operation and body before it is sent. If that returns True,
    the request takes effect and its reply is lost. If it returns an object, that is the reply.
    `before` is given the whole request first."""

    class Proxy(Handler):
        def forward(self) -> None:
            body = self.body()
            before(self)
            verdict = meddle(self.headers.get("X-Amz-Target", self.command).split(".")[-1], body)
            if isinstance(verdict, dict):
                return self.reply(400 if "__type" in verdict else 200, {}, json.dumps(verdict).encode())
            del self.headers[dropped_header]
            reply = relay(endpoint, self.command, self.path, body, dict(self.headers))
            if not verdict:
                self.reply(*reply)

        do_GET = do_PUT = do_POST = do_DELETE = forward

    with serving(Proxy) as address:
        yield f"http://{address}"


# What the sample events of files and streams are about.
SAMPLE_FILES = ["q1 sales+é.csv", "q2.csv", "q3.csv", "q4 late.csv"]
SAMPLE_FEEDS = {
    "partner": {"files": "./inbox", "schedule": "cron(0 0 1 1 ? 2199)", "tables": {"prices": {"match": "prices/**"}}},
    "web": {"stream": "clicks", "tables": {"clicks": {}}},
    "depot": {
        "stream": "changes",
        "tables": {"stock": {"match": "shop.public.stock", "key": "sku", "changes": "debezium"}},
    },
}
