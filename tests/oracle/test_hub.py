"""Downloads, from a hub on loopback, into a cache that the Python client shares."""

import json
import os
import pty
import random
import resource
import signal
import socket
import ssl
import subprocess
import threading
import time
from email.utils import formatdate
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download, scan_cache_dir
from safetensors.torch import load_file, save

from support.checkpoints import save_tiny
from support.gguf_files import write_gguf
from support.hub_server import REPOSITORY, Hub, entity_tag
from support.waiting import PATIENCE_S, wait_until

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
CONFIG = {
    "model_type": "llama",
    "vocab_size": 100,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}
SMALL_FILES = {
    "config.json": json.dumps(CONFIG).encode(),
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "special_tokens_map.json": b"{}",
    "chat_template.jinja": b"",
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
}
FILES = SMALL_FILES | {WEIGHTS: random.Random(0).randbytes(1_500_000)}
OLDER_TOKENIZER = {"vocab.json": b"{}", "merges.txt": b"#version"}
UNNEEDED = OLDER_TOKENIZER | {
    "README.md": b"read me",
    "pytorch_model.bin": b"pickle",
    "consolidated.safetensors": b"again",
    "tokenizer.model": b"pieces",
}


class Resolver:
    """Runs the tool with a home and a hub of the test's own."""

    def __init__(self, build, home, endpoint):
        self.program = build / "tests/tools/resolve"
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.variables = {"HOME": str(home), "HF_ENDPOINT": endpoint}

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [self.program, *(arguments or [REPOSITORY])]
        return subprocess.Popen(command, env=self.variables, cwd=self.home, text=True, **options)

    def run(self, status, arguments, options):
        process = self.start(*arguments, **options)
        output, self.log = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == status, self.log
        return output

    def folder(self, *arguments):
        return self.home / self.run(0, arguments, {}).strip()

    def error(self, *arguments, **options):
        self.run(1, arguments, options)
        return self.log.splitlines()[-1]

    def partial_weights(self):
        tag = entity_tag(WEIGHTS, FILES[WEIGHTS])
        return self.cache / "models--owner--tiny/blobs" / f"{tag}.incomplete"


@pytest.fixture
def hub():
    hub = Hub()
    hub.push(FILES | UNNEEDED)
    yield hub
    hub.close()


@pytest.fixture
def resolver(build, tmp_path, hub):
    return Resolver(build, tmp_path, hub.endpoint)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}


def python_download(hub, resolver, name, **options):
    options |= {"cache_dir": resolver.cache, "endpoint": hub.endpoint, "token": False}
    return Path(hf_hub_download(REPOSITORY, name, **options))


def index_of(*shards):
    return json.dumps({"weight_map": {f"tensor{i}": shard for i, shard in enumerate(shards)}}).encode()


def test_a_folder_is_used_as_it_is(hub, resolver):
    (resolver.home / REPOSITORY).mkdir(parents=True)
    assert resolver.folder() == resolver.home / REPOSITORY
    assert hub.requests == []


def test_only_what_is_needed_is_downloaded_and_python_reuses_it(hub, resolver):
    folder = resolver.folder()
    assert contents(folder) == FILES
    assert "\r" not in resolver.log and len(resolver.log.splitlines()) <= 3
    assert python_download(hub, resolver, WEIGHTS) == folder / WEIGHTS
    assert python_download(hub, resolver, "config.json", local_files_only=True) == folder / "config.json"
    assert len(hub.downloads(WEIGHTS)) == 1
    assert scan_cache_dir(resolver.cache).warnings == []


def test_a_download_by_python_is_reused_and_completed(hub, resolver):
    for name in ("config.json", "tokenizer.json", WEIGHTS):
        python_download(hub, resolver, name)
    assert contents(resolver.folder()) == FILES
    assert len(hub.downloads(WEIGHTS)) == 1


