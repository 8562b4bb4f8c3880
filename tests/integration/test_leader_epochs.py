"""A topic that is made again starts at leader epoch 0, which librdkafka from 2.1 on takes for stale."""

import signal
from contextlib import closing

from support.batch_files import Files
from support.client import Client
from support.command import Sluice
from support.jobs import endless, forced
from support.librdkafka import with_newest_librdkafka
from support.operations import recreate_topic
from support.services import SHORT_LIVED, Service
from support.stack import Stack
from support.waiting import wait_until
from support.web import start_gateway


def test_all_goes_on_when_topics_are_made_again_after_an_election(build, model_dir, tmp_path):
    newest = with_newest_librdkafka()
    with (
        Service("kafka", tmp_path, variables=SHORT_LIVED) as kafka,
        Stack(build, model_dir, kafka, None, tmp_path) as stack,
        Sluice(build, tmp_path, kafka.address, stack.namespace) as sluice,
    ):
        assert stack.start_worker(partitions=1).stop() == 0
        for name in ("tokens.batch", "tokens.gateways"):
            stack.client.create_topic(name, 1, {"message.timestamp.type": "LogAppendTime"})
        topics = stack.client.topics()
        kafka.restart()
        worker = stack.launch_worker(partitions=1, crawl_after=0, variables=newest)
        gateway = start_gateway(build, stack, tmp_path, variables=newest)
        files = Files(tmp_path).holding([forced(504, 3)] * 30)
        batch = sluice.start(*files.command("--window", "1"), variables=newest)
        files.wait_for_rows(1)

        for name, partitions in topics.items():
            recreate_topic(stack.client, name, partitions)
        assert batch.process.poll() is None
        worker.signal(signal.SIGCONT)
        wait_until(lambda: gateway.get("/ready")[0] == 200, "the gateway")
        assert gateway.post("/generate", forced(504, 1)) == (200, {"text": "The"})
        assert batch.finish().status == 0, batch.err
        assert [row["text"] for row in files.by_line.values()] == ["The" * 3] * 30

        with closing(Client(kafka.address, stack.namespace, worker.check)) as client:
            origin = client.publish(endless(id="unwanted"))
            client.wait_for_tokens(origin)
            client.cancel("unwanted")
            assert client.answer(origin).last["finish_reason"] == "cancelled"
