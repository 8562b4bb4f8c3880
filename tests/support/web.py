"""The HTTP API, through OpenAI's package and through plain sockets."""

import contextlib
import http.client
import json
import re
import socket

import openai

from support.stack import Stack
from support.waiting import PATIENCE_S, wait_until
from support.worker import Worker, flags


def request_bytes(path, body, version="1.1", **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"POST {path} HTTP/{version}", "Host: test", f"Content-Length: {len(content)}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + content


def read_answer(connection):
    """The next response on a socket, with its body unread."""
    answer = http.client.HTTPResponse(connection)
    answer.begin()
    return answer


def events(answer):
    """The data of a stream's events, as they come."""
    for line in answer:
        if line.startswith(b"data: {"):
            yield json.loads(line[6:])


def streamed_tokens(chunks, index=0):
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    return [token for choice in choices if choice["index"] == index for token in choice["token_ids"]]


class Site:
    """The API of a worker or a gateway that has been started with `--http 0`."""

    def __init__(self, program, api_key="none"):
        self.program = program
        self.port = int(program.wait_for_log(r"ready.* http://127\.0\.0\.1:(\d+)")[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=api_key,
            max_retries=0,
            timeout=PATIENCE_S,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,
        )

    def connect(self, sent=b"", receive_bytes=None):
        connection = socket.socket()
        connection.settimeout(PATIENCE_S)
        if receive_bytes:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
        connection.connect(("127.0.0.1", self.port))
        connection.sendall(sent)
        return connection

    def begin(self, job, path="/v1/completions", **options):
        """Asks for a stream with token ids, and returns the socket."""
        return self.connect(request_bytes(path, job | {"stream": True, "return_token_ids": True}), **options)

    def send(self, request):
        """The status and the body, parsed if it is JSON."""
        with self.connect(request) as connection, read_answer(connection) as answer:
            body = answer.read()
            is_json = answer.headers["Content-Type"] == "application/json"
            return answer.status, json.loads(body) if is_json else body.decode()

    def get(self, path):
        return self.send(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())

    def post(self, path, body, **headers):
        return self.send(request_bytes(path, body, **headers))

    def gauge(self, name):
        return float(re.search(rf"^{name}(?:{{.*}})? (\S+)$", self.get("/metrics")[1], re.MULTILINE)[1])

    def wait_for_gauge(self, name, value):
        wait_until(lambda: self.gauge(name) == value, f"{name} to be {value}")


def start_gateway(build, stack, folder, program="sluice", variables=None, **options):
    """Adds it to the stack's workers, so that it ends with them."""
    options |= {"brokers": stack.kafka.address, "namespace": stack.namespace, "http": 0}
    log_path = folder / f"{stack.namespace}-gateway-{len(stack.workers)}.log"
    stack.workers.append(Worker([build / program, "gateway", *flags(**options)], log_path, variables))
    return Site(stack.workers[-1], options.get("api_key", "none"))


@contextlib.contextmanager
def worker_and_gateway(build, model, kafka, folder, **options):
    """A stack with the sites `worker` and `gateway`, which must both stop cleanly."""
    with Stack(build, model, kafka, None, folder) as stack:
        stack.worker = Site(stack.start_worker(http=0, **options))
        stack.gateway = start_gateway(build, stack, folder)
        yield stack
        for site in (stack.gateway, stack.worker):
            assert site.program.stop() == 0, site.program.log