def test_a_cached_model_asks_nothing_of_the_hub(hub, resolver):
    folder = resolver.folder()
    hub.requests.clear()
    assert resolver.folder() == folder
    assert resolver.folder(REPOSITORY, "--revision", folder.name) == folder
    assert resolver.folder(REPOSITORY, "--offline") == folder
    assert hub.requests == []


def test_a_partly_known_model_starts_when_the_hub_is_silent(hub, resolver):
    for name in ("config.json", "tokenizer.json", WEIGHTS):
        folder = python_download(hub, resolver, name).parent
    with socket.create_server(("127.0.0.1", 0)) as silent:
        resolver.variables["HF_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert resolver.folder() == folder
    assert "without generation_config.json" in resolver.log


def test_offline_never_asks(hub, resolver):
    assert "run once without --offline" in resolver.error(REPOSITORY, "--offline")
    resolver.variables["HF_HUB_OFFLINE"] = "TRUE"
    assert "HF_HUB_OFFLINE" in resolver.error()
    assert hub.requests == []


def test_each_way_to_place_the_cache_beats_the_one_before(resolver):
    for variable, suffix in [("XDG_CACHE_HOME", "huggingface/hub"), ("HF_HOME", "hub"), ("HF_HUB_CACHE", "")]:
        resolver.variables[variable] = f"~/{variable}"
        assert resolver.folder().parents[2] == resolver.home / variable / suffix
    assert resolver.folder(REPOSITORY, "--download-dir", "given").parents[2] == resolver.home / "given"


def test_shards_come_from_the_index_and_a_deleted_one_comes_again(hub, resolver):
    shards = {"a.safetensors": b"first", "b.safetensors": b"second"}
    files = SMALL_FILES | shards | {INDEX: index_of(*shards, "a.safetensors")}
    hub.push(files | UNNEEDED)
    folder = resolver.folder()
    (folder / "b.safetensors").resolve().unlink()
    assert contents(resolver.folder()) == files
    assert [len(hub.downloads(name)) for name in shards] == [1, 2]


@pytest.mark.parametrize(
    "weights",
    [
        {"pytorch_model.bin": b"pickle"},
        {"pytorch_model.bin.index.json": index_of("a.bin", "b.bin"), "a.bin": b"first", "b.bin": b"second"},
    ],
)
def test_an_older_checkpoint_comes_with_all_that_it_needs(hub, resolver, weights):
    beside = ["config.json", "added_tokens.json", "quantize_config.json", "value_head.safetensors"]
    files = weights | OLDER_TOKENIZER | dict.fromkeys(beside, FILES["config.json"])
    hub.push(files | {"training_args.bin": b"pickle", "tf_model.h5": b"again"})
    assert contents(resolver.folder()) == files
    hub.requests.clear()
    assert contents(resolver.folder()) == files
    assert hub.requests == []


def test_another_revision_shares_the_files_that_it_did_not_change(hub, resolver):
    changed = FILES | {"tokenizer.json": b"changed"}
    hub.push(changed, ref="refs/pr/1")
    assert contents(resolver.folder()) == FILES
    assert contents(resolver.folder(REPOSITORY, "--revision", "refs/pr/1")) == changed
    assert contents(resolver.folder(REPOSITORY, "--revision", "refs/pr/1", "--offline")) == changed
    assert len(hub.downloads(WEIGHTS)) == 1


def test_a_push_during_the_download_does_not_mix_versions(hub, resolver):
    hub.on_request = lambda _: hub.push(FILES | {WEIGHTS: b"newer"})
    assert contents(resolver.folder()) == FILES


def test_a_broken_connection_resumes_and_a_busy_hub_is_retried(hub, resolver):
    hub.statuses = [503]
    hub.cuts = [1000, 2000]
    assert contents(resolver.folder()) == FILES
    assert hub.downloads(WEIGHTS) == [None, "bytes=1000-", "bytes=3000-"]


def test_a_rate_limit_is_waited_out_wherever_it_strikes(hub, resolver):
    limits = {
        ("hub", "HEAD", "config.json"): {"RateLimit": '"resolvers";r=0;t=1'},
        ("hub", "GET", "tokenizer.json"): {"Retry-After": 1},
        ("storage", "GET", WEIGHTS): {},
    }
    hub.limit = lambda request: limits.pop(request[:3], None)
    assert contents(resolver.folder()) == FILES
    assert (limits, resolver.log.count("waiting 1 s")) == ({}, 3)


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        (lambda: {"Retry-After": 300}, "waiting 300 s"),
        (lambda: {"Retry-After": formatdate(time.time() + 299, usegmt=True)}, "waiting 2"),
        (lambda: {"ratelimit": '"api";r=9;t=500, "resolvers";r=0;t=287'}, "waiting 287 s"),
        (lambda: {"Retry-After": 86400}, "more than 15 minutes; set HF_TOKEN"),
    ],
    ids=["seconds", "date", "quotas", "too long"],
)
def test_a_rate_limit_says_how_long_to_wait(hub, resolver, headers, words):
    hub.limit = lambda request: headers()
    with resolver.start() as process:
        line = process.stderr.readline()
        process.kill()
    assert words in line
    assert len(hub.requests) == 1


