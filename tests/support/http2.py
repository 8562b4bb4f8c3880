"""Just enough HTTP/2 to be a gRPC client that misbehaves, as no library will, or that costs very little."""

import socket
import struct

from support.waiting import PATIENCE_S

DATA, HEADERS, RST_STREAM, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SIZE = 4
CANCEL = 8


def message(payload):
    return struct.pack(">BI", 0, len(payload)) + payload


def split_messages(body):
    while body:
        end = 5 + int.from_bytes(body[1:5])
        yield body[5:end]
        body = body[end:]


def frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def greeting(window):
    """The server may send `window` bytes on each stream."""
    settings = struct.pack(">HI", INITIAL_WINDOW_SIZE, window)
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0, settings)


def header_block(method, **more_headers):
    headers = {":method": "POST", ":scheme": "http", ":authority": "worker"}
    headers |= {":path": f"/backend.Backend/{method}", "content-type": "application/grpc"}
    headers |= {name.replace("_", "-"): value for name, value in more_headers.items()}
    return "".join(f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in headers.items()).encode()


class Connection:
    """The server may send `window` bytes on each stream."""

    def __init__(self, address, window=65535):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), PATIENCE_S)
        self._reader = self.socket.makefile("rb")
        self.socket.sendall(greeting(window))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reader.close()
        self.socket.close()

    def call(self, method, body, **more_headers):
        """In one packet, so that no timeout can pass between the headers and the body."""
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        self.begin_call(1, method, **more_headers)
        self._send(DATA, END_STREAM, 1, body)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)

    def begin_call(self, stream, method, **more_headers):
        self._send(HEADERS, END_HEADERS, stream, header_block(method, **more_headers))

    def open_window(self):
        for stream in (0, 1):
            self._send(WINDOW_UPDATE, 0, stream, struct.pack(">I", 1 << 30))

    def read_answer(self):
        """Returns the body and the gRPC status."""
        body = b""
        while True:
            kind, flags, payload = self._read_frame()
            body += payload if kind == DATA else b""
            if kind == HEADERS and flags & END_STREAM:
                return body, _first_status(payload)

    def read_reset(self):
        """Returns the error code of the next RST_STREAM."""
        while True:
            kind, _, payload = self._read_frame()
            if kind == RST_STREAM:
                return int.from_bytes(payload)

    def _read_frame(self):
        length, kind, flags, _ = struct.unpack(">3sBBI", self._reader.read(9))
        return kind, flags, self._reader.read(int.from_bytes(length))

    def _send(self, kind, flags, stream, payload):
        self.socket.sendall(frame(kind, flags, stream, payload))


def _first_status(block):
    """A connection's first status has its name in HPACK's Huffman code, and digits too few to gain by it."""
    after_name = block.split(bytes.fromhex("9acac8b21234da8f"))[1]
    return int(after_name[1 : 1 + after_name[0]])
