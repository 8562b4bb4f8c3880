"""KV events in vLLM's format, through pyzmq and msgspec."""

import time

import msgspec
import pytest
import zmq

from support.jobs import greedy, random_tokens
from support.waiting import PATIENCE_S, wait_until
from support.worker import Worker, flags

PROMPTS = [random_tokens(130, seed) for seed in range(2)]
TOPIC = "kv@pod@smol"
SALT = "sel de Guérande\0"


class Event(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    pass


class BlockStored(Event):
    block_hashes: list[int]
    parent_block_hash: int | None
    token_ids: list[int]
    block_size: int
    lora_id: int | None
    medium: str
    lora_name: str | None
    extra_keys: list[tuple[str] | None] | None = None


class BlockRemoved(Event):
    block_hashes: list[int]
    medium: str


class AllBlocksCleared(Event):
    pass


class Batch(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    ts: float
    events: list[BlockStored | BlockRemoved | AllBlocksCleared]
    rank: int


@pytest.fixture
def new_socket():
    context = zmq.Context()
    context.setsockopt(zmq.RCVTIMEO, PATIENCE_S * 1000)
    yield context.socket
    context.destroy(linger=0)


def replay(dealer, first):
    """Returns each batch's frames."""
    dealer.send_multipart([b"", first.to_bytes(8)])
    end = [b"", b"", (-1).to_bytes(8, signed=True), b""]
    return [frames[1:] for frames in iter(dealer.recv_multipart, end)]


def events_of(batches):
    return [event for *_, payload in batches for event in msgspec.msgpack.decode(payload, type=Batch).events]


def changes(events):
    return [(event["type"], hash) for event in events for hash in event.get("block_hashes", [])]


def test_a_router_that_listens_gets_what_kafka_gets_and_can_replay_it(stack, new_socket):
    router = new_socket(zmq.SUB)
    router.subscribe("kv@")
    address = f"tcp://127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}"
    worker = stack.launch_worker(
        kv_events_zmq=address, kv_events_replay=0, kv_events_topic=TOPIC, kv_cache_mib=4, redis=None
    )
    live = []

    def is_ready():
        """A socket that listens sends its subscription only while it is polled."""
        worker.check()
        ready = "ready" in worker.log
        if router.poll(10):
            live.append(router.recv_multipart())
        return ready

    wait_until(is_ready, "the worker")
    stack.client.run(greedy(1, PROMPTS[0], cache_salt=SALT))
    stack.client.run(greedy(1, PROMPTS[1]))

    dealer = new_socket(zmq.DEALER)
    dealer.connect(worker.wait_for_log(r"--kv-events-replay is at (tcp://127.0.0.1:\d+)")[1])
    for nonsense in [b""], [b"", b"short"], [b"", bytes(8), b"more"]:
        dealer.send_multipart(nonsense)
    batches = replay(dealer, 0)
    assert [frames[:2] for frames in batches] == [
        [TOPIC.encode(), n.to_bytes(8)] for n in range(len(batches))
    ]
    assert replay(dealer, 2) == batches[2:]
    assert replay(dealer, 2**64 - 1) == []
    assert abs(msgspec.msgpack.decode(batches[-1][2], type=Batch).ts - time.time()) < PATIENCE_S

    cleared, *events = events_of(batches)
    assert cleared == AllBlocksCleared()
    stored = [event for event in events if isinstance(event, BlockStored)]
    assert [token for event in stored for token in event.token_ids] == PROMPTS[0][:128] + PROMPTS[1][:128]
    assert {(event.block_size, event.medium) for event in stored} == {(16, "CPU")}
    assert stored[0].extra_keys == [(SALT,)] + [None] * (len(stored[0].block_hashes) - 1)
    assert not any(event.extra_keys for event in stored[1:])
    assert any(isinstance(event, BlockRemoved) for event in events)

    assert worker.stop() == 0
    while not live or int.from_bytes(live[-1][1]) < len(batches):
        live.append(router.recv_multipart())
    assert live[-len(batches) : -1] == batches[1:]
    assert events_of(live[-1:]) == [AllBlocksCleared()]

    assert "sel de" not in str(stack.client.kv_events())
    in_kafka = changes(event for record in stack.client.kv_events() for event in record["events"])
    assert changes(msgspec.to_builtins(events)) == [(kind, int(hash, 16)) for kind, hash in in_kafka]


@pytest.mark.parametrize(
    "options, said",
    [
        ({"kv_events_zmq": 0}, "--kv-events-zmq is at tcp://127.0.0.1:"),
        ({"kv_events_zmq": "tcp://127.0.0.1:*"}, "--kv-events-zmq is at tcp://127.0.0.1:"),
        ({"kv_events_zmq": "soon"}, "--kv-events-zmq: give [HOST:]PORT"),
        ({"kv_events_zmq": 0, "kv_events_replay": "pigeon://home"}, "--kv-events-replay: Protocol not"),
        ({"kv_events_replay": 0}, "--kv-events-replay needs --kv-events-zmq"),
    ],
)
def test_endpoints_are_settled_before_the_model_is_loaded(build, tmp_path, options, said):
    worker = Worker([build / "sluice-worker", *flags(model="/missing", grpc=0, **options)], tmp_path / "log")
    assert worker.wait() == 1
    assert said in worker.log
