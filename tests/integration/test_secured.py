"""A broker with TLS, SASL and ACLs, and a Redis with users: all set up as docs/security.md says."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from chaos.checker import answer_of
from support.command import Sluice
from support.jobs import endless, forced, greedy, random_tokens, sampled
from support.librdkafka import librdkafka_version
from support.operations import delete_records
from support.secured_kafka import KEY_PASSWORD, PASSWORDS, USERS, Right, SecuredKafka
from support.services import Service
from support.stack import MODEL_NAME, SHORT_SESSION, Stack
from support.web import Site
from support.worker import Worker

MANUAL = (Path(__file__).resolve().parents[2] / "docs" / "security.md").read_text()
REDIS_PASSWORD = "redis-7f3a9c51"
SECRETS = {"api": "api-0b81d2e6", "hub": "hf_5d02c47e", "oauth": "oauth-91ce04b7", "wrong": "wrong-62aa18f0"}
SMALL = {"partitions": 1, "kv_cache_mib": 32, "max_model_len": 512, "threads": 1}
COMMAND = r"kafka-topics.sh --bootstrap-server BROKER --create --topic \w+\.(\S+) --partitions (\d+)(.*)"


def rights_of(user, namespace):
    rows = re.findall(rf"^\| `{user}` \| (\w+) \| (topic|group) \| (.*) \|$", MANUAL, re.MULTILINE)
    return [
        Right(operation, resource, namespace + name)
        for operation, resource, names in rows
        for name in re.findall(r"`llm(.*?)`", names)
    ]


def as_flags(properties):
    return [word for key, value in properties.items() for word in ("-X", f"{key}={value}")]


def assert_no_secret(text):
    secrets = [*PASSWORDS.values(), *SECRETS.values(), KEY_PASSWORD, REDIS_PASSWORD, "PRIVATE KEY"]
    assert [secret for secret in secrets if secret in text] == []


class Tenant(Stack):
    """A namespace whose users have the manual's rights. At its end, no output may hold a secret."""

    def __init__(self, build, model, kafka, folder):
        folder.mkdir(exist_ok=True)
        super().__init__(build, model, kafka, None, folder)
        self.sluice = Sluice(build, folder, kafka.sasl_address, self.namespace)
        for user in USERS:
            kafka.grant(user, *rights_of(user, self.namespace))

    def __exit__(self, *reasons):
        self.sluice.__exit__()
        super().__exit__()
        for path in self._folder.iterdir():
            if path.suffix in (".log", ".out", ".err"):
                assert_no_secret(path.read_text(errors="replace"))

    def right(self, operation, resource, name):
        return Right(operation, resource, f"{self.namespace}.{name}")

    def launch(self, *arguments, **options):
        login = as_flags(self.kafka.with_password("worker"))
        options = SMALL | {"brokers": self.kafka.sasl_address} | options
        return self.launch_worker(*login, *SHORT_SESSION, *arguments, **options)

    def start(self, user, *arguments):
        return self.sluice.start(*arguments, *as_flags(self.kafka.with_password(user)))

    def run(self, user, *arguments):
        return self.start(user, *arguments).finish()

    def launch_gateway(self, **variables):
        command = [self._build / "sluice", "gateway", "--http", "0", "--namespace", self.namespace]
        command += ["--brokers", self.kafka.sasl_address, "--log-level", "debug"]
        variables["SLUICE_KAFKA"] = json.dumps(self.kafka.with_password("gateway"))
        self.workers.append(Worker(command, self._folder / f"gateway-{len(self.workers)}.log", variables))
        return self.workers[-1]

    def create_topics_as_told(self, log):
        """Returns the commands' words."""
        commands = re.findall(COMMAND, log)
        for name, partitions, flags in commands:
            self.client.create_topic(name, int(partitions), dict(re.findall(r"--config (\S+)=(\S+)", flags)))
        return commands


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with SecuredKafka(tmp_path_factory.mktemp("secured")) as service:
        yield service


@pytest.fixture(scope="module")
def guarded_redis(tmp_path_factory):
    rights = " ".join(re.findall(r"ACL SETUSER sluice (.*)", MANUAL)).replace("PASSWORD", REDIS_PASSWORD)
    viewing = re.search(r"`sluice top` alone needs only `(.*?)`", MANUAL)[1]
    users = [
        f"user sluice {rights.replace('~llm:', '~t*:')}",
        f"user top on >{REDIS_PASSWORD} ~t*:* {viewing}",
    ]
    with Service(
        "redis", tmp_path_factory.mktemp("redis"), f"requirepass {REDIS_PASSWORD}", *users
    ) as service:
        service.url = lambda user, password=REDIS_PASSWORD, bare=service.address: (
            bare.replace("//", f"//{user}:{password}@") + "/1"
        )
        service.address = service.url("")
        yield service


