"""Several models in one namespace: the registry, sluice models, and queue depths. The models are one
checkpoint under several names."""

import json
import signal

import pytest

from support.command import Sluice
from support.jobs import endless, greedy, random_tokens
from support.services import Service
from support.stack import SHORT_SESSION


class Fleet:
    def __init__(self, stack, sluice, redis_client):
        self.stack = stack
        self.client = stack.client
        self.sluice = sluice
        self.redis = redis_client

    def start(self, *models, arguments=(), **options):
        """Starts a worker for each name, and waits for them all."""
        options = {"threads": 1, "kv_cache_mib": 256} | options
        workers = [self.stack.launch_worker(*arguments, served_model_name=m, **options) for m in models]
        return [worker.wait_until_ready() for worker in workers]

    def command(self, *words, redis=None):
        return self.sluice.run("models", *words, "--redis", redis or self.stack.redis.address)

    def change(self, *words):
        result = self.command(*words)
        assert (result.status, result.out) == (0, ""), result.err

    def refusal(self, *words):
        result = self.command(*words)
        assert (result.status, result.out, result.remarks.count("\n")) == (1, "", 1), result.err
        return result.err

    def listing(self, **options):
        result = self.command("--json", **options)
        assert result.status == 0, result.err
        return json.loads(result.out)

    def answer(self, model):
        """The model that answers a job for this name, or the message of its model_not_found."""
        stream = self.client.run(greedy(1, model=model))
        if stream.error:
            assert stream.error["code"] == "model_not_found"
            return stream.error["message"]
        return stream.last["model"]

    def expect(self, model, answer):
        """A change reaches the workers a moment after it is stored."""
        self.client.wait_until(lambda: self.answer(model) == answer, f"{answer!r} for {model}")

    def read(self, key):
        return self.redis.hgetall(f"{self.stack.namespace}:{key}")

    def wait_for_depths(self, **depths):
        wanted = {model: str(depth) for model, depth in depths.items()}
        self.client.wait_until(lambda: self.read("queue-depth") == wanted, f"the depths {depths}")

    def members(self):
        return len(self.client.group_members())


@pytest.fixture
def fleet(stack, build, tmp_path, redis_client):
    with Sluice(build, tmp_path, stack.kafka.address, stack.namespace) as sluice:
        yield Fleet(stack, sluice, redis_client)


def test_names_lead_where_the_operator_says_and_outlive_workers_and_redis(fleet):
    workers = fleet.start("v1", "v2")
    streams = fleet.client.run_all([greedy(1, model=model) for model in ["v1", "v2"] * 3])
    assert [stream.last["model"] for stream in streams] == ["v1", "v2"] * 3
    assert 'several are served; the models are "v1", "v2"' in fleet.answer(None)

    fleet.change("alias", "chat", "v1")
    fleet.change("default", "chat")
    fleet.expect(None, "v1")
    assert fleet.answer("chat") == "v1"

    # No job is lost or refused across a cut-over.
    cut_over = fleet.sluice.start("models", "alias", "chat", "v2")
    answers = []

    def has_cut_over():
        answers.append(fleet.answer("chat"))
        return answers[-3:] == ["v2"] * 3

    fleet.client.wait_until(has_cut_over, "the cut-over")
    assert cut_over.finish().status == 0
    assert set(answers) <= {"v1", "v2"}
    assert fleet.answer(None) == "v2"
    fleet.change("alias", "chat", "v1")
    fleet.change("alias", "v2", "v1")
    fleet.expect("v2", "v1")
    assert fleet.answer("chat") == "v1"

    assert [worker.stop() for worker in workers] == [0, 0]
    fleet.redis.flushall()
    fleet.start("v1", "v2")
    assert [fleet.answer(model) for model in [None, "chat", "v1", "v2"]] == ["v1"] * 4
    fleet.wait_for_depths(v1=0, v2=0)

    def is_settled():
        return {(each["queued_jobs"], each["workers"]) for each in fleet.listing()["models"].values()} == {
            (0, 1)
        }

    fleet.client.wait_until(is_settled, "the last commit, and the count of workers")
    listing = fleet.listing()
    weights = [fleet.read("model:v1")["fingerprints"]]
    usual = {"state": "served", "queued_jobs": 0, "workers": 1, "weights": weights, "adapters": {}}
    assert (listing["default"], listing["models"]) == (
        "chat",
        {
            "v1": usual | {"aliases": ["chat", "v2"], "default": True},
            "v2": usual | {"aliases": [], "default": False},
        },
    )
    assert [line.split() for line in fleet.command().out.splitlines()] == [
        ["MODEL", "STATE", "WORKERS", "QUEUED", "WEIGHTS", "ALIASES", "DEFAULT"],
        ["v1", "served", "1", "0", *weights, "chat,v2", "yes"],
        ["v2", "served", "1", "0", *weights, "-", "-"],
    ]

    assert 'did you mean "chat"?' in fleet.refusal("default", "caht")
    assert 'did you mean "v1"?' in fleet.refusal("alias", "new", "v11")
    assert "is an alias" in fleet.refusal("alias", "new", "chat")
    assert 'the alias "chat" leads to "v1"' in fleet.refusal("retire", "v1")
    assert "is the default" in fleet.refusal("alias", "chat", "--unset")
    assert "sluice models retire NAME" in fleet.refusal("retyre", "v1")
    assert "control characters" in fleet.refusal("alias", "a\x1b[2J", "v1")

    fleet.change("default", "--unset")
    fleet.change("retire", "chat")
    fleet.change("alias", "v2", "--unset")
    fleet.expect("v2", "v2")
    assert fleet.answer("chat") == 'model "chat" is not served; the models are "v1", "v2"'
    assert "several are served" in fleet.answer(None)


