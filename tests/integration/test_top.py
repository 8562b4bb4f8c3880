"""sluice top. Where a test needs an exact fleet, it writes the keys."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import unicodedata

import pytest
from redis import Redis

from support.command import Sluice
from support.jobs import greedy, random_tokens
from support.services import Service
from support.stack import MODEL_NAME
from support.waiting import PATIENCE_S, wait_until
from support.worker import environment

HOSTILE = "\x1b]0;owned\x07\x9b2J\n模型" + "界" * 100


@pytest.fixture
def server(tmp_path):
    with Service("redis", tmp_path) as service:
        yield service


def add_workers(server, ids, model="m"):
    with Redis.from_url(server.address) as redis:
        for worker in ids:
            redis.zadd("llm:workers", {worker: 1})
            fields = {"model": model, "state": "ready", "output_tokens_per_s": "12.000", "weights": "1e10"}
            redis.hset(f"llm:worker:{worker}", mapping=fields | {"jobs_done": b"\xff"})
        redis.sadd("llm:models", model)
        redis.hset(f"llm:queue:{model}", mapping={"interactive": 3, "batch": 4, "oldest_age_s": 300})


def cells(line):
    return sum(2 if unicodedata.east_asian_width(character) == "W" else 1 for character in line)


class Terminal:
    """sluice top on a pseudo-terminal, in a `with` block."""

    def __init__(self, build, server):
        self.master, self.slave = pty.openpty()
        self.before = termios.tcgetattr(self.slave)
        self.output = b""
        self.resize(24, 80)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", build / "sluice", "top", "--redis", server.address],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            env=environment(),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, rows, columns):
        self.rows = rows
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        if select.select([self.master], [], [], 0.05)[0]:
            self.output += os.read(self.master, 1 << 16)

    def lines(self):
        """Those of the last frame but one, since the last may be cut short."""
        frames = self.output.decode(errors="ignore").split("\x1b[1;1H\x1b[K")
        return re.split(r"\x1b\[\d+;1H\x1b\[K", frames[-2]) if len(frames) > 2 else []

    def wait_for(self, text):
        def shown():
            return len(self.lines()) == self.rows and text in "\n".join(self.lines())

        wait_until(shown, repr(text), pause=self.read)
        return self.lines()


def test_it_shows_a_real_worker(shared_stack, build, tmp_path):
    job = greedy(4, random_tokens(40, 7001))
    shared_stack.client.run(job)
    shared_stack.client.run(job)
    with Sluice(build, tmp_path, shared_stack.kafka.address, shared_stack.namespace) as sluice:

        def top(*flags):
            return sluice.run("top", *flags, "--redis", shared_stack.redis.address)

        def counted():
            [worker] = json.loads(top("--json").out)["workers"].values()
            return worker["cached_tokens"] >= 32 and worker["cached_blocks"] >= 2 and worker

        worker = wait_until(counted, "the cache hit")
        assert (worker["model"], worker["state"]) == (MODEL_NAME, "ready")
        assert worker["prompt_tokens"] >= 80 and worker["output_tokens"] >= 8
        assert re.search(rf"^w0-\w+ +ready .* {MODEL_NAME} ", top("--once").out, re.MULTILINE)


def test_once_and_json_keep_names_as_text(server, build, tmp_path):
    add_workers(server, ["b", "a", HOSTILE], HOSTILE)
    with Sluice(build, tmp_path, server.address.removeprefix("redis://"), "llm") as sluice:
        once = sluice.run("top", "--once", "--redis", server.address)
        assert re.search(r"Output tokens/s +36\n", once.out) and re.search(r"Queued jobs +7\n", once.out)
        assert "\\x1b]0;owned\\x07\\x9b2J\\x0a" in once.out
        assert {each for each in once.out if unicodedata.category(each) == "Cc"} == {"\n"}

        data = json.loads(sluice.run("top", "--json", "--redis", server.address).out)
        assert list(data["workers"]) == [HOSTILE, "a", "b"]
        assert (data["workers"]["a"]["weights"], data["models"][HOSTILE]["batch"]) == ("1e10", 4)

        with Redis.from_url(server.address) as redis:
            redis.config_set("requirepass", "hush")
        assert sluice.run("top", "--redis", server.address.replace("//", "//:hush@")).out.startswith("llm: 3")
        wrong = sluice.run("top", "--redis", server.address.replace("//", "//:hushed@"))
        assert (wrong.status, wrong.out) == (1, "")
        assert "password is wrong" in wrong.err and "hush" not in wrong.err


def test_live_it_fits_the_terminal_and_outlives_redis(server, build):
    add_workers(server, [HOSTILE, *(f"w{number:04}" for number in range(999))], HOSTILE)
    with Terminal(build, server) as terminal:
        for rows, columns in [(24, 80), (50, 200), (9, 30)]:
            terminal.resize(rows, columns)
            lines = terminal.wait_for("of 1000")
            assert lines[-1].startswith("1 to ")
            assert max(map(cells, lines)) <= columns
            assert not any(unicodedata.category(each) == "Cc" for each in "".join(lines))
        os.write(terminal.master, b"\x1b[B")
        terminal.wait_for("2 to ")
        terminal.resize(1, 1)
        terminal.wait_for("l")

        terminal.resize(24, 80)
        server.kill()
        terminal.wait_for("cannot use Redis")
        server.start()
        add_workers(server, ["back"])
        assert re.search("█ +[▁▂]", terminal.wait_for("back ")[1]), "the graph has a gap"


@pytest.mark.parametrize("ending", [b"q", b"\x03", signal.SIGTERM])
def test_it_leaves_the_terminal_as_it_was(server, build, ending):
    with Terminal(build, server) as terminal:
        wait_until(lambda: b"no workers" in terminal.output, "a frame", pause=terminal.read)
        assert termios.tcgetattr(terminal.slave) != terminal.before
        if isinstance(ending, bytes):
            os.write(terminal.master, ending)
        else:
            terminal.process.send_signal(ending)
        assert terminal.process.wait(PATIENCE_S) == 0
        wait_until(lambda: terminal.output.endswith(b"\x1b[?25h\x1b[?1049l"), "the end", pause=terminal.read)
        assert termios.tcgetattr(terminal.slave) == terminal.before
