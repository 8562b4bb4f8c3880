"""A model hub on loopback: one repository, and a second server that stores its large files."""

import hashlib
import json
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPOSITORY = "owner/tiny"

Request = namedtuple("Request", "server method name authorization range")


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".gguf"))


def entity_tag(name, data):
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        if self.path.startswith(f"/api/models/{REPOSITORY}/revision/"):
            self.describe(hub.refs[self.path.rpartition("/")[2]])
            return
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, name = map(unquote, rest.split("/", 1))
        role = "storage" if self.server is hub.storage else "hub"
        request = Request(role, self.command, name, self.headers["Authorization"], self.headers["Range"])
        hub.requests.append(request)
        commit = hub.refs.get(revision, revision)
        hub.on_request(request)
        if (headers := hub.limit(request)) is not None:
            self.reply(429, headers)
        elif role == "storage":
            self.send_file(name, hub.commits[commit][name], {})
        elif hub.statuses:
            self.reply(hub.statuses.pop(0), {})
        elif repository == "owner/renamed":
            self.reply(307, {"Location": f"/{REPOSITORY}/resolve/{rest}"})
        elif repository != REPOSITORY:
            self.reply(401, {"X-Error-Code": "RepoNotFound"})
        elif hub.token and request.authorization != f"Bearer {hub.token}":
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        elif commit not in hub.commits:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif name not in hub.commits[commit]:
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        else:
            self.resolve(commit, name)

    def describe(self, commit):
        hub = self.server.hub
        hub.requests.append(Request("hub", self.command, None, self.headers["Authorization"], None))
        text = json.dumps({"sha": commit, "siblings": [{"rfilename": name} for name in hub.commits[commit]]})
        self.reply(200, {}, len(text))
        self.wfile.write(text.encode())

    def resolve(self, commit, name):
        hub = self.server.hub
        data = hub.commits[commit][name]
        tag = f'"{entity_tag(name, data)}"'
        overrides = hub.header_overrides.get(name, {})
        if is_large(name):
            location = f"{address(hub.storage)}/{REPOSITORY}/resolve/{commit}/{name}"
            linked = {"X-Linked-Etag": tag, "X-Linked-Size": len(data), "Location": location}
            self.reply(302, {"X-Repo-Commit": commit} | linked | overrides)
        else:
            self.send_file(name, data, {"X-Repo-Commit": commit, "ETag": f"W/{tag}"} | overrides)

    def send_file(self, name, data, headers):
        hub = self.server.hub
        data = hub.served_instead.get(name, data)
        status = 200
        if self.headers["Range"] and hub.honours_ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").partition("-")[0])
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
            status, data = 206, data[start:]
        self.reply(status, headers, len(data))
        if self.command == "GET":
            if is_large(name) and hub.cuts:
                data = data[: hub.cuts.pop(0)]
                self.close_connection = True
            self.wfile.write(data)

    def reply(self, status, headers, length=0):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length}).items():
            self.send_header(name, str(value))
        self.end_headers()


def address(server):
    return f"http://127.0.0.1:{server.server_port}"


class Hub:
    def __init__(self):
        self.commits = {}
        self.refs = {}
        self.requests = []
        self.token = None
        self.on_request = lambda request: None

        # Faults
        self.statuses = []  # of the hub's next answers
        self.limit = lambda request: None  # or the headers of a 429
        self.cuts = []  # the next large downloads break off after this many bytes
        self.honours_ranges = True
        self.header_overrides = {}  # by file name
        self.served_instead = {}  # likewise

        self.server = self._serve()
        self.storage = self._serve()
        self.endpoint = address(self.server)

    def _serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    def push(self, files, ref="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def downloads(self, name):
        """The Range header of each request that was sent the file's bytes."""
        source = ("storage" if is_large(name) else "hub", "GET", name)
        return [request.range for request in self.requests if request[:3] == source]

    def close(self):
        for server in (self.server, self.storage):
            server.shutdown()
            server.server_close()
