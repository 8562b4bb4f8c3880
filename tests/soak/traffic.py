"""What the soak's clients do. Each action returns its outcome, and ACTIONS says which ones are right."""

import json
import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc

from soak import random_jobs
from support.local_ai import Backend
from support.web import events, read_answer, request_bytes

CHAT = "/v1/chat/completions"
REPLY_TOPIC = "tokens.soak"
# A worker's heap settles only when its cache of 256 grammars has turned over several times. At the load's own
# pace, that would take the whole run.
WARMING_JOBS = 2500


# Through Kafka. These return the job's origin, and the outcome is read from its stream at the end.


def kafka_job(client, rng):
    name = random_jobs.new_name(rng)
    return client.publish(random_jobs.good(rng), key=name, headers={"x-request-id": name})


def kafka_reply_topic(client, rng):
    return client.publish(random_jobs.good(rng) | {"reply_topic": client.topic(REPLY_TOPIC)})


def kafka_cancel(client, rng):
    name = random_jobs.new_name(rng)
    origin = client.publish(random_jobs.lengthy(rng) | {"id": name})
    if rng.random() < 0.5:
        client.wait_for_tokens(origin)
    client.cancel(name)
    return origin


def kafka_deadline(client, rng):
    return client.publish(random_jobs.lengthy(rng) | {"timeout": rng.uniform(0.001, 0.04)})


def kafka_bad_job(client, rng):
    lost = random_jobs.chat(rng) | {"reply_topic": client.topic("tokens." + random_jobs.new_name(rng))}
    return client.publish(rng.choice([random_jobs.bad(rng), random_jobs.bad(rng), lost, b"\xff no JSON"]))


# Through the HTTP API of a worker or of the gateway


def http_outcome(site, path, body):
    with site.connect(request_bytes(path, body)) as connection, read_answer(connection) as answer:
        failed_late = b'data: {"error"' in answer.read()
        return "error" if failed_late else answer.status


def http_job(site, rng):
    return http_outcome(site, CHAT, random_jobs.good(rng))


def http_other_route(site, rng):
    prompt = random_jobs.text(rng, 20)
    routes = [
        ("/v1/completions", {"prompt": [prompt, prompt[::-1]], "max_tokens": 3, "logprobs": 2}),
        ("/v1/responses", {"input": prompt, "max_output_tokens": 6, "stream": rng.random() < 0.5}),
        ("/generate", {"prompt": prompt, "max_tokens": 3}),
    ]
    return http_outcome(site, *rng.choice(routes))


def http_deadline(site, rng):
    return http_outcome(site, CHAT, random_jobs.lengthy(rng) | {"timeout": 0.02})


def http_bad_job(site, rng):
    return http_outcome(
        site, CHAT, rng.choice([random_jobs.bad(rng), random_jobs.bad(rng), b'{"messages": ['])
    )


def http_dropped(site, rng):
    request = request_bytes(CHAT, random_jobs.lengthy(rng) | {"stream": True})
    moment = rng.choice(["in the request", "after the request", "in the answer"])
    with site.connect(request[:-50] if moment == "in the request" else request) as connection:
        if moment == "in the answer":
            with read_answer(connection) as answer:
                next(events(answer))
    return "dropped"


def http_new_grammar(site, rng):
    return http_outcome(site, CHAT, random_jobs.with_new_grammar(rng))


def http_warming(site, rng):
    return max(http_new_grammar(site, rng) for _ in range(WARMING_JOBS))


def http_scrape(site, _):
    return site.get("/metrics")[0]


# Through gRPC, each on a connection of its own


def grpc_outcome(address, rng, leave=False, **fields):
    fields = {
        "Messages": random_jobs.chat(rng)["messages"],
        "UseTokenizerTemplate": True,
        "Tokens": 6,
    } | fields
    with Backend(address) as backend:
        try:
            for _ in backend.stream(IgnoreEOS=True, **fields):
                if leave:
                    return "dropped"
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def grpc_job(address, rng):
    return grpc_outcome(address, rng, Tools=rng.choice(["", json.dumps(random_jobs.new_tools(rng))]))