@pytest.mark.parametrize(
    ("left", "honours_ranges", "downloads"),
    [
        (FILES[WEIGHTS][:500], True, ["bytes=500-"]),
        (FILES[WEIGHTS][:500], False, ["bytes=500-", None]),
        (FILES[WEIGHTS], True, []),
        (bytes(500), True, ["bytes=500-", None]),
        (FILES[WEIGHTS] + b"more", True, [None]),
    ],
    ids=["start", "no-ranges", "whole", "damaged", "too-long"],
)
def test_what_an_earlier_run_left_is_used_if_it_is_right(hub, resolver, left, honours_ranges, downloads):
    resolver.partial_weights().parent.mkdir(parents=True)
    resolver.partial_weights().write_bytes(left)
    hub.honours_ranges = honours_ranges
    assert contents(resolver.folder()) == FILES
    assert hub.downloads(WEIGHTS) == downloads


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
def test_wrong_bytes_never_enter_the_cache(hub, resolver, name):
    hub.served_instead[name] = bytes(len(FILES[name]))
    assert f"{name} does not match its hash" in resolver.error()
    hub.served_instead.clear()
    assert contents(resolver.folder()) == FILES


def test_two_workers_at_once_download_once(hub, resolver, tmp_path):
    second_waits = threading.Event()
    hub.on_request = lambda request: request.server == "storage" and second_waits.wait(PATIENCE_S)
    first = resolver.start()
    wait_until(lambda: hub.downloads(WEIGHTS), "the first download")
    with open(tmp_path / "log", "w") as log:
        second = resolver.start(stderr=log)
    wait_until(lambda: "waiting for another" in (tmp_path / "log").read_text(), "the second to wait")
    second_waits.set()
    for process in (first, second):
        assert contents(Path(process.communicate(timeout=PATIENCE_S)[0].strip())) == FILES
    assert len(hub.downloads(WEIGHTS)) == 1


