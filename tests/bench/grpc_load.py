"""Load for a worker's gRPC server: python -m bench.grpc_load ADDRESS JOBS.jsonl CONCURRENCY

Each job has `messages` or a text `prompt`, and `max_tokens`, `temperature` and `ignore_eos`. Prints one JSON
object. It shares the cores with the worker, so it speaks HTTP/2 itself, on one thread: grpcio needs a thread
for each stream, and takes several times the processor time of the worker's whole gRPC server."""

import json
import socket
import statistics
import struct
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from support import http2
from support.local_ai import TYPES, encode

FIRST_WINDOW = 65535
WIDE_WINDOW = 1 << 30
MAX_FRAME_BYTES = 16384
FRAME_HEAD = struct.Struct(">3sBBI")


@dataclass
class Call:
    stream: int
    unsent: memoryview
    window: int
    sent_s: float = field(default_factory=time.monotonic)
    first_reply_s: float = 0
    answer: bytearray = field(default_factory=bytearray)


class Channel:
    """One connection, with any number of calls at once."""

    def __init__(self, connection):
        self.calls = {}
        self._socket = connection
        self._last_stream = -1
        self._uploads = deque()
        self._window = self._stream_window = FIRST_WINDOW
        self._input = b""
        self._output = bytearray(http2.greeting(WIDE_WINDOW))
        self._output += http2.frame(http2.WINDOW_UPDATE, 0, 0, WIDE_WINDOW.to_bytes(4))

    def begin(self, headers, request):
        self._last_stream += 2
        call = Call(self._last_stream, memoryview(http2.message(request)), self._stream_window)
        self.calls[call.stream] = call
        self._uploads.append(call)
        self._output += http2.frame(http2.HEADERS, http2.END_HEADERS, call.stream, headers)

    def turn(self):
        """Sends what it may, waits for replies, and returns the calls that have ended."""
        self._upload()
        if self._output:
            self._socket.sendall(self._output)
            self._output.clear()
        self._input += self._socket.recv(1 << 18) or sys.exit("the worker has closed the connection")
        ended = []
        for kind, flags, stream, payload in self._take_frames():
            if kind == http2.DATA:
                call = self.calls[stream]
                call.first_reply_s = call.first_reply_s or time.monotonic()
                call.answer += payload
            elif kind == http2.HEADERS and flags & http2.END_STREAM:
                ended.append(self.calls.pop(stream))
            else:
                self._obey(kind, flags, stream, payload)
        return ended

    def _upload(self):
        while self._uploads:
            call = self._uploads[0]
            size = min(len(call.unsent), call.window, self._window, MAX_FRAME_BYTES)
            if size == 0:
                return
            piece, call.unsent = call.unsent[:size], call.unsent[size:]
            self._output += http2.frame(
                http2.DATA, 0 if call.unsent else http2.END_STREAM, call.stream, piece
            )
            call.window -= size
            self._window -= size
            if not call.unsent:
                self._uploads.popleft()

    def _take_frames(self):
        start = 0
        while len(self._input) - start >= FRAME_HEAD.size:
            length, kind, flags, stream = FRAME_HEAD.unpack_from(self._input, start)
            end = start + FRAME_HEAD.size + int.from_bytes(length)
            if end > len(self._input):
                break
            yield kind, flags, stream, self._input[start + FRAME_HEAD.size : end]
            start = end
        self._input = self._input[start:]

    def _obey(self, kind, flags, stream, payload):
        if kind == http2.SETTINGS and not flags & http2.ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._stream_window = settings.get(http2.INITIAL_WINDOW_SIZE, self._stream_window)
            self._output += http2.frame(http2.SETTINGS, http2.ACK, 0, b"")
        elif kind == http2.WINDOW_UPDATE and stream == 0:
            self._window += int.from_bytes(payload)
        elif kind == http2.WINDOW_UPDATE:
            self.calls[stream].window += int.from_bytes(payload)
        elif kind == http2.RST_STREAM:
            sys.exit("the worker has reset a call")


def request_of(job):
    return encode(
        "PredictOptions",
        Prompt=job.get("prompt"),
        Messages=job.get("messages"),
        UseTokenizerTemplate="messages" in job,
        Tokens=job["max_tokens"],
        Temperature=job["temperature"],
        IgnoreEOS=job["ignore_eos"],
    )


def count_tokens(call):
    replies = [TYPES["Reply"].FromString(reply) for reply in http2.split_messages(bytes(call.answer))]
    return replies[-1].tokens if replies else sys.exit("the worker has refused a call")


def run(channel, jobs, concurrency):
    headers = http2.header_block("PredictStream")
    waits, tokens = [], 0
    started = time.monotonic()
    while jobs or channel.calls:
        while jobs and len(channel.calls) < concurrency:
            channel.begin(headers, request_of(jobs.popleft()))
        for call in channel.turn():
            tokens += count_tokens(call)
            waits.append(call.first_reply_s - call.sent_s)
    seconds = time.monotonic() - started
    return {
        "seconds": seconds,
        "output_tokens": tokens,
        "first_token_ms": {"p50": 1000 * statistics.median(waits)},
    }


def main(address, jobs_path, concurrency):
    jobs = deque(map(json.loads, Path(jobs_path).read_text().splitlines()))
    host, port = address.rsplit(":", 1)
    with socket.create_connection((host, int(port))) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel = Channel(connection)
        channel.begin(http2.header_block("Health"), b"")
        while channel.calls:
            channel.turn()
        print(json.dumps(run(channel, jobs, int(concurrency))))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