@pytest.fixture(scope="module")
def tenant(build, model_dir, broker, tmp_path_factory):
    """Its topics are made by the commands that the programs give. `topic_names` are a worker's."""
    with Tenant(build, model_dir, broker, tmp_path_factory.mktemp("tenant")) as tenant:
        worker = tenant.launch()
        assert worker.wait() == 1
        assert "run the commands above" in worker.log
        tenant.topic_names = [name for name, *_ in tenant.create_topics_as_told(worker.log)]
        assert len(tenant.topic_names) == 10
        gateway = tenant.launch_gateway()
        assert gateway.wait() == 1
        tenant.create_topics_as_told(gateway.log + tenant.run("batch", "bench").err)
        yield tenant


@pytest.fixture(scope="module")
def worker(tenant, guarded_redis, tmp_path_factory):
    """Has a secret in each place that can hold one, and logs all that it can."""
    config = tmp_path_factory.mktemp("config") / "worker.json"
    # librdkafka does not hide the keytab. Nor does it sasl.oauthbearer.client.secret, which some builds lack.
    properties = dict.fromkeys(["sasl.oauthbearer.config", "sasl.kerberos.keytab"], SECRETS["oauth"])
    config.write_text(json.dumps({"kafka": properties}))
    variables = {"HF_TOKEN": SECRETS["hub"], "SLUICE_REDIS": guarded_redis.url("sluice")}
    options = {"config": config, "api_key": SECRETS["api"], "http": 0, "log_level": "debug"}
    options |= {"role": "decode", "max_local_prefill_length": 40, "remote_prefill_timeout_ms": 60_000}
    worker = tenant.launch("-X", "debug=conf,security", variables=variables, **options)
    worker.wait_for_log(r"ready.* http://")
    return worker


def write_jobs(path, count):
    path.write_text(f"{json.dumps(forced(504, 1))}\n" * count)
    return ["batch", path, "-o", path.with_suffix(".rows")]


def rows_of(command):
    return [json.loads(line) for line in command[-1].read_text().splitlines()]


def test_each_program_works_with_the_manuals_rights(tenant, worker, guarded_redis, tmp_path):
    sent = tenant.run("client", "send", "--id", "a", "--max-tokens", "2", "Hi")
    assert (sent.status, bool(sent.out)) == (0, True), sent.err
    assert tenant.run("client", "tail", "a").out == sent.out
    assert tenant.run("client", "cancel", "a").status == 0
    batch = write_jobs(tmp_path / "jobs.jsonl", 2)
    assert tenant.run("batch", *batch).status == 0
    assert len(rows_of(batch)) == 2
    assert tenant.run("operator", "models", "alias", "small", MODEL_NAME).status == 0
    listed = tenant.run("operator", "models", "--json", "--redis", guarded_redis.url("sluice"))
    assert json.loads(listed.out)["models"][MODEL_NAME]["aliases"] == ["small"], listed.err
    gateway = Site(tenant.launch_gateway(SLUICE_API_KEY=SECRETS["api"]))
    assert gateway.post("/generate", forced(504, 1), Authorization=f"Bearer {SECRETS['api']}")[0] == 200
    assert gateway.post("/generate", forced(504), Authorization=f"Bearer {SECRETS['wrong']}")[0] == 401
    assert_no_secret(gateway.get("/metrics")[1] + Site(worker).get("/metrics")[1])
    assert gateway.program.stop() == 0
    for name in tenant.topic_names:
        assert_no_secret(repr([(m.key(), m.value(), m.headers()) for m in tenant.client.messages(name)]))


def test_a_client_may_log_in_by_certificate_or_by_scram(build, tenant, broker, worker):
    broker.add_scram_user("client")
    send = ["send", "--max-tokens", "1", "--log-level", "debug", "-X", "debug=all", "Hi"]
    certificate = broker.with_certificate("client")
    certificate["ssl.key.pem"] = Path(certificate.pop("ssl.key.location")).read_text()
    certificate["ssl.certificate.pem"] = Path(certificate.pop("ssl.certificate.location")).read_text()
    certified = tenant.sluice.start(*send, "-b", broker.tls_address, *as_flags(certificate))
    scram = tenant.sluice.run(*send, *as_flags(broker.with_password("client", "SCRAM-SHA-512")))
    assert certified.finish().status == 0, certified.err
    if librdkafka_version(build) >= (2, 6, 1):
        assert scram.status == 0, scram.err
    else:
        assert (scram.status, "librdkafka 2.6.1 or later" in scram.err) == (1, True)