@pytest.mark.parametrize("from_file", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, resolver, from_file):
    hub.token = "hf_example"
    assert "it is gated" in resolver.error()
    if from_file:
        resolver.cache.mkdir(parents=True)
        (resolver.cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_example\r\n")
    else:
        resolver.variables["HF_TOKEN"] = hub.token
    assert contents(resolver.folder("owner/renamed")) == FILES
    assert [request.authorization for request in hub.requests if request.server == "storage"] == [None]
    assert hub.token not in resolver.log


def test_a_private_authority_is_trusted_only_when_named(hub, resolver, tmp_path):
    pem = tmp_path / "hub.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    hub.server.socket = context.wrap_socket(hub.server.socket, server_side=True)
    resolver.variables["HF_ENDPOINT"] = hub.endpoint.replace("http:", "https:") + "/"
    assert "set SSL_CERT_FILE" in resolver.error()
    resolver.variables["SSL_CERT_FILE"] = str(pem)
    assert contents(resolver.folder()) == FILES


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["./modles/tiny"], "No such file or directory; give a checkpoint's folder"),
        (["../tiny"], "give a checkpoint's folder"),
        (["owner--tiny"], "give a checkpoint's folder"),
        (["tiny.gguf"], "truncated, at 0 bytes"),
        (["models/gone.gguf"], "No such file"),
        ([f"{REPOSITORY}:../Q4_0"], "No such file"),
        (["owner/tinny"], "neither a folder nor a model on the hub"),
        ([REPOSITORY, "--revision", "v9"], "no such revision"),
        ([REPOSITORY, "--revision", "../../escape"], "--revision must be"),
        ([REPOSITORY, "--revision", ""], "--revision must be"),
    ],
)
def test_a_wrong_name_gets_one_line_and_leaves_nothing(resolver, arguments, words):
    (resolver.home / "tiny.gguf").touch()
    assert words in resolver.error(*arguments)
    assert len(resolver.log.splitlines()) == 1
    assert not resolver.cache.exists()


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [("HF_ENDPOINT", "mirror", "must start with https://"), ("HF_TOKEN", "one\r\ntwo", "must be one word")],
)
def test_a_wrong_variable_is_named(resolver, variable, value, words):
    resolver.variables[variable] = value
    assert words in resolver.error()
    assert variable in resolver.log


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"tiny.gguf": b"GGUF"}, "nor a model with a config.json"),
        (SMALL_FILES | {"consolidated.safetensors": b"x"}, "no safetensors or PyTorch weights"),
        ({name: FILES[name] for name in ("config.json", WEIGHTS)}, "no tokenizer.json"),
        (FILES | {"config.json": b'{"model_type": "bert"}'}, 'model_type "bert" is not supported'),
        (SMALL_FILES | {INDEX: index_of("gone.safetensors")}, "no gone.safetensors"),
        (SMALL_FILES | {INDEX: index_of("../out.safetensors")}, "must be a plain name"),
    ],
)
def test_an_unusable_model_is_refused_before_its_weights_come(hub, resolver, files, words):
    hub.push(files)
    assert words in resolver.error(REPOSITORY, "--check")
    assert not [request for request in hub.requests if request.server == "storage"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    save_tiny(folder)
    return folder


def cached_sizes(resolver):
    return [path.stat().st_size for path in resolver.cache.glob("*/blobs/*")]


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"model.layers.0.odd": torch.ones(8)}, "tensor model.layers.0.odd has no place"),
        ({"model.norm.weight": torch.ones(72, dtype=torch.float64)}, "model.norm.weight is stored as F64"),
        ({}, None),
    ],
)
def test_tensors_are_checked_from_the_header_before_the_download(hub, resolver, tiny, extra, words):
    weights = save(load_file(tiny / WEIGHTS) | extra)
    hub.push(SMALL_FILES | {"config.json": (tiny / "config.json").read_bytes(), WEIGHTS: weights})
    if words:
        assert words in resolver.error(REPOSITORY, "--check")
        assert max(cached_sizes(resolver)) < 10_000
    else:
        assert (resolver.folder(REPOSITORY, "--check") / WEIGHTS).read_bytes() == weights


def test_a_tied_matrix_under_both_names_is_not_compared_before_it_has_come(hub, resolver, tiny):
    tensors = load_file(tiny / WEIGHTS)
    weights = save(tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()})
    config = json.loads((tiny / "config.json").read_text()) | {"tie_word_embeddings": True}
    hub.push(SMALL_FILES | {"config.json": json.dumps(config).encode(), WEIGHTS: weights})
    assert (resolver.folder(REPOSITORY, "--check") / WEIGHTS).read_bytes() == weights


def test_a_gguf_file_may_have_any_name(resolver, tiny):
    blob = write_gguf(tiny, resolver.home / "sha256-0123")
    assert resolver.folder(str(blob)) == blob