def test_jobs_wait_for_a_model_that_is_down_and_its_queue_shows(fleet, tmp_path):
    _, down = fleet.start("up", "down")
    interrupted = fleet.client.publish(endless(model="down", id="interrupted"))
    fleet.client.wait_for_tokens(interrupted)
    assert down.stop() == 0
    waiting = fleet.client.publish_all([greedy(1, model="down")] * 3)
    waiting += fleet.client.publish_all([greedy(1, model="down", priority="batch")] * 5)
    fleet.wait_for_depths(up=0, down=9)
    fleet.expect(None, "up")

    fleet.redis.flushall()
    fleet.wait_for_depths(up=0, down=9)
    fleet.client.wait_until(lambda: float(fleet.read("queue:down")["oldest_age_s"]) > 1, "an age")
    queue = fleet.read("queue:down")
    assert (queue["interactive"], queue["batch"], fleet.read("model:down")["workers"]) == ("4", "5", "0")
    assert float(queue["oldest_age_s"]) < 300

    with Service("redis", tmp_path) as gone:
        pass
    assert fleet.listing(redis=gone.address)["models"]["down"] == {
        "state": "down",
        "queued_jobs": 9,
        "aliases": [],
        "adapters": {},
        "default": False,
        "workers": None,
        "weights": None,
    }

    assert not any(fleet.client.streams[origin].records for origin in waiting)
    fleet.client.cancel("interrupted")
    fleet.start("down")
    assert {stream.finish_reason for stream in fleet.client.answers(waiting)} == {"length"}
    fleet.wait_for_depths(up=0, down=0)


def test_retiring_answers_queued_jobs_with_live_workers_and_with_none(fleet):
    [new] = fleet.start("new")
    [old] = fleet.start("old", max_num_seqs=1, partitions=1)
    running = fleet.client.publish(endless(model="old", id="running"))
    stream = fleet.client.wait_for_tokens(running)
    queued = fleet.client.publish_all([greedy(model="old")] * 20)
    fleet.wait_for_depths(new=0, old=20)

    fleet.change("retire", "old")
    assert {each.error["code"] for each in fleet.client.answers(queued)} == {"model_not_found"}
    fleet.client.wait_for_tokens(running, len(stream.token_ids) + 2)
    fleet.client.cancel("running")
    assert fleet.client.answer(running).finish_reason == "cancelled"
    assert fleet.answer("old") == 'model "old" has been retired; the models are "new"'
    assert fleet.answer(None) == "new"
    assert "is retired" in fleet.refusal("default", "old")

    fleet.change("restore", "old")
    fleet.expect("old", "old")
    assert old.stop() == 0

    # The jobs keep coming while the model is retired, so that some are inside intake at that moment.
    queued = fleet.client.publish_all([greedy(model="old", priority="batch")] * 1000)
    retiring = fleet.sluice.start("models", "retire", "old")
    while retiring.process.poll() is None:
        queued += fleet.client.publish_all([greedy(model="old")] * 2)
    streams = fleet.client.answers(queued)
    assert {each.error["code"] for each in streams} == {"model_not_found"}
    assert not any(each.stale for each in streams)
    fleet.client.wait_until(lambda: fleet.members() == 2, "the worker to leave the retired model's group")
    fleet.wait_for_depths(new=0)
    listed = fleet.listing()["models"]["old"]
    assert (listed["state"], listed["queued_jobs"]) == ("retired", 0)
    assert new.stop() == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_model_that_follows_another_gets_the_jobs_that_name_none(fleet, ending):
    [first] = fleet.start("first", arguments=SHORT_SESSION)
    first.signal(ending)
    first.wait()
    origins = fleet.client.publish_all([greedy(1)] * 8)
    if ending == signal.SIGTERM:
        assert fleet.listing()["unread_requests"] == 8
    fleet.start("second")
    streams = fleet.client.answers(origins)
    assert [(stream.error, stream.last["model"]) for stream in streams] == [(None, "second")] * 8


def test_workers_whose_weights_differ_share_no_cache(fleet, model_dir, altered_checkpoint):
    weights = bytearray((model_dir / "model.safetensors").read_bytes())
    weights[-1000] ^= 1
    fleet.start("m", "twin", router="round-robin")
    fleet.start("m", router="round-robin", model=altered_checkpoint("model.safetensors", weights))
    keys = fleet.redis.zrange(f"{fleet.stack.namespace}:workers", 0, -1)
    keys = [f"{fleet.stack.namespace}:worker:{worker}:blocks" for worker in sorted(keys)]

    def all_have_the_prompt():
        fleet.client.run_all([greedy(1, random_tokens(33, 1), model=model) for model in ["m", "m", "twin"]])
        return all(fleet.redis.scard(key) == 2 for key in keys)

    fleet.client.wait_until(all_have_the_prompt, "every worker to have the prompt")
    usual, twin, altered = (fleet.redis.smembers(key) for key in keys)
    assert usual == twin
    assert not usual & altered
    fleet.client.wait_until(lambda: len(fleet.listing()["models"]["m"]["weights"]) == 2, "both weights")

    records = [json.loads(message.value()) for message in fleet.client.messages("models")]
    secrets = [record["fleet_key"] for record in records if "fleet_key" in record]
    assert 1 <= len(secrets) <= 2, "a worker that finds a key proposes none"
    assert not any(secrets[0] in worker.log for worker in fleet.stack.workers)