def test_a_failed_connection_names_its_cause(tenant, broker):
    password, sasl, tls = broker.with_password("worker"), broker.sasl_address, broker.tls_address
    stranger = str(broker.folder / "stranger.pem")
    cases = [
        (sasl, password | {"sasl.password": SECRETS["wrong"]}, "cannot log in.*Invalid username or password"),
        (sasl, password | {"sasl.mechanisms": "SCRAM-SHA-256"}, "cannot log in.*Unsupported SASL mechanism"),
        (sasl, password | {"ssl.ca.location": stranger}, "on TLS.*certificate verify failed"),
        (sasl, {}, "closes the connection.*security.protocol"),
        (broker.address, password, "on TLS.*that the listener uses TLS"),
        (tls, broker.with_certificate("stranger"), "on TLS.*ssl.certificate.location"),
        (tls, broker.with_certificate("worker") | {"ssl.key.password": SECRETS["wrong"]}, "ssl.key.password"),
        (sasl, {"group.protocol": "consumer"}, "only the classic protocol"),
        (
            sasl,
            {"partition.assignment.strategy": "cooperative-sticky"},
            "cooperative-sticky is not supported",
        ),
    ]
    commands = [tenant.sluice.start("send", "Hi", "-b", at, *as_flags(login)) for at, login, _ in cases]
    refused = tenant.launch(*as_flags(cases[0][1]))
    assert refused.wait() == 1
    assert re.search(cases[0][2], refused.log)
    for command, (*_, words) in zip(commands, cases, strict=True):
        assert command.finish().status == 1
        assert re.search(f"error: .*{words}", command.err), command.err


def test_a_command_names_the_right_that_it_lacks(tenant, broker):
    requests, tokens = tenant.client.topic("requests"), tenant.client.topic("tokens")
    broker.grant("operator", Right("Describe", "topic", tokens))
    cases = [
        (tenant.start("operator", "send", "Hi"), f"topic {requests}: grant this user the right to Write"),
        (tenant.start("operator", "tail", "a"), f"topic {tokens}: grant this user the right to Read"),
        (tenant.start("client", "models"), f"denies access to the topic {tenant.namespace}.models"),
    ]
    for command, words in cases:
        assert (command.finish().status, words in command.err) == (1, True), command.err


def test_listing_the_models_needs_no_right_to_write(tenant, broker, worker, guarded_redis):
    writing = tenant.right("Write", "topic", "models")
    broker.revoke("operator", writing)
    listed = tenant.start("operator", "models", "--redis", guarded_redis.url("sluice"))
    refused = tenant.run("operator", "models", "default", MODEL_NAME)
    listed.finish()
    broker.grant("operator", writing)
    assert (listed.status, MODEL_NAME in listed.out) == (0, True), listed.err
    assert refused.status == 1
    assert f"topic {writing.name}: grant this user the right to Write" in refused.err


def test_batch_and_a_gateway_end_jobs_whose_replies_workers_may_not_write(tenant, broker, worker, tmp_path):
    replies = tenant.right("Write", "topic", "tokens.*")
    broker.revoke("worker", replies)
    batch = write_jobs(tmp_path / "jobs.jsonl", 3)
    other = write_jobs(tmp_path / "other.jsonl", 3)
    interrupted, patient = tenant.start("batch", *batch), tenant.start("batch", *other)
    streams = tenant.client.streams.values()
    tenant.client.wait_until(lambda: sum(bool(each.done and each.error) for each in streams) == 6, "errors")
    interrupted.process.send_signal(signal.SIGINT)
    interrupted.finish()
    assert tenant.run("batch", *batch).status == patient.finish().status != 0
    messages = [row["error"]["message"] for row in rows_of(batch) + rows_of(other)]
    assert ["authorization failed" in message for message in messages] == [True] * 6
    gateway = Site(tenant.launch_gateway())
    status, answer = gateway.post("/v1/completions", forced(504, 1))
    assert status == 500
    assert re.search("cannot answer this gateway.*gateways.*authorization failed", answer["error"]["message"])
    assert "cannot answer this gateway" in gateway.program.log
    broker.grant("worker", replies)
    assert gateway.post("/v1/completions", forced(504, 1))[0] == 200
    assert gateway.program.stop() == 0
    retried = tenant.run("batch", *batch, "--retry-failed")
    assert retried.status == 0, retried.err