def test_one_quantization_of_gguf_is_downloaded_with_all_its_parts(hub, resolver, tiny, tmp_path):
    write_gguf(tiny, tmp_path / "tiny-Q4_K_M.gguf", split_max_tensors=20)
    parts = {f"Q4_K_M/{path.name}": path.read_bytes() for path in sorted(tmp_path.glob("*.gguf"))}
    others = dict.fromkeys(
        ["tiny-UD-Q4_K_M.gguf", "tiny.Q8_0.gguf", "mmproj-Q4_K_M.gguf", "../up-Q5_0.gguf"], b"x"
    )
    hub.push(parts | others)
    assert resolver.error(f"{REPOSITORY}:Q5_0").endswith("it has Q4_K_M, UD-Q4_K_M, Q8_0")
    assert "--offline" in resolver.error(f"{REPOSITORY}:Q4_K_M", "--offline")

    first = resolver.folder(f"{REPOSITORY}:q4_k_m", "--check")
    assert contents(first.parent.parent) == parts
    assert Path(python_download(hub, resolver, next(iter(parts)), local_files_only=True)) == first
    hub.requests.clear()
    assert resolver.folder(f"{REPOSITORY}:Q4_K_M") == first
    assert not hub.requests


def test_a_gguf_file_is_refused_from_its_header(hub, resolver, tiny, tmp_path):
    hub.push({"tiny-F32.gguf": write_gguf(tiny, tmp_path / "m.gguf", architecture="rwkv7").read_bytes()})
    assert '"rwkv7" is not supported' in resolver.error(f"{REPOSITORY}:F32", "--check")
    assert not cached_sizes(resolver)


@pytest.mark.parametrize(
    ("name", "headers", "words"),
    [
        (
            "config.json",
            {"X-Repo-Commit": "../../../../out".ljust(40, "a")},
            "no valid commit, hash and size",
        ),
        (WEIGHTS, {"X-Linked-Etag": "../../../../out".ljust(64, "a")}, "no valid commit, hash and size"),
        (WEIGHTS, {"X-Linked-Size": 10}, "sent more of model.safetensors than its size"),
        (WEIGHTS, {"X-Linked-Size": 10**18}, "make room, or give another --download-dir"),
    ],
)
def test_what_the_server_says_is_checked(hub, resolver, name, headers, words):
    hub.header_overrides[name] = headers
    assert words in resolver.error()
    assert not list(resolver.home.rglob("out*"))


def test_a_failed_write_is_reported_and_the_next_run_continues(hub, resolver):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "cannot write" in resolver.error(preexec_fn=limit_files)
    assert contents(resolver.folder()) == FILES
    assert hub.downloads(WEIGHTS) == [None, "bytes=4096-"]


def test_an_unreachable_hub_gets_one_line(resolver):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        resolver.variables["HF_ENDPOINT"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "check the network and HF_ENDPOINT" in resolver.error()
    assert len(resolver.log.splitlines()) == 1


def test_a_terminal_shows_a_bar(resolver):
    screen, terminal = pty.openpty()
    resolver.start(stderr=terminal).communicate(timeout=PATIENCE_S)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert b"\rmodel.safetensors        [####################] 100% of 1.5 MB" in shown


def test_the_real_model_comes_by_name(resolver, model_dir):
    repository = model_dir.parents[1].name
    # With the weights' blob in place, only the small files travel.
    blob = resolver.cache / repository / "blobs" / (model_dir / WEIGHTS).readlink().name
    blob.parent.mkdir(parents=True)
    blob.symlink_to(model_dir / WEIGHTS)
    resolver.variables = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    model = repository.removeprefix("models--").replace("--", "/")
    folder = resolver.folder(model, "--revision", model_dir.name, "--download-dir", resolver.cache)
    assert (folder / WEIGHTS).samefile(model_dir / WEIGHTS)
    for name in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
        assert (folder / name).read_bytes() == (model_dir / name).read_bytes()