def grpc_deadline(address, rng):
    return grpc_outcome(address, rng, Tokens=400, timeout=0.03)


def grpc_bad_job(address, rng):
    return grpc_outcome(address, rng, **rng.choice([{"TopP": 7}, {"Tools": "[{"}, {"Tokens": 100_000}]))


def grpc_dropped(address, rng):
    return grpc_outcome(address, rng, leave=True, Tokens=400)


ANSWERED = {"stop", "length", "tool_calls"}
HTTP_ACTIONS = [
    (http_job, 10, {200}),
    (http_other_route, 2, {200}),
    (http_deadline, 1, {504, 200}),
    (http_bad_job, 3, {400, 404}),
    (http_dropped, 2, {"dropped"}),
    (http_scrape, 1, {200}),
]
# The transport, the action, its weight and its right outcomes. A job may outrun its cancel or its deadline.
ACTIONS = [
    ("kafka", kafka_job, 30, ANSWERED),
    ("kafka", kafka_reply_topic, 4, ANSWERED),
    ("kafka", kafka_cancel, 3, {"cancelled", "length"}),
    ("kafka", kafka_deadline, 2, {"deadline_exceeded", "length"}),
    ("kafka", kafka_bad_job, 6, {"invalid_request", "model_not_found", "context_length_exceeded"}),
    *[(transport, *action) for transport in ("worker", "gateway") for action in HTTP_ACTIONS],
    ("w0", http_new_grammar, 10, {200}),
    ("grpc", grpc_job, 6, {"OK"}),
    ("grpc", grpc_deadline, 1, {"DEADLINE_EXCEEDED", "OK"}),
    ("grpc", grpc_bad_job, 2, {"INVALID_ARGUMENT"}),
    ("grpc", grpc_dropped, 2, {"dropped"}),
]


def outcome_of(stream):
    if not stream.done:
        return "no end"
    return stream.error["code"] if stream.error else stream.finish_reason


class Traffic:
    """`transports` has a list of targets for each transport of ACTIONS."""

    def __init__(self, client, transports, rng):
        self.client = client
        self.transports = transports
        self.rng = rng
        self.begun = []  # each action's row of ACTIONS, and its origin or its future
        self._threads = ThreadPoolExecutor(16)

    def begin_warming(self):
        self._begin(("w0", http_warming, 0, {200}), *self.transports["w0"])

    def begin_one(self):
        row = self.rng.choices(ACTIONS, [weight for _, _, weight, _ in ACTIONS])[0]
        self._begin(row, self.rng.choice(self.transports[row[0]]))

    def _begin(self, row, target):
        transport, action, *_ = row
        arguments = target, random.Random(self.rng.random())
        result = action(*arguments) if transport == "kafka" else self._threads.submit(action, *arguments)
        self.begun.append((row, result))

    def finish(self):
        """Returns the count of each action's outcomes, and a list of what was wrong."""
        self._threads.shutdown()
        unended = self._wait_for_streams()
        counts, problems = defaultdict(Counter), Counter()
        for (transport, action, _, right), result in self.begun:
            if transport == "kafka":
                outcome = outcome_of(self.client.streams[result])
            else:
                outcome = repr(result.exception()) if result.exception() else result.result()
            name = f"{transport}: {action.__name__.split('_', 1)[1].replace('_', ' ')}"
            counts[name][outcome] += 1
            if outcome not in right:
                problems[f"{name} ended in {outcome}"] += 1
        wrong = [f"{problem}, {count} times" for problem, count in problems.items()]
        return counts, wrong + [f"the job {origin} has no done record" for origin in unended]

    def _wait_for_streams(self):
        """Of every request record, the gateway's too. Returns the origins of those that do not end."""
        origins = [f"{each.partition()}:{each.offset()}" for each in self.client.messages("requests")]

        def unended():
            return [origin for origin in origins if not self.client.streams[origin].done]

        try:
            self.client.wait_until(lambda: not unended(), "every job's end")
        except TimeoutError:
            return unended()
        return []