def test_a_job_is_taken_for_lost_only_by_one_who_may_see_every_queue(build, model_dir, broker, tmp_path):
    with Tenant(build, model_dir, broker, tmp_path / "lost") as tenant:
        for name in ("requests", "control", "tokens", "tokens.batch"):
            tenant.client.create_topic(name)
        broker.grant(
            "client",
            *[
                each
                for each in rights_of("batch", tenant.namespace)
                if each.name != f"{tenant.namespace}.batch.*"
            ],
        )
        able, blind = (
            tenant.start(user, *write_jobs(tmp_path / f"{user}.jsonl", 1)) for user in ("batch", "client")
        )
        requests = tenant.client.follow("requests")
        tenant.client.wait_until(lambda: len(requests) == 2, "the jobs")
        delete_records(tenant.client, tenant.client.topic("requests"), 0)
        blind.wait_for_err("would be waited for: grant this user the right to Describe")
        tenant.client.wait_until(lambda: len(requests) == 3, "the job again")
        assert ("again" in able.err, "again" in blind.err) == (True, False)


def test_redis_serves_workers_of_every_role_with_the_manuals_commands(tenant, worker, guarded_redis):
    prefill = tenant.launch(role="prefill", redis=guarded_redis.url("sluice")).wait_until_ready()
    redis = guarded_redis.client()
    worker.wait_for_log("prefill workers: 1")
    tenant.client.run(greedy(1, random_tokens(64, 1)))
    worker.wait_for_log("a remote prefill brought")
    shown = tenant.sluice.run("top", "--json", "--redis", guarded_redis.url("top"))
    assert len(json.loads(shown.out)["workers"]) == 2, shown.err
    assert_no_secret(
        repr([(key, redis.type(key) == "hash" and redis.hgetall(key)) for key in redis.scan_iter()])
    )
    assert prefill.stop() == 0
    assert redis.acl_log() == []
    assert "cannot use Redis" not in worker.log + prefill.log

    refused = tenant.sluice.run("top", "--once", "--redis", guarded_redis.url("top", SECRETS["wrong"]))
    assert (refused.status, "password" in refused.err) == (1, True), refused.err


def test_a_job_outlives_the_loss_of_a_right_and_goes_on_under_a_certificate(
    build, model_dir, broker, guarded_redis, tmp_path
):
    with Tenant(build, model_dir, broker, tmp_path) as tenant:
        broker.grant("worker", tenant.right("Create", "topic", "*"))
        first = tenant.launch(redis=guarded_redis.url("", SECRETS["wrong"]))
        first.wait_for_log("does not accept the user and password")
        job = sampled(160, seed=3)
        first.wait_until_ready()
        tenant.client.run(greedy(1))
        first.signal(signal.SIGSTOP)
        origin = tenant.client.publish(job)
        tenant.client.run_in_pulses(first, [origin], 1)
        broker.revoke("worker", tokens := tenant.right("Write", "topic", "tokens"))
        first.signal(signal.SIGCONT)
        assert first.wait() == 1
        assert f"topic {tokens.name}: grant this user the right to Write" in first.log
        broker.grant("worker", tokens)
        options = SMALL | {"brokers": broker.tls_address, "redis": guarded_redis.url("")}
        second = tenant.start_worker(*as_flags(broker.with_certificate("worker")), **options)
        stream = tenant.client.answer(origin)
        assert stream.resumed
        assert answer_of(stream) == answer_of(tenant.client.run(job))
        assert "cannot use Redis" not in second.log


@pytest.mark.parametrize("operation", ["Read", "Write"])
def test_a_worker_names_each_right_that_it_lacks(build, model_dir, broker, tenant, tmp_path, operation):
    def check(number, name):
        with Tenant(build, model_dir, broker, tmp_path / str(number)) as poor:
            right = rights_of("worker", poor.namespace)[number]
            broker.grant("worker", Right("Describe", right.resource, right.name))
            broker.revoke("worker", right)
            for topic in tenant.topic_names:
                poor.client.create_topic(topic)
            jobs = [greedy(1, random_tokens(17, 0)), greedy(1, priority="batch"), b"not JSON"]
            origins = poor.client.publish_all(jobs)
            if name.endswith("journal"):  # only a job that lasts writes there
                poor.client.publish(endless(max_tokens=400, stream=False))
            worker = poor.launch(crawl_after=0 if name.endswith("journal") else None)
            if name.endswith(("kv-events", "dead-letters")):
                worker.wait_for_log("cannot write .*authorization failed")
                assert [bool(each.error) for each in poor.client.answers(origins)] == [False, False, True]
                return
            assert worker.wait() == 1
            stem = re.escape(right.name.removesuffix("*"))
            assert re.search(rf"{right.resource} {stem}\S*: grant .* to {operation} it", worker.log), (
                worker.log
            )
            if operation == "Write" and name.endswith("batch.*"):
                broker.grant("worker", right)
                poor.launch()
                assert [bool(each.error) for each in poor.client.answers(origins)] == [False, False, True]

    rights = enumerate(rights_of("worker", "llm"))
    cases = [
        (n, each.name) for n, each in rights if each.operation == operation and each.name != "llm.tokens.*"
    ]
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(lambda case: check(*case), cases))) >= 6
