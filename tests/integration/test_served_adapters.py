"""Adapters that jobs choose by name, through every transport, against PEFT."""

import json
import subprocess
from types import SimpleNamespace

import msgspec
import pytest
import torch
import zmq
from transformers import AutoModelForCausalLM

from support.command import Sluice
from support.jobs import STORY, chat, endless, greedy, random_tokens
from support.local_ai import backend_of
from support.stack import MODEL_NAME, Stack
from support.tiny_served import save_random_adapter, save_servable
from support.waiting import PATIENCE_S, wait_until
from support.web import Site, start_gateway
from support.worker import environment, flags

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

PROMPT = random_tokens(50, seed=1)
ENDLESS = endless(model="sql", max_tokens=30000)


@pytest.fixture(scope="module")
def files(tmp_path_factory, model_dir):
    """A base model and two adapters, and by name the models that transformers makes of them."""
    root = tmp_path_factory.mktemp("adapters")
    names = ("tokenizer.json", "tokenizer_config.json")
    base = save_servable(root / "base", model_dir, names, max_position_embeddings=32768)
    sql, legal = root / "merged/sql", root / "legal"
    models = {
        MODEL_NAME: AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32),
        "sql": save_random_adapter(base, sql, seed=1),
        "legal": save_random_adapter(base, legal, seed=2),
    }
    return SimpleNamespace(base=base, sql=sql, legal=legal, models=models)


def modules(**folders):
    return [f"--lora-modules={name}={folder}" for name, folder in folders.items()]


@pytest.fixture
def stack(build, files, kafka, redis, tmp_path):
    with Stack(build, files.base, kafka, redis, tmp_path) as stack:
        yield stack


@pytest.fixture(scope="module")
def served(build, files, kafka, redis, tmp_path_factory):
    with Stack(build, files.base, kafka, redis, tmp_path_factory.mktemp("served")) as stack:
        options = {"http": 0, "kv_events_replay": 0}
        options["kv_events_zmq"] = f"ipc://{tmp_path_factory.mktemp('zmq')}/events"
        stack.start_worker(*modules(sql=files.sql, legal=files.legal), **options)
        yield stack
        assert stack.workers[0].stop() == 0


def asking(model, prompt=PROMPT, **fields):
    return greedy(4, prompt, model=model, logprobs=0, **fields)


@torch.inference_mode()
def author_of(stream, files, prompt=PROMPT):
    """The name of the one model that gives the stream's log-probabilities."""
    ours = torch.tensor([entry["logprob"] for entry in stream.logprobs])
    tokens = torch.tensor([prompt + stream.token_ids[:-1]])

    def distance(model):
        theirs = model(tokens, logits_to_keep=len(ours)).logits[0].log_softmax(-1)
        return (theirs[range(len(ours)), stream.token_ids] - ours).abs().max()

    (name,) = [name for name, model in files.models.items() if distance(model) < 0.15]
    return name


def test_jobs_choose_their_adapter_and_share_no_cache_with_others(served, files, redis_client):
    names = list(files.models)
    streams = served.client.run_all([asking(name) for name in names])
    assert [author_of(stream, files) for stream in streams] == names
    assert [stream.last["model"] for stream in streams] == names
    salted = served.client.run(asking(MODEL_NAME, cache_salt="sql"))
    assert [stream.usage["cached_tokens"] for stream in [*streams, salted]] == [0] * 4
    assert served.client.run(asking("sql")).usage["cached_tokens"] == 48
    assert served.client.run(asking(None)).last["model"] == MODEL_NAME
    assert redis_client.hget(f"{served.namespace}:model:{MODEL_NAME}", "adapters") == "legal,sql"


def test_a_worker_and_a_gateway_serve_them_over_http(build, served, files, tmp_path):
    job = greedy(4, model="legal")
    expected = served.client.run(job).text
    for site in (Site(served.workers[0]), start_gateway(build, served, tmp_path)):
        assert {model.id for model in site.openai.models.list()} == set(files.models)
        body = site.post("/v1/completions", job)[1]
        assert (body["model"], body["choices"][0]["text"]) == ("legal", expected)
        status, body = site.post("/v1/completions", greedy(model="medical"))
        assert status == 404
        assert "legal" in body["error"]["message"]
    site = Site(served.workers[0])
    assert site.post("/tokenize", {"model": "sql", "prompt": "Hi"})[0] == 200
    labels = 'max_lora="2",running_lora_adapters="{}",waiting_lora_adapters=""'
    with site.begin(ENDLESS):
        wait_until(lambda: labels.format("sql") in site.get("/metrics")[1], "sql to run")
    wait_until(lambda: labels.format("") in site.get("/metrics")[1], "sql to end")
    assert "no head to score with" in site.post("/v1/score/evaluation", {"input": "a"})[1]["error"]["message"]


def test_zeromq_events_name_the_adapter(served):
    prompts = {name: random_tokens(17, seed) for seed, name in enumerate([MODEL_NAME, "legal"], 10)}
    served.client.run_all([asking(name, prompt) for name, prompt in prompts.items()])
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.rcvtimeo = PATIENCE_S * 1000
        dealer.connect(served.workers[0].wait_for_log(r"--kv-events-replay is at (\S+:\d+)")[1])

        def names():
            dealer.send_multipart([b"", bytes(8)])
            batches = iter(lambda: dealer.recv_multipart()[-1], b"")
            events = [event for batch in batches for event in msgspec.msgpack.decode(batch)[1]]
            stored = {tuple(event.get("token_ids", ())): event.get("lora_name") for event in events}
            return [stored.get(tuple(prompt[:16]), "absent") for prompt in prompts.values()]

        wait_until(lambda: "absent" not in names(), "both prompts' events")
        assert names() == [None, "legal"]


def test_names_outlast_workers_but_streams_do_not_outlast_their_adapter(build, stack, files, tmp_path):
    client = stack.client
    first = stack.start_worker(*modules(sql=files.sql, legal=files.legal))
    with Sluice(build, tmp_path, stack.kafka.address, stack.namespace) as sluice:
        assert sluice.run("models", "alias", "query", "sql").status == 0
        assert sluice.run("models", "default", "query").status == 0
        assert 'the alias "query"' in sluice.run("models", "retire", MODEL_NAME).err
        assert f"adapter of {MODEL_NAME}" in sluice.run("models").out
        before = client.run(asking("sql"))
        begun = client.publish(ENDLESS)
        client.wait_for_tokens(begun)
        assert first.stop() == 0
        listed = json.loads(sluice.run("models", "--json").out)["models"][MODEL_NAME]["adapters"]
    assert listed["sql"] == {"retired": False, "aliases": ["query"], "default": True}

    waiting = client.publish_all([asking("legal"), asking("query"), asking(None)])
    stack.start_worker(*modules(sql=files.legal))
    lacking, *changed = client.answers(waiting)
    assert client.answer(begun).error["code"] == "model_changed"
    assert (lacking.error["code"], lacking.token_ids) == ("model_not_found", [])
    assert 'lacks the adapter "legal"' in lacking.error["message"]
    assert author_of(before, files) == "sql"
    assert [(stream.last["model"], author_of(stream, files)) for stream in changed] == [("sql", "legal")] * 2

    def hashes_of(stream):
        records = [record for record in client.kv_events() if record["worker"] == stream.last["worker"]]
        return {
            block for each in records for event in each["events"] for block in event.get("block_hashes", [])
        }

    new = wait_until(lambda: hashes_of(changed[0]), "the second worker's blocks")
    old = hashes_of(before)
    assert old and old.isdisjoint(new)


@pytest.mark.parametrize("options", [{}, {"redis": None}], ids=["with redis", "without"])
def test_jobs_go_to_the_workers_that_have_their_adapter(stack, files, options):
    client = stack.client
    stack.launch_worker(*modules(sql=files.sql), **options)
    stack.launch_worker(*modules(sql2=files.legal, legal=files.legal), **options)
    client.wait_for_members(2)
    for worker in stack.workers:
        worker.wait_until_ready()
    plain = [asking(MODEL_NAME, random_tokens(50, seed)) for seed in range(16)]
    client.wait_until(lambda: len({each.last["worker"] for each in client.run_all(plain)}) == 2, "both")
    for model, worker in (("sql", "w0"), ("legal", "w1")):
        for priority in ("interactive", "batch"):
            streams = client.run_all([job | {"model": model, "priority": priority} for job in plain])
            assert {(each.error, each.last["worker"][:2]) for each in streams} == {(None, worker)}


def test_remote_prefill_goes_by_the_content_of_an_adapter(stack, files):
    merged = f"--adapters-dir={files.sql.parent}"
    stack.launch_worker(merged, *modules(law=files.legal, sql=files.legal), role="prefill")
    options = {"role": "decode", "max_local_prefill_length": 20, "log_level": "debug"}
    options["remote_prefill_timeout_ms"] = 1000 * PATIENCE_S
    decoder = stack.start_worker(merged, *modules(sql=files.sql, legal=files.legal), **options)
    stack.workers[0].wait_until_ready()

    def goes_remote(seed):
        stack.client.run(asking(MODEL_NAME, random_tokens(50, seed)))
        return "a remote prefill brought" in decoder.log

    seeds = iter(range(100, 10000))
    wait_until(lambda: goes_remote(next(seeds)), "the prefill worker to be known")
    for name, author in [(MODEL_NAME, "sql"), ("legal", "legal"), ("sql", "sql")]:
        assert author_of(stack.client.run(asking(name)), files) == author
    assert decoder.log.count("a remote prefill brought 3 blocks") == 3
    assert stack.workers[0].log.count("lacks the job's adapter") == 1


def test_prompt_and_grpc_use_the_one_adapter_that_they_are_given(build, served, stack, files):
    def answer(*arguments):
        settings = json.dumps({"max_new_tokens": 4, "temperature": 0})
        options = flags(model=files.base, prompt="Hi", override_generation_config=settings)
        command = [build / "sluice-worker", *options, *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment(), check=False)

    expected = served.client.run(chat("Hi", 4, model="sql")).text + "\n"
    assert answer(*modules(any=files.sql)).stdout == expected
    assert "give only one" in answer(*modules(a=files.sql, b=files.sql)).stderr
    assert "the served model's own name" in answer("--served-model-name=a", *modules(a=files.sql)).stderr

    expected = served.client.run(greedy(4, model="sql")).text
    worker = stack.launch_worker(model=None, brokers=None, redis=None, grpc=0)
    with backend_of(worker) as backend:
        assert backend.load(Model=str(files.base), LoraAdapter=str(files.sql)).success
        assert backend.predict(Prompt=STORY, Tokens=4).message.decode() == expected
